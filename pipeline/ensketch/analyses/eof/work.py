"""Empirical orthogonal functions: guessed from the sketch, and refined against its source."""

import numpy as np
import xarray as xr

from ensketch.analyses.eof.members import members_need, members_verdict, with_members
from ensketch.analyses.eof.options import GUIDING_K, EofOptions
from ensketch.analyses.eof.rotation import rotated, rotation_verdict
from ensketch.analyses.eof.separation import (
    SEPARATION_LEVEL,
    effective_samples,
    separation_p_values,
)
from ensketch.array_types import Array
from ensketch.engine.memory import KEPT_ROWS, SEARCH_VECTORS, Need
from ensketch.engine.rows import held
from ensketch.ensemble.field import on_grids
from ensketch.framework.admission import Shape
from ensketch.framework.axes import SHARED_AXES
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps
from ensketch.framework.moments import moments_of
from ensketch.framework.origins import with_origin
from ensketch.framework.wording import counted
from ensketch.linalg.eigen import signs
from ensketch.linalg.principal import (
    principal_axes,
    principal_need,
    rough_need,
    rough_scores,
    takes_a_search,
    unit_scores,
)
from ensketch.linalg.refining import (
    Reader,
    Totals,
    affordable_maps,
    reading_need,
    refining_need,
    step_width,
    thinnest_step,
)
from ensketch.projection.plan import moment_terms
from ensketch.projection.verdict import percent
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_SUBTRACTED = "taken from new scores"
_LEAST_ERROR = 1e-6  # the estimates leave out rounding, so a smaller one means no more than this


def need(shape: Shape, options: EofOptions) -> Need:
    modes, refine = options.n_modes, options.refine
    n, k, source = shape.n, shape.k, shape.source
    modes = min(modes, n, shape.cells or k)
    if source and refine:
        finding = refining_need(source.matrix, modes, moment_terms(source))
        finding |= rough_need(n, k, shape.itemsize, thinnest_step(source.matrix, modes))
    else:
        finding = principal_need(n, k, shape.itemsize, modes + 1)
        if source:
            finding |= reading_need(source.matrix, modes + 1, moment_terms(source))
    if options.rotate:
        finding |= Need(8 * 9 * modes * shape.cells)
    if source and options.by:
        finding |= members_need(source, modes) + Need(8 * modes * (3 * shape.cells + n))
    return finding | shape.result_need(2 * modes, modes, 3 * modes + 2)


def compute(job: Job, options: EofOptions) -> xr.Dataset:
    sketch, reader, tolerance = job.sketch, job.reader(), options.tolerance
    if sketch.n_samples < 2:
        raise InputError("EOFs need at least 2 samples, and the data has 1.")
    if not reader and (options.rotate or options.by):
        raise InputError(
            "Rotated EOFs and members' EOFs need the sketch's source, which is gone; point to it "
            "with source= (--source)."
        )
    count = min(options.n_modes, sketch.n_samples - 1, sketch.n_features)
    if reader and options.refine:
        result = _refined(job, reader, count, tolerance, options.max_reads - job.reads)
    else:
        result = _from_sketch(sketch, reader, count)
    result.attrs["reads"] = job.reads + result.attrs.pop("reads")
    pooled = result
    result = rotated(pooled) if options.rotate else pooled
    texts = [rotation_verdict(result) if options.rotate else _shares_verdict(result)]
    if job.source and reader and options.by:
        result = with_members(result, sketch, job.source, reader, options)
        texts.insert(0, members_verdict(result))
    if reader:
        texts.append(_accuracy_verdict(pooled.assign_attrs(result.attrs), sketch, tolerance))
    return with_origin(result.assign_attrs(summary=" ".join(texts)), sketch)


def _guess(job: Job, reader: Reader, width: int) -> Array:
    """At least `width` series, of which the first lie near the sketch's leading scores.

    Where there is room they are those that `mssa` starts from, so that one product serves both.
    """
    sketch = job.sketch
    n, k = sketch.n_samples, sketch.k
    need = principal_need(n, k, sketch.dtype.itemsize, SHARED_AXES).shared
    if sketch.exact and k > GUIDING_K:  # a wide exact sketch is as dear as its source
        known = np.empty((n, 0))
    elif width <= SHARED_AXES and takes_a_search(n, k, SHARED_AXES) and SEARCH_VECTORS.holds(need):
        scores = job.axes.searched(held(sketch.matrix, KEPT_ROWS), np.ones(n, bool), SHARED_AXES)[1]
        count = max(width, min(SHARED_AXES, affordable_maps(reader.matrix)))
        known = unit_scores(scores.astype("f8"), count)[0] if scores.size else scores
    else:
        known = rough_scores(sketch.matrix, width)
    guess = np.random.default_rng(0).standard_normal((n, max(width, known.shape[1])), sketch.dtype)
    guess[:, : known.shape[1]] = known
    return guess


def _refined(job: Job, reader: Reader, count: int, tolerance: float, reads: int) -> xr.Dataset:
    sketch = job.sketch
    width = min(step_width(reader.matrix, count), sketch.n_samples - 1, sketch.n_features)
    found = reader.refine(_guess(job, reader, width), count, width, tolerance, reads)
    total = found.totals.sum_of_squares
    _require_variance(total)
    flip = signs(found.axes)
    uncentred, centring = found.uncentred * flip, reader.centring
    scores = centring.apply(uncentred)
    error = max(found.axis_error.max(), found.value_error.max())
    variables = _mode_variables(sketch, scores, total, found.next_value) | {
        "component_error": (
            "mode",
            found.axis_error,
            "estimated 1 − correlation with the exact map",
        ),
        "variance_error": ("mode", found.value_error, "estimated relative error of the variance"),
    }
    climatology = []
    for step in centring.anomaly.steps if centring.anomaly else ():
        climatology.append(step.fit @ uncentred)
        uncentred = uncentred - step.design @ climatology[-1]
    if climatology:
        variables["score_climatology"] = ("term", "mode"), np.vstack(climatology), _SUBTRACTED
    variables["score_mean"] = "mode", uncentred[centring.kept].mean(axis=0), _SUBTRACTED
    axes = found.axes * flip
    maps = _maps(sketch, reader, found.totals, axes, axes * scores.std(axis=0, ddof=1))
    result = _dataset(variables, maps)
    return result.assign_attrs(
        refined=1,
        converged=int(error <= tolerance),
        error_estimate=float(error),
        reads=found.totals.reads,
    )


