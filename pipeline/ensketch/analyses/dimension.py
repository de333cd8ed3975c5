"""The Grassberger–Procaccia correlation sum, and the dimension that it supports."""

from typing import Any

import numpy as np
import xarray as xr

from ensketch.analyses.admission import admitted
from ensketch.analyses.arguments import analysing, whole_number
from ensketch.analyses.labelling import Variables, labelled
from ensketch.analyses.needs import dimension_need
from ensketch.graphs.budget import Memory
from ensketch.graphs.pair_counts import decorrelation_lag, pair_counts
from ensketch.graphs.rows import held
from ensketch.kernels.eigen import Array
from ensketch.kernels.scaling import LEAST_RATIO, Scaling, local_slopes, scaling_range
from ensketch_storage.errors import InputError


def correlation_dimension(
    data: Any,
    *,
    theiler: int | None = None,
    pairs: int = 5_000_000_000,
    seed: int = 0,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """The share of pairs of samples within each radius, and its power law, if it has one.

    `dimension` is NaN where there is no scaling range or the samples are too few for the slope
    found; `attrs["summary"]` says which. A sketch and its raw data share one ladder of radii.

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes.
    theiler
        Pairs from one member that are at most this many samples apart are left out. By default,
        twice the time over which the samples decorrelate, and 0 if they are independent.
    pairs
        If there are more pairs than this, about this many are drawn at random, from `seed`.
    """
    pairs, seed = whole_number("pairs", pairs, 1), whole_number("seed", seed, 0)
    window = None if theiler is None else whole_number("theiler", theiler, 0)
    with analysing(workers, memory):
        sketch, _ = admitted(data, "The correlation dimension", dimension_need)
        n, matrix = sketch.n_samples, held(sketch.matrix)
        if window is None:
            lag = decorrelation_lag(matrix, sketch.series)
            window = 2 * lag if lag > 1 else 0
        eligible = _eligible_pairs(sketch.series, min(window, n))
        if not eligible:
            raise InputError(f"A Theiler window of {window} leaves no pairs among {n} samples.")
        share = min(1.0, pairs / eligible)
        radii, closer = pair_counts(matrix, sketch.series, min(window, n), share, seed).cumulative()
        if not closer[-1]:
            raise InputError(f"pairs={pairs} is too few: none was drawn.")
        result = _result(radii, closer, n)
        result.attrs |= {"theiler": window, "all_pairs": int(share == 1), "seed": seed}
        sketch.save("correlation_dimension", result)
    return result


def _eligible_pairs(series: Array, window: int) -> int:
    lengths = np.unique(series, return_counts=True)[1]
    reach = np.minimum(window, lengths - 1)
    too_close = reach * lengths - reach * (reach + 1) // 2
    return len(series) * (len(series) - 1) // 2 - int(too_close.sum())


def _result(radii: Array, closer: Array, n: int) -> xr.Dataset:
    total = int(closer[-1])
    slopes, fit = local_slopes(radii, closer), scaling_range(radii, closer)
    limit = float(np.log10(2 * total))  # 2·log10(n), after Eckmann and Ruelle (1992)
    summary = _verdict(fit, slopes, limit, n)
    if fit is None or fit.slope > limit:
        fit = Scaling(*[np.nan] * 5)
    inside = (radii >= fit.low) & (radii <= fit.high)
    line = np.full(len(radii), np.nan)
    line[inside] = np.exp(fit.intercept + fit.slope * np.log(radii[inside])) / total
    variables: Variables = {
        "correlation_sum": ("radius", closer / total, "share of pairs closer than the radius"),
        "local_slope": ("radius", slopes, "d log(correlation sum) / d log(radius)"),
        "fitted_sum": ("radius", line, "fitted power law, within the scaling range"),
        "dimension": ((), fit.slope, "correlation dimension"),
        "dimension_spread": ((), fit.spread, "standard deviation of the fitted local slopes"),
        "dimension_limit": ((), limit, "highest dimension that this many pairs can show"),
        "fit_min_radius": ((), fit.low, "start of the scaling range"),
        "fit_max_radius": ((), fit.high, "end of the scaling range"),
        "pairs": ((), total, "pairs counted"),
    }
    radius = ("radius", radii, {"long_name": "distance between weighted samples"})
    return labelled(variables, {"radius": radius}).assign_attrs(summary=summary, n_samples=n)


def _verdict(fit: Scaling | None, slopes: Array, limit: float, n: int) -> str:
    too_few = f"{n:,} samples cannot show a dimension above {limit:.1f}"
    if fit is None:
        steepest = np.nanmax(slopes, initial=0)
        return (
            f"No dimension: there is no scaling range, as the local slope is nowhere level over a "
            f"factor of {LEAST_RATIO:g} in radius."
        ) + (f" It reaches {steepest:.0f}, and {too_few}." if steepest > limit else "")
    if fit.slope > limit:
        return f"No dimension: the slope is {fit.slope:.1f}, but {too_few}."
    return (
        f"The correlation dimension is {fit.slope:.2f}, with local slopes spread by "
        f"{fit.spread:.2f}, over radii from {fit.low:.3g} to {fit.high:.3g}."
    )
