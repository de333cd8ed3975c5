"""What the tests allow one to say about regimes."""

from dataclasses import dataclass, replace

import numpy as np

from ensketch.analyses.regimes.clusters import Clusters
from ensketch.analyses.regimes.persistence import foretold
from ensketch.analyses.regimes.restarts import REPRODUCED
from ensketch.analyses.regimes.search import Search
from ensketch.analyses.regimes.tree import Tree
from ensketch.array_types import Array

_FEWEST_INDEPENDENT = 50  # held out; with fewer, even well-parted regimes would often be missed
_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE = 5, 0.01  # more than a Gaussian loses to the screens
_SAME_GROUPS = 0.8


@dataclass(frozen=True)
class Verdict:
    name: str
    summary: str
    supported: bool
    p_multimodal: float
    p_gaussian: float
    evidence: str = "none"


def verdict(
    search: Search, clusters: Clusters | None, labels: Array, forced: bool, most: int, alpha: float
) -> Verdict:
    """The verdict on `labels`, which come from `clusters` if there are any."""
    tree, count = search.tree, len((clusters or search).model.mixture.means)
    outliers = int((labels < 0).sum())
    at_valleys = count > 1 or forced
    if clusters:  # its groups may join those that the valleys part, or divide them
        both = labels[search.drawn], tree.parts
        at_valleys = max(foretold(*both), foretold(*both[::-1])) >= _SAME_GROUPS
    if tree.p_multimodal < alpha:
        said = _of_valley(tree, count, at_valleys, forced, most)
    else:
        many = outliers >= max(_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE * len(labels))
        said = _without_valley(tree, count, many, bool(clusters and clusters.significant), alpha)

    evidence, sentences = "none", [said.summary]
    if forced and not said.supported:
        sentences.append(f"Valleys do not support n_regimes={count}.")
    if clusters:
        evidence = "significant" if clusters.significant else evidence
        sentences.insert(0, _of_clusters(clusters, count))
    elif not np.isnan(search.agreement):
        evidence = "reproducible" if search.agreement >= REPRODUCED else evidence
        sentences.append(
            f"The groups come from the BCM search, and are {'not ' * (evidence == 'none')}"
            f"reproducible from other starts (adjusted Rand index {search.agreement:z.2f})."
        )
    if outliers:
        sentences.append(f"Screened out as outliers: {outliers:,} of {len(labels):,} samples.")
    evidence = "confirmed" if said.supported and count > 1 else evidence
    return replace(said, summary=" ".join(sentences), evidence=evidence)


def _of_valley(tree: Tree, count: int, at_valleys: bool, forced: bool, most: int) -> Verdict:
    valley, supported = tree.p_multimodal, count <= tree.confirmed
    p_values = valley, float(np.fmin(tree.p_gaussian, 2 * valley))
    if not at_valleys:
        summary = f"Non-Gaussian: held-out samples show a valley (p = {valley:.2g}), but it "
        summary += "does not part " + ("these groups." if count > 1 else "them into regimes.")
        return Verdict("non-gaussian", summary, count == 1 and not forced, *p_values)
    least = "At least " if count == most and supported and not forced else ""
    found = f"{least}{min(count, tree.confirmed)} regimes"
    if forced and supported:
        found, supported = f"At least {max(count, 2)} regimes", count > 1
    summary = f"{found}: held-out samples reject a single mode (p = {valley:.2g})."
    return Verdict("regimes", summary, supported, *p_values)


def _without_valley(
    tree: Tree, count: int, many_outliers: bool, clustered: bool, alpha: float
) -> Verdict:
    valley, gaussian = tree.p_multimodal, tree.p_gaussian
    if tree.p_calendar < alpha:
        gaussian = float(np.fmin(gaussian, 2 * tree.p_calendar))
    if np.isnan(valley) or tree.independent_samples < _FEWEST_INDEPENDENT:
        reason = (
            f"those held out are worth about {tree.independent_samples:.0f} independent ones"
            if tree.independent_samples < _FEWEST_INDEPENDENT
            else "the most promising direction changes too slowly (if the order of the samples "
            "means nothing, pass independent=True)"
        )
        summary = f"Too few samples to test for a valley between regimes: {reason}."
        gaussian = gaussian if gaussian < alpha else np.nan
        return Verdict("too few samples", summary, False, np.nan, gaussian)
    name, modes = "non-gaussian", f"more than one mode (p = {valley:.2g})."
    if gaussian < alpha:
        summary = f"Non-Gaussian (p = {gaussian:.2g}), but with no evidence of {modes}"
    elif clustered:
        summary = f"That is non-Gaussian, but there is no evidence of {modes}"
    elif many_outliers:
        summary = f"Non-Gaussian, as many samples lie far out; the rest show no evidence of {modes}"
    else:
        name = "no evidence"
        summary = f"No evidence against a Gaussian (p = {gaussian:.2g}), nor of {modes}"
    return Verdict(name, summary, count == 1, valley, gaussian)


def _of_clusters(clusters: Clusters, count: int) -> str:
    scan, method = clusters.scan, f"k-means on {clusters.n_eofs} EOF{'s' * (clusters.n_eofs > 1)}"
    if count == 1:
        return f"One group from {method}."
    (at,) = np.flatnonzero(scan.counts == count)
    tighter = "tighter" if clusters.significant else "no tighter"
    return (
        f"{count} groups from {method}, {tighter} than in noise of the same spectrum "
        f"(p = {scan.p[at]:.2g}; adjusted Rand index {scan.between_starts[at]:z.2f} between "
        f"starts, {scan.between_halves[at]:z.2f} between halves)."
    )
