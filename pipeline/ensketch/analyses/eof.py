"""Empirical orthogonal functions: guessed from the sketch, and refined against its source."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ensketch.analyses.admission import Shape, admit_raw
from ensketch.analyses.arguments import analysing, whole_number
from ensketch.analyses.labelling import Variables, labelled
from ensketch.analyses.needs import eof_need
from ensketch.analyses.saving import identity, operator_name, save_result
from ensketch.analyses.source import reachable_source, source_reader
from ensketch.ensemble.field import on_grids
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import as_ensemble
from ensketch.ensemble.settling import survey_passes
from ensketch.graphs.budget import Memory, scratch_folder
from ensketch.graphs.memory import GUIDING_SKETCH, require
from ensketch.graphs.principal import principal_axes, rough_scores
from ensketch.graphs.refining import Reader, is_small, step_width
from ensketch.graphs.rows import held
from ensketch.kernels.bounds import check_fraction
from ensketch.kernels.eigen import Array, signs
from ensketch.kernels.red_noise import persistence
from ensketch.projecting import as_sketch, is_sketch, project
from ensketch.sketch import Sketch
from ensketch_storage.errors import InputError

_OWN_K = 512
_LEAST_ERROR = 1e-6  # the estimates leave out rounding, so a smaller one means no more than this


def eof(
    data: Any,
    n_modes: int = 10,
    *,
    refine: bool = True,
    tolerance: float = 5e-4,
    max_reads: int = 12,
    source: Any = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """The leading EOFs as maps on the grid, with their scores and variances.

    If the sketch's source is gone there are no maps, and scores come from the sketch alone.

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes.
    n_modes
        Modes to find. There are fewer if the data's rank is lower.
    refine
        Refine against the source. Without, scores come from the sketch, and maps and variances
        from one read, as in Seitola et al. (2014).
    tolerance
        Refine until each variance's relative error, and each map's 1 − correlation with the exact
        map, are estimated to be below this.
    max_reads
        Stop after this many reads of the source even so; `attrs["converged"]` is then 0.
        One step is always finished.
    source
        Where the sketch's source is now, if it has moved.
    """
    n_modes, max_reads = (
        whole_number("n_modes", n_modes, 1),
        whole_number("max_reads", max_reads, 3),
    )
    tolerance = check_fraction("tolerance", tolerance)
    with analysing(workers, memory), ExitStack() as stack:
        data, source = _admitted(data, source, n_modes, refine)
        sketch, reads = stack.enter_context(sketch_for(data, n_modes, refine))
        if sketch.n_samples < 2:
            raise InputError("EOFs need at least 2 samples, and the data has 1.")
        count = min(n_modes, sketch.n_samples - 1, sketch.n_features)
        reader = source_reader(sketch, source)
        if reader and refine:
            result = _refined(sketch, reader, count, tolerance, max_reads - reads)
        else:
            result = _from_sketch(sketch, reader, count)
        result.attrs["reads"] = reads + (reader.reads if reader else 0)
        result.attrs["summary"] = _verdict(result, sketch, reader is not None, tolerance)
        result.attrs["training"] = identity(sketch)
        save_result(sketch, "eof", result, reader is None)
    return result


def _admitted(
    data: object, source: object, n_modes: int, refine: bool
) -> tuple[Sketch | Ensemble, object]:
    """The data and the source, opened but not read, if the budget covers the whole analysis."""
    what, need = f"Finding {n_modes} EOFs", partial(eof_need, modes=n_modes, refine=refine)
    if is_sketch(data):
        sketch = as_sketch(data)
        ensemble = reachable_source(sketch, source)
        require(need(Shape.of(sketch, ensemble)), what, "ask for fewer")
        return sketch, ensemble
    ensemble = as_ensemble(data)
    admit_raw(ensemble, _guiding_k(ensemble, n_modes, refine), what, need, reads_source=True)
    return ensemble, source


def _guiding_k(ensemble: Ensemble, n_modes: int, rough: bool) -> int | None:
    """The size of a sketch that need only guide the refinement; None if an exact one is wanted."""
    k = max(_OWN_K, 4 * n_modes)
    return k if rough and ensemble.n_features > k else None


@contextmanager
def sketch_for(data: Any, n_modes: int, rough: bool) -> Iterator[tuple[Sketch, int]]:
    """A sketch of the data, exact where that is as cheap, and the reads that it took."""
    if is_sketch(data):
        yield as_sketch(data), 0
        return
    ensemble = as_ensemble(data)
    k = _guiding_k(ensemble, n_modes, rough)
    with ExitStack() as stack:
        if k is None or is_small(ensemble.matrix):
            sketch = as_sketch(ensemble)
        else:
            large = not GUIDING_SKETCH.holds(ensemble.n_samples * k * ensemble.dtype.itemsize)
            folder = stack.enter_context(scratch_folder()) if large else None
            sketch = project(ensemble, k=k, audit=False, store=folder)
        mask_changed = bool(sketch.facts["findings"].get("dropped_cells"))
        yield sketch, 1 + len(survey_passes(ensemble)) + mask_changed


def _refined(
    sketch: Sketch, reader: Reader, count: int, tolerance: float, reads: int
) -> xr.Dataset:
    width = min(step_width(reader.matrix, count), sketch.n_samples - 1, sketch.n_features)
    guess = np.random.default_rng(0).standard_normal((sketch.n_samples, width), sketch.dtype)
    if not sketch.exact or sketch.k <= _OWN_K:  # a wide exact sketch is as dear as its source
        known = rough_scores(sketch.matrix, width)
        guess[:, : known.shape[1]] = known
        del known
    found = reader.refine(guess, count, tolerance, reads)
    _require_variance(reader.total)
    flip = signs(found.axes)
    uncentred, centring = found.uncentred * flip, reader.centring
    scores = centring.apply(uncentred)
    error = max(found.axis_error.max(), found.value_error.max())
    variables = _mode_variables(sketch, scores, reader.total, found.next_value) | {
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
        variables["score_climatology"] = (
            ("term", "mode"),
            np.vstack(climatology),
            "taken from new scores",
        )
    variables["score_mean"] = (
        "mode",
        uncentred[centring.kept].mean(axis=0),
        "taken from new scores",
    )
    axes = found.axes * flip
    result = _dataset(
        variables, sketch, _maps(sketch, reader, axes, axes * scores.std(axis=0, ddof=1))
    )
    return result.assign_attrs(
        refined=1, converged=int(error <= tolerance), error_estimate=float(error)
    )


def _from_sketch(sketch: Sketch, reader: Reader | None, count: int) -> xr.Dataset:
    matrix = held(sketch.matrix)
    principal = principal_axes(matrix, count + 1)  # the last is only a neighbour, for North's rule
    _require_variance(principal.total)
    axes, scores = principal.axes, principal.scores(matrix)
    total, maps = principal.total * (sketch.n_samples - 1), {}
    if reader:
        covariances = reader.maps(scores / np.sqrt(principal.variances) / (sketch.n_samples - 1))
        # Scaled to the variance that each series accounts for in the source, a true lower bound.
        spread = np.linalg.norm(covariances, axis=0)
        order, flip = np.argsort(-spread), signs(covariances)
        scale = flip * spread / np.sqrt(principal.variances)
        axes, scores = (axes * scale)[:, order], (scores * scale)[:, order]
        covariances, total = (covariances * flip)[:, order], reader.total
        maps = _maps(
            sketch, reader, (covariances / spread[order])[:, :count], covariances[:, :count]
        )
    axes, scores, following = axes[:, :count], scores[:, :count], np.square(scores[:, count:]).sum()
    variables = _mode_variables(sketch, scores, total, following) | {
        "sketch_axes": (("component", "mode"), axes, "the modes in the space of the sketch"),
        "score_mean": ("mode", principal.mean @ axes, "taken from new scores"),
    }
    return _dataset(variables, sketch, maps).assign_attrs(refined=0, operator=operator_name(sketch))


def _require_variance(total: float) -> None:
    if not total > 0:
        raise InputError("The data does not vary, so it has no EOFs.")


def _mode_variables(sketch: Sketch, scores: Array, total: float, following: float) -> Variables:
    """`total` and `following` are sums of squares: of the data, and of the next mode."""
    n, squares = len(scores), np.square(scores).sum(axis=0)
    shares = squares / total
    products, norms = persistence(scores, np.r_[False, np.diff(sketch.segments) == 0])
    memory = products / np.where(norms > 0, norms, 1)
    effective = np.maximum(1, n * (1 - memory**2) / (1 + memory**2))
    serial = shares * np.sqrt(2 / effective)
    gaps = np.r_[np.inf, -np.diff(shares, append=following / total)]
    return {
        "explained_variance": ("mode", squares / (n - 1), "variance of the scores"),
        "explained_variance_ratio": ("mode", shares, "share of the total variance"),
        "total_variance": ((), total / (n - 1), "variance of all weighted cells together"),
        "north_error": ("mode", shares * np.sqrt(2 / n), "North's error of the share"),
        "north_error_serial": ("mode", serial, "the same, allowing for serial correlation"),
        "separated": (
            "mode",
            np.minimum(gaps[:-1], gaps[1:]) > serial,
            "apart from its neighbours",
        ),
        "scores": (("sample", "mode"), scores, "principal components"),
    }


def _maps(
    sketch: Sketch, reader: Reader, axes: Array, covariances: Array
) -> dict[str, xr.DataArray]:
    """`covariances` are those of the weighted cells with the standardised scores."""
    fields = sketch.fields
    regression = covariances.T / np.where(reader.weights != 0, reader.weights, np.inf)
    means = on_grids(fields, reader.anomaly_mean[None], "cell_mean", "mode")
    return {
        **on_grids(fields, axes.T, "components", "mode", with_units=False),
        **on_grids(fields, regression, "regression", "mode"),
        **{name: each.squeeze("mode") for name, each in means.items()},
    }


def _dataset(variables: Variables, sketch: Sketch, maps: dict[str, xr.DataArray]) -> xr.Dataset:
    result = labelled(variables, sketch.coords).assign(maps)
    return result.assign_coords(mode=1 + np.arange(result.sizes["mode"]))


def _verdict(result: xr.Dataset, sketch: Sketch, has_source: bool, tolerance: float) -> str:
    shares, facts = result["explained_variance_ratio"].values, result.attrs
    text = f"The first EOF explains {shares[0]:.1%} of the variance"
    text += (
        f", and the first {len(shares)} explain {shares.sum():.1%}. " if len(shares) > 1 else ". "
    )
    rough = f"scores come from the sketch alone (k={sketch.k})"
    if not has_source:
        return text + f"The source is missing, so there are no maps, and {rough}."
    if not facts["refined"]:
        return text + f"They are not refined: {rough}, and variances are lower bounds."
    reads = f"{facts['reads']} read{'s' * (facts['reads'] > 1)} of the source"
    if facts["converged"]:
        error = facts["error_estimate"]
        size = f"{error:.1g}" if error >= _LEAST_ERROR else f"below {_LEAST_ERROR:g}"
        return text + f"After {reads}, their estimated error is {size}."
    errors = np.maximum(result["component_error"].values, result["variance_error"].values)
    return text + (
        f"After {reads}, modes from {np.argmax(errors > tolerance) + 1} on have not converged "
        f"(estimated error {facts['error_estimate']:.1g}); raise max_reads or ask for fewer."
    )
