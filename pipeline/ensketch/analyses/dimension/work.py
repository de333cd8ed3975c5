"""The Grassberger–Procaccia correlation sum, and the dimension that it supports."""

import numpy as np
import xarray as xr

from ensketch.analyses.dimension.options import DimensionOptions
from ensketch.analyses.dimension.panels import decorrelation_lag, pair_counts, pairs_need
from ensketch.analyses.dimension.scaling import LEAST_RATIO, Scaling, local_slopes, scaling_range
from ensketch.array_types import Array
from ensketch.engine.memory import KEPT_ROWS, Need
from ensketch.engine.rows import held
from ensketch.engine.scheduler import active_client
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled
from ensketch_storage.errors import InputError


def need(shape: Shape, options: DimensionOptions) -> Need:
    return pairs_need(shape.n, shape.k * shape.itemsize)


def compute(job: Job, options: DimensionOptions) -> xr.Dataset:
    sketch, window, pairs, seed = job.sketch, options.theiler, options.pairs, options.seed
    # Workers read their panels themselves, which beats sending them out from here.
    matrix = sketch.matrix if active_client() else held(sketch.matrix, KEPT_ROWS)
    n = sketch.n_samples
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
    return labelled(variables, radius=radius).assign_attrs(summary=summary, n_samples=n)


def _verdict(fit: Scaling | None, slopes: Array, limit: float, n: int) -> str:
    method = (
        "The dimension is the slope at which the number of close pairs of samples grows with "
        "their distance, on logarithmic axes"
    )
    too_few = f"{n:,} samples cannot show a dimension above {limit:.1f}"
    if fit is None:
        steepest = np.nanmax(slopes, initial=0)
        reason = f"that slope is nowhere steady over a factor of {LEAST_RATIO:g} in distance."
        if steepest > limit:
            reason += f" Its peak of {steepest:.0f} is no dimension: {too_few}."
    elif fit.slope > limit:
        reason = f"that slope is {fit.slope:.1f}, and {too_few}."
    else:
        return (
            f"The correlation dimension is {fit.slope:.2f}. {method}, and is steady to "
            f"±{fit.spread:.2f} over distances from {fit.low:.3g} to {fit.high:.3g}."
        )
    return (
        f"No dimension could be measured. {method}, but {reason} That is usual for climate "
        "fields; try a longer record of a smaller region."
    )
