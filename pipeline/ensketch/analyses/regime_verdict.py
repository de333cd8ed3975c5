"""What the held-out tests allow one to say about regimes."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ensketch.kernels.eigen import Array
from ensketch.kernels.persistence import table
from ensketch.kernels.regime_tree import Tree
from ensketch.sketch import Sketch

_FEWEST_INDEPENDENT = 50  # held out; with fewer, even well-parted regimes would often be missed
_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE = 5, 0.01  # more than a Gaussian loses to the screens


@dataclass(frozen=True)
class Verdict:
    name: str
    summary: str
    supported: bool
    p_multimodal: float
    p_gaussian: float


def verdict(
    tree: Tree, count: int, forced: bool, most: int, alpha: float, labels: Array
) -> Verdict:
    valley, gaussian = tree.p_multimodal, tree.p_gaussian
    supported = count <= tree.confirmed
    outliers = int((labels < 0).sum())
    if valley < alpha and count == 1 and not forced:
        name, gaussian = "non-gaussian", float(np.fmin(gaussian, 2 * valley))
        summary = (
            f"Non-Gaussian: held-out samples show a valley (p = {valley:.2g}), but it does not "
            "part them into regimes."
        )
    elif valley < alpha:
        name, gaussian = "regimes", float(np.fmin(gaussian, 2 * valley))
        least = "At least " if count == most and supported and not forced else ""
        found = f"{least}{min(count, tree.confirmed)} regimes"
        if forced and supported:
            found, supported = f"At least {max(count, 2)} regimes", count > 1
        summary = f"{found}: held-out samples reject a single mode (p = {valley:.2g})."
    elif np.isnan(valley) or tree.independent_samples < _FEWEST_INDEPENDENT:
        name, supported, valley = "too few samples", False, np.nan
        gaussian = gaussian if gaussian < alpha else np.nan
        reason = (
            f"those held out are worth about {tree.independent_samples:.0f} independent ones"
            if tree.independent_samples < _FEWEST_INDEPENDENT
            else "the most promising direction changes too slowly (if the order of the samples "
            "means nothing, pass independent=True)"
        )
        summary = f"Too few samples to test for regimes: {reason}."
    elif gaussian < alpha:
        name = "non-gaussian"
        summary = (
            f"Non-Gaussian (p = {gaussian:.2g}), but with no evidence of more than one mode "
            f"(p = {valley:.2g})."
        )
    elif outliers >= max(_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE * len(labels)):
        name = "non-gaussian"
        summary = (
            "Non-Gaussian, as many samples lie far out; the rest show no evidence of more than "
            f"one mode (p = {valley:.2g})."
        )
    else:
        name = "no evidence"
        summary = (
            f"No evidence against a Gaussian (p = {gaussian:.2g}), nor of more than one mode "
            f"(p = {valley:.2g})."
        )
    if forced and not supported:
        summary += f" The data do not support n_regimes={count}."
    if outliers:
        summary += f" Screened out as outliers: {outliers:,} of {len(labels):,} samples."
    return Verdict(name, summary, supported, valley, gaussian)


def calendar_note(labels: Array, sketch: Sketch, count: int) -> str:
    """A seasonal cycle has two modes of its own, which are seldom the regimes that were meant."""
    times = xr.DataArray(sketch.coords.get("time", 0))
    if count < 2 or not hasattr(times, "dt") or not hasattr(times.dt, "month"):
        return ""
    counts = table(times.dt.month.fillna(0).values.astype(int) - 1, labels, (12, count))
    wrong_by_month = counts.sum() - counts.max(axis=1).sum()
    wrong_without = counts.sum() - counts.sum(axis=0).max()
    if 2 * wrong_by_month >= wrong_without:
        return ""
    return 'These regimes follow the seasons; remove the cycle with anomaly="month".'