def _from_sketch(sketch: Sketch, reader: Reader | None, count: int) -> xr.Dataset:
    matrix = held(sketch.matrix)
    principal = principal_axes(matrix, count + 1)  # the last is only a neighbour, for North's rule
    _require_variance(principal.total)
    axes, scores = principal.axes, principal.scores(matrix)
    total, maps, reads = principal.total * (sketch.n_samples - 1), {}, 0
    if reader:
        covariances, totals = reader.maps(
            scores / np.sqrt(principal.variances) / (sketch.n_samples - 1)
        )
        # Scaled to the variance that each series accounts for in the source, a true lower bound.
        spread = np.linalg.norm(covariances, axis=0)
        order, flip = np.argsort(-spread), signs(covariances)
        scale = flip * spread / np.sqrt(principal.variances)
        axes, scores = (axes * scale)[:, order], (scores * scale)[:, order]
        covariances = (covariances * flip)[:, order]
        total, reads = totals.sum_of_squares, totals.reads
        maps = _maps(
            sketch, reader, totals, (covariances / spread[order])[:, :count], covariances[:, :count]
        )
    axes, scores, following = axes[:, :count], scores[:, :count], np.square(scores[:, count:]).sum()
    variables = _mode_variables(sketch, scores, total, following) | {
        "sketch_axes": (("component", "mode"), axes, "the modes in the space of the sketch"),
        "score_mean": ("mode", principal.mean @ axes, _SUBTRACTED),
    }
    return _dataset(variables, maps).assign_attrs(refined=0, reads=reads)


def _require_variance(total: float) -> None:
    if not total > 0:
        raise InputError("The data does not vary, so it has no EOFs.")


def _mode_variables(sketch: Sketch, scores: Array, total: float, following: float) -> Variables:
    """`total` and `following` are sums of squares: of the data, and of the next mode."""
    n, squares = len(scores), np.square(scores).sum(axis=0)
    shares = squares / total
    moments = moments_of(sketch)
    effective = np.array([effective_samples(each, sketch.series, moments) for each in scores.T])
    serial = shares * np.sqrt(2 / effective)
    chance = separation_p_values(np.r_[squares, following], effective)
    return {
        "explained_variance": ("mode", squares / (n - 1), "variance of the scores"),
        "explained_variance_ratio": ("mode", shares, "share of the total variance"),
        "total_variance": ((), total / (n - 1), "variance of all weighted cells together"),
        "north_error": ("mode", shares * np.sqrt(2 / n), "North's error of the share"),
        "north_error_serial": ("mode", serial, "the same, for correlated samples"),
        "p_separated": ("mode", chance, "p-value that its variance equals a neighbour's"),
        "separated": ("mode", chance <= SEPARATION_LEVEL, "apart from both its neighbours"),
        "scores": (("sample", "mode"), scores, "principal components"),
    }


def _maps(
    sketch: Sketch, reader: Reader, totals: Totals, axes: Array, covariances: Array
) -> dict[str, xr.DataArray]:
    """`covariances` are those of the weighted cells with the standardised scores."""
    fields = sketch.fields
    regression = covariances.T / np.where(reader.weights != 0, reader.weights, np.inf)
    means = on_grids(fields, totals.anomaly_mean[None], "cell_mean", "mode")
    return {
        **on_grids(fields, axes.T, "components", "mode", with_units=False),
        **on_grids(fields, regression, "regression", "mode"),
        **{name: each.squeeze("mode") for name, each in means.items()},
    }


def _dataset(variables: Variables, maps: dict[str, xr.DataArray]) -> xr.Dataset:
    result = with_maps(labelled(variables), maps, "mode")
    return result.assign_coords(mode=1 + np.arange(result.sizes["mode"]))


def _shares_verdict(result: xr.Dataset) -> str:
    shares = result["explained_variance_ratio"].values
    rest = f", and the first {len(shares)} explain {shares.sum():.1%}" * (len(shares) > 1)
    return f"The first EOF explains {shares[0]:.1%} of the variance{rest}."


def _accuracy_verdict(result: xr.Dataset, sketch: Sketch, tolerance: float) -> str:
    facts, rough = result.attrs, f"scores come from the sketch alone (k={sketch.k})"
    if not facts["refined"]:
        return f"They are not refined: {rough}, and variances are lower bounds."
    reads = f"{counted(facts['reads'], 'read')} of the source"
    if facts["converged"]:
        error = facts["error_estimate"]
        size = "below " * (error < _LEAST_ERROR) + f"{100 * max(error, _LEAST_ERROR):.2g}%"
        return f"After {reads}, their numerical error is estimated to be {size}."
    errors = np.maximum(result["component_error"].values, result["variance_error"].values)
    return (
        f"After {reads}, modes from {np.argmax(errors > tolerance) + 1} on have not converged "
        f"(estimated error {percent(facts['error_estimate'])}); raise max_reads or ask for fewer."
    )
