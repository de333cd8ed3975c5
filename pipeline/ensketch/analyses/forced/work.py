"""The forced response: its share of the variance, its patterns, and what they are worth."""

import numpy as np
import xarray as xr

from ensketch.analyses.forced.filtering import FOLDS, Response, held_out_gains, resampled_error
from ensketch.analyses.forced.options import MOST_EOFS, MOST_PATTERNS, ForcedOptions
from ensketch.analyses.forced.significance import forcing_p_value
from ensketch.analyses.forced.variance import (
    SLAB_VALUES,
    Split,
    group_means,
    split_variance,
    without_offsets,
)
from ensketch.analyses.forced.verdict import verdict
from ensketch.array_types import Array
from ensketch.engine.memory import Need
from ensketch.engine.rows import held
from ensketch.ensemble.field import on_grids
from ensketch.ensemble.row_times import PLACE_IN_CYCLE
from ensketch.ensemble.times import clock_of
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps
from ensketch.framework.moments import moments_of
from ensketch.framework.origins import with_origin
from ensketch.framework.wording import counted
from ensketch.linalg.principal import ROUGH_STEPS, principal_axes, principal_need
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_LEAST_TIMES = 4
_AS_GOOD = 0.005  # of the plain mean's squared error


def need(shape: Shape, options: ForcedOptions) -> Need:
    n, k, modes = shape.n, shape.k, options.n_modes or MOST_PATTERNS
    eofs = min(options.n_eofs or MOST_EOFS, n, k)
    members = int(shape.source.samples.runs.max()) + 1 if shape.source else 100
    finding = principal_need(n, k, shape.itemsize, eofs) | Need(32 * min(n * k, SLAB_VALUES))
    finding |= Need(8 * 6 * n * eofs) | shape.maps_need(modes) + Need(8 * n * eofs)
    return finding + Need(40 * members * k) | shape.result_need(modes, 0, modes)


