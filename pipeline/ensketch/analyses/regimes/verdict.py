"""What the tests allow one to say about regimes."""

from dataclasses import dataclass, replace

import numpy as np

from ensketch.analyses.regimes.clusters import Clusters
from ensketch.analyses.regimes.persistence import foretold
from ensketch.analyses.regimes.restarts import REPRODUCED
from ensketch.analyses.regimes.search import Search
from ensketch.analyses.regimes.tree import Tree
from ensketch.array_types import Array
from ensketch.framework.wording import counted

_FEWEST_INDEPENDENT = 50  # held out; with fewer, even well-parted regimes would often be missed
_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE = 5, 0.01  # more than a Gaussian loses to the screens
_SAME_GROUPS = 0.8
_TEST = "test looks for a valley, a thinly filled gap between groups, in held-out samples"
_NONE = "No regimes were found."
_TRY = "For groups that overlap, such as weather regimes, try n_regimes=4 on a region and a season."


@dataclass(frozen=True)
class Verdict:
    name: str
    answer: str
    reason: str
    """What the test for a valley showed, in words that follow `_TEST`."""
    supported: bool
    p_multimodal: float
    p_gaussian: float
    evidence: str = "none"
    summary: str = ""


def verdict(
    search: Search,
    clusters: Clusters | None,
    labels: Array,
    forced: bool,
    most: int,
    alpha: float,
    by_calendar: bool,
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

    evidence, sentences = "none", [f"{'A stricter' if clusters else 'The'} {_TEST}, {said.reason}"]
    if forced and not said.supported and said.name != "too few samples":
        sentences.append(f"Valleys do not support n_regimes={count}.")
    if clusters:
        evidence = "significant" if clusters.significant else evidence
        sentences.insert(0, _of_clusters(clusters, count))
    elif not np.isnan(search.agreement):
        evidence = "reproducible" if search.agreement >= REPRODUCED else evidence
        sentences.append(
            f"Other starts of the search give {'other' if evidence == 'none' else 'the same'} "
            f"groups (adjusted Rand index {search.agreement:z.2f}, where 1 is identical)."
        )
    if outliers:
        sentences.append(f"Screened out as outliers: {outliers:,} of {len(labels):,} samples.")
    evidence = "confirmed" if said.supported and count > 1 else evidence
    answer = (
        said.answer if count == 1 or evidence == "confirmed" else _of_groups(said, count, evidence)
    )
    if by_calendar:
        answer = f"{answer[:-1]}; they only mirror the calendar."
    if said.name == "too few samples":
        sentences.append("A valley takes more members or a longer record to show.")
    elif count == 1 and not forced and not clusters:
        sentences.append(_TRY)
    return replace(said, summary=" ".join([answer, *sentences]), evidence=evidence)


def _of_groups(said: Verdict, count: int, evidence: str) -> str:
    """The answer for groups of which valleys do not part all."""
    if said.name == "regimes":
        return f"{said.answer[:-1]}, fewer than the {count} groups shown."
    if evidence == "none":
        return f"No regimes were confirmed: the {count} groups may be arbitrary."
    kind = "tighter than groups in noise" if evidence == "significant" else "reproducible"
    return f"The samples fall into {count} regimes, which are {kind} but may overlap."


def _of_valley(tree: Tree, count: int, at_valleys: bool, forced: bool, most: int) -> Verdict:
    valley, supported = tree.p_multimodal, count <= tree.confirmed
    p_values = valley, float(np.fmin(tree.p_gaussian, 2 * valley))
    if not at_valleys:
        parted = "these groups" if count > 1 else "them into regimes"
        reason = f"and finds one (p = {valley:.2g}), but it does not part {parted}."
        return Verdict("non-gaussian", _NONE, reason, count == 1 and not forced, *p_values)
    least = "At least " if count == most and supported and not forced else ""
    found = f"{least}{min(count, tree.confirmed)} regimes"
    if forced and supported:
        found, supported = f"At least {max(count, 2)} regimes", count > 1
    reason = f"and finds one (p = {valley:.2g})."
    return Verdict("regimes", f"{found} were found.", reason, supported, *p_values)


def _without_valley(
    tree: Tree, count: int, many_outliers: bool, clustered: bool, alpha: float
) -> Verdict:
    valley, gaussian = tree.p_multimodal, tree.p_gaussian
    if tree.p_calendar < alpha:
        gaussian = float(np.fmin(gaussian, 2 * tree.p_calendar))
    if np.isnan(valley) or tree.independent_samples < _FEWEST_INDEPENDENT:
        reason = (
            f"those are too few: worth about {tree.independent_samples:.0f} independent ones"
            if tree.independent_samples < _FEWEST_INDEPENDENT
            else "the most promising direction changes too slowly (if the order of the samples "
            "means nothing, pass independent=True)"
        )
        answer = "Too few samples to tell whether there are regimes."
        gaussian = gaussian if gaussian < alpha else np.nan
        return Verdict("too few samples", answer, f"but {reason}.", False, np.nan, gaussian)
    name, reason = "non-gaussian", f"and finds none (p = {valley:.2g})."
    if gaussian < alpha:
        reason += f" The samples are not Gaussian (p = {gaussian:.2g}), and may be skewed."
    elif many_outliers and not clustered:
        reason += " The samples are not Gaussian, as many lie far out."
    elif not clustered:
        name = "no evidence"
    return Verdict(name, _NONE, reason, count == 1, valley, gaussian)


def _of_clusters(clusters: Clusters, count: int) -> str:
    scan, method = clusters.scan, f"k-means on {counted(clusters.n_eofs, 'EOF')}"
    if count == 1:
        return f"There is one group from {method}."
    (at,) = np.flatnonzero(scan.counts == count)
    tighter = "tighter" if clusters.significant else "no tighter"
    return (
        f"The groups come from {method}, and are {tighter} than in noise of the same spectrum "
        f"(p = {scan.p[at]:.2g}). They agree at {scan.between_starts[at]:z.2f} between starts and "
        f"{scan.between_halves[at]:z.2f} between halves of the data (adjusted Rand index, where 1 "
        "is identical)."
    )