def compute(job: Job, options: ForcedOptions) -> xr.Dataset:
    sketch = job.sketch
    members, times = np.unique(sketch.series, return_inverse=True)[1], moments_of(sketch)
    counts = np.bincount(times)
    _require_ensemble(sketch, counts)
    split = split_variance(held(sketch.matrix), members, times)
    if not split.internal > 1e-12 * (split.forced + split.between):
        raise InputError("The members vary alike or not at all, so there is no noise to remove.")

    most = options.n_eofs or min(
        MOST_EOFS, max(int(counts[counts > 1].sum()) // 4, options.n_modes or 1)
    )
    rows = held(without_offsets(sketch.data, members, split.offsets))
    principal = principal_axes(rows, most, steps=ROUGH_STEPS)
    scores = principal.scores(rows)
    del rows
    most = scores.shape[1]
    sizes = [most] if options.n_eofs else [*(size for size in _SIZES if size < most), most]
    # The EOFs saw the held-out members, so each pattern fits some of their noise unnoticed.
    unseen = 2 * max(0, principal.total - principal.variances.sum()) / len(scores)
    gains = held_out_gains(scores, members, times, sizes) - unseen * (1 + np.arange(MOST_PATTERNS))
    tested = _refitted(sketch, scores, times) if sketch.recipe.options.base_period else scores
    chance = forcing_p_value(tested, members, times, options.alpha, options.seed)
    count = (
        1 + int(gains.max(axis=0).argmax()) if chance <= options.alpha and gains.max() > 0 else 0
    )
    count = min(options.n_modes or count, int(np.isfinite(gains).sum(axis=1).max()))
    best = _fewest_as_good(gains[:, max(count, 1) - 1], split.internal / counts.mean())

    response = Response.fit(scores, members, times, sizes[best], count)
    variances = np.square(response.patterns).sum(axis=1)
    total = max(split.forced, 0) + split.internal
    curve = np.r_[0, gains[best][np.isfinite(gains[best])]]
    noise = resampled_error(response, scores, members, times, sizes[best], options.seed)
    worth = _worth(split, counts, curve[count], noise + count * unseen / 2) if count else np.nan
    variables: Variables = {
        "forced_share": ((), max(split.forced, 0) / total, "forced share of the variance"),
        "forced_variance": ((), split.forced, "variance that members share, unbiased"),
        "internal_variance": ((), split.internal, "variance of internal variability"),
        "offset_variance": ((), split.between, "variance of the members' constant offsets"),
        "p_value": ((), chance, "chance of so clear a pattern without forcing"),
        "equivalent_members": ((), worth, "members whose plain mean would be as accurate"),
        "held_out_skill": ("n_patterns", curve / total, "share of held-out variance predicted"),
        "signal_fraction": ("mode", response.shares, "forced share of one member's series"),
        "explained_variance_ratio": ("mode", variances / total, "share of all variance"),
        "scores": (("time", "mode"), response.series, "standardised series of the forced response"),
        "member_count": ("time", counts, "members at each time"),
    }
    coords = {"mode": 1 + np.arange(count), "n_patterns": np.arange(len(curve))}
    result = labelled(variables, time=_time_axis(sketch, times), **coords)
    result = with_maps(result, _patterns(job, response.regressors), "mode")
    result.attrs = {"n_eofs": sizes[best], "n_members": int(members.max()) + 1}
    return with_origin(result.assign_attrs(summary=verdict(result, sketch, options)), sketch)


def _require_ensemble(sketch: Sketch, counts: Array) -> None:
    if (shared := np.count_nonzero(counts > 1)) < _LEAST_TIMES:
        raise InputError(
            f"A forced response needs at least 2 members that share {_LEAST_TIMES} times. This "
            f"data has {counted(len(np.unique(sketch.series)), 'member')}, and "
            f"{counted(int(shared), 'shared time')}."
        )
    if "ensemble-mean" in sketch.recipe.options.anomaly:
        raise InputError(
            'anomaly="ensemble-mean" has removed the forced response; project the data without it.'
        )


def _fewest_as_good(gains: Array, plain_error: float) -> int:
    """The first that gains nearly the most. On a plateau, the very best changes with the seed."""
    return int(np.argmax(gains >= gains.max() - _AS_GOOD * plain_error))


def _refitted(sketch: Sketch, scores: Array, times: Array) -> Array:
    """The scores less the anomaly's cycle and trend, fitted again to the whole record.

    Those of a base period are off by chance, and alike in all members, which looks like a forcing.
    """
    steps = ["month" if step == "harmonics" else step for step in sketch.recipe.options.anomaly]
    dates = clock_of(_time_axis(sketch, times).values)
    for step in steps:
        if step == "trend":
            when = (dates.elapsed[times] if dates else times).astype(float)
            when -= when.mean()
            scores = scores - np.outer(when, when @ scores / (when @ when))
        elif dates and step in PLACE_IN_CYCLE:
            places = PLACE_IN_CYCLE[step](dates)[times]
            scores = scores - group_means(scores, places)[places]
    return scores


def _worth(split: Split, counts: Array, gain: float, noise: float) -> float:
    """The members whose plain mean would have the error that is left.

    That is the forced variance that held-out members show to be missed, but at least `noise`.
    """
    # Prediction was from fewer members than the estimate has.
    missed = (split.forced - gain) * (1 - 1 / min(counts[counts > 1].mean(), FOLDS))
    return float(split.internal / max(missed, noise))


def _time_axis(sketch: Sketch, times: Array) -> xr.Variable:
    """The first member's stamp for each time, or its number."""
    first = np.unique(times, return_index=True)[1]
    stamps = sketch.coords.get("valid_time", sketch.coords.get("time"))
    if stamps is None:
        return xr.Variable("time", np.arange(len(first)))
    return xr.Variable("time", stamps.values[first], stamps.attrs, stamps.encoding)


def _patterns(job: Job, regressors: Array) -> dict[str, xr.DataArray]:
    if job.source is None:
        return {}
    if not regressors.size:
        return on_grids(job.sketch.fields, np.empty((0, len(job.sketch.mask))), "patterns", "mode")
    return job.maps(regressors, "patterns", "mode")
