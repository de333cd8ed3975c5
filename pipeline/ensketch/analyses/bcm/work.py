"""BCM neurons as projection pursuit: train them, score them on held-out samples, and map them."""

from functools import partial

import numpy as np
import xarray as xr

from ensketch.aliases import Memory
from ensketch.analyses.bcm.network import Network, Neurons
from ensketch.analyses.bcm.options import LEVEL, BcmOptions
from ensketch.analyses.bcm.passes import Schedule, random_start, train
from ensketch.analyses.bcm.statistics import checked_weights, moments
from ensketch.analyses.bcm.training import Training
from ensketch.array_types import Array
from ensketch.engine.memory import Need
from ensketch.engine.rows import Rows, derived, rows_need, selected, stacked, thinned
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps, with_samples
from ensketch.framework.new_samples import new_rows
from ensketch.framework.runner import analysing
from ensketch.framework.saving import require_result
from ensketch.framework.wording import counted
from ensketch.kernels.holdout import SPLIT_BYTES, Holdout, hold_out
from ensketch.kernels.shape_tests import Index
from ensketch.linalg.principal import principal_need
from ensketch.linalg.whitening import SAMPLE_ROWS, Whitening, held_for_sampling, whitening_along

_ROWS_PER_AXIS = 20
_SCORED_ROWS = 200_000
_ALIKE = 0.8  # a correlation between responses


def need(shape: Shape, options: BcmOptions) -> Need:
    neurons, axes = options.n_neurons, None if options.raw else options.n_axes
    n, k = shape.n, shape.k
    axes = axes and min(axes, k, max(2, n // _ROWS_PER_AXIS))
    inputs = axes or k
    training = rows_need(n, k, shape.itemsize) + Need(8 * 40 * inputs * neurons)
    if axes:
        training |= principal_need(min(n, SAMPLE_ROWS), k, shape.itemsize, axes)
    scoring = rows_need(n, k, shape.itemsize) + Need(8 * n * (5 * neurons + 8))
    mapping = shape.maps_need(neurons) + Need(24 * n * neurons)
    need = training | scoring | mapping | shape.result_need(neurons + 2, neurons + 1, neurons)
    return need + Need(SPLIT_BYTES * n + 8 * k * (axes or 0))


def compute(job: Job, options: BcmOptions) -> xr.Dataset:
    sketch, count, raw, bias = job.sketch, options.n_neurons, options.raw, options.bias
    network = Network(options.eta, options.sigma or ("linear" if raw else "tanh"))
    rng, matrix = np.random.default_rng(options.seed), held_for_sampling(sketch.matrix)
    split = Holdout(np.zeros(sketch.n_samples, bool), sketch.series, "nothing")
    if not raw if options.holdout is None else options.holdout:
        split = hold_out(sketch.series, options.independent, rng)
    whitening = None if raw else _whitening(job, matrix, ~split.held_out, options.n_axes, rng)
    inputs = _training_inputs(matrix, ~split.held_out, whitening, bias)

    initial = options.initial
    if initial is None:
        n_axes = whitening.matrix.shape[1] if whitening else 0
        initial = random_start(network, inputs, count, n_axes, rng)
    start = checked_weights(initial, inputs.shape[1], count)
    training = train(network, inputs, start, _schedule(network, options), rng)
    del inputs

    neurons = _on_components(network, training.weights, whitening, bias)
    drive = stacked("bcm-responses", neurons.drive, matrix)
    if not raw and len(kept := _distinct(network.respond(drive), training.best.risk)) < count:
        # The others' inhibition goes into the weights, so that the responses stay as they are.
        training.keep(kept, network.inhibited(training.weights))
        network, drive = Network(0.0, network.sigma), drive[:, kept]
        neurons = _on_components(network, training.weights, whitening, bias)
    scores = _scores(network, drive, split, rng)
    response = network.respond(drive)
    del drive
    variables = moments(*_moments(response)) | scores
    variables |= _variables(neurons, training, response, split)
    if whitening:
        leading = stacked("scores", Whitening(neurons.centre, whitening.matrix[:, :2]), matrix)
        variables["scores"] = ("sample", "pc"), leading, "leading principal components"
    del matrix  # before the read, for which other analyses may keep this one waiting
    result = labelled(variables, neuron=np.arange(response.shape[1]))
    if job.source:
        spread = response.std(axis=0)
        standard = (response - response.mean(axis=0)) / np.where(spread > 0, spread, 1)
        maps = job.maps(standard / len(response), "patterns", "neuron")
        result = with_maps(result, maps, "neuron")
    result.attrs = {
        "summary": _summary(result, training, count),
        "eta": network.eta,
        "sigma": network.sigma,
        "optimizer": options.optimizer,
        "held_out": split.description,
        "seed": options.seed,
    }
    return result


def apply_bcm(
    result: xr.Dataset,
    new: object,
    *,
    sketch: object = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.DataArray:
    """Give trained neurons' responses to new samples.

    Parameters
    ----------
    result
        What `bcm` returned.
    new
        Rows like the sketch's own, as from `sketch.transform`; or raw data, with `sketch`.
    sketch
        Whatever `bcm` was given. It projects raw data in `new`.
    workers
        How many tasks run at once.
    memory
        The budget for the whole process, such as "4GB".

    Returns
    -------
    xarray.DataArray
        The responses after inhibition, sample × neuron.

    Examples
    --------
    >>> states = es.lorenz63(220)
    >>> es.apply_bcm(es.bcm(states[:200], n_neurons=1), states[200:]).shape
    (20, 1)
    """
    require_result(result, "bcm", "input_weights")
    with analysing(workers, memory):
        rows, coords = new_rows(result, new, sketch)
        response = stacked("bcm-responses", trained_neurons(result).respond, rows)
    found = xr.DataArray(response, {"neuron": result["neuron"]}, ("sample", "neuron"), "response")
    return with_samples(found, coords)


def trained_neurons(result: xr.Dataset) -> Neurons:
    network = Network(result.attrs["eta"], result.attrs["sigma"])
    return Neurons(network, *(result[name].values for name in ("centre", "weights", "bias")))


def _schedule(network: Network, options: BcmOptions) -> Schedule:
    stochastic = options.optimizer == "stochastic"
    tolerance = options.tolerance or (0.01 if stochastic or network.sigma == "relu" else 1e-6)
    rate = options.rate or (0.02 if stochastic else 0.2)
    return Schedule(options.optimizer, tolerance, options.max_passes, rate, options.batch_size)


def _whitening(
    job: Job, matrix: Rows, rows: Array, n_axes: int, rng: np.random.Generator
) -> Whitening:
    n_axes = min(n_axes, max(2, int(rows.sum()) // _ROWS_PER_AXIS))
    fitted = thinned(rows, SAMPLE_ROWS, rng)
    drawn = np.ones(len(rows), bool) if isinstance(matrix, np.ndarray) else fitted  # no copy
    axes_of = job.axes.of_sample(matrix, drawn, n_axes)[1]
    return whitening_along(axes_of(fitted[drawn]), matrix.dtype)


def _training_inputs(matrix: Rows, rows: Array, whitening: Whitening | None, bias: bool) -> Rows:
    if not (whitening or bias):
        return selected(matrix, rows)
    as_inputs = partial(derived, "bcm-inputs", partial(_inputs, whitening, bias))
    if isinstance(matrix, np.ndarray):  # to select first would copy most of it
        return selected(as_inputs(matrix), rows)
    return as_inputs(selected(matrix, rows))


def _inputs(whitening: Whitening | None, bias: bool, rows: Array) -> Array:
    z = whitening(rows) if whitening else rows
    return np.column_stack([z, np.ones(len(z), z.dtype)]) if bias else z


def _on_components(
    network: Network, trained: Array, whitening: Whitening | None, bias: bool
) -> Neurons:
    weights, biases = (trained[:-1], trained[-1]) if bias else (trained, np.zeros(trained.shape[1]))
    if whitening is None:
        return Neurons(network, np.zeros(len(weights)), weights, biases)
    return Neurons(network, whitening.centre, whitening.matrix @ weights, biases)


def _variables(neurons: Neurons, training: Training, response: Array, split: Holdout) -> Variables:
    return {
        "response": (("sample", "neuron"), response, "response after inhibition"),
        "repeats": ("neuron", _repeats(response), "an earlier neuron with this response, or -1"),
        "held_out": ("sample", split.held_out, "kept from training"),
        "history": (("step", "neuron"), np.array(training.history), "training risk by pass"),
        "converged": ((), training.converged, "the gradient fell below the tolerance"),
        "centre": ("component", neurons.centre, "subtracted from a sample first"),
        "weights": (
            ("component", "neuron"),
            neurons.weights,
            "weights, with the whitening folded in",
        ),
        "bias": ("neuron", neurons.biases, "constant input"),
        "input_weights": (("input", "neuron"), training.weights, "weights as trained"),
    }


def _moments(response: Array) -> tuple[Array, Array]:
    second = np.einsum("ij,ij->j", response, response)
    return second / len(response), np.einsum("ij,ij,ij->j", *[response] * 3) / len(response)


def _distinct(response: Array, risk: Array) -> Array:
    """The neurons whose responses are unlike those of all that are kept with a lower risk."""
    covariance = np.atleast_2d(np.cov(response, rowvar=False))
    spread, kept = np.sqrt(covariance.diagonal()), list[int]()
    for neuron in np.argsort(risk, kind="stable"):
        if (np.abs(covariance[neuron, kept]) < _ALIKE * spread[neuron] * spread[kept]).all():
            kept.append(neuron)
    return np.sort(kept)


def _repeats(response: Array) -> Array:
    """Inhibition moves the basins, not the optima, so neurons can still end up alike."""
    products = response.T @ response
    lengths = np.sqrt(products.diagonal())
    alike = np.tril(products > 0.99 * np.outer(lengths, lengths), -1)
    return np.where(alike.any(axis=1), alike.argmax(axis=1), -1)


def _skewness(second: Array, third: Array) -> Array:
    return np.asarray(third / np.where(second > 0, second, np.nan) ** 1.5)


def _scores(network: Network, drive: Array, split: Holdout, rng: np.random.Generator) -> Variables:
    index, count = Index(network.respond, _skewness), drive.shape[1]
    trained, expected = np.array([index.beside_gaussian(a[~split.held_out]) for a in drive.T]).T
    found, p = np.full((2, count), np.nan)
    if split.held_out.any():
        test = thinned(split.held_out, _SCORED_ROWS, rng)
        found, expected = np.array([index.beside_gaussian(a[test]) for a in drive.T]).T
        p = np.minimum(1, [count * index.p(a[test], split.unit[test]) for a in drive.T])
    return {
        "training_index": ("neuron", trained, "E[c³]/E[c²]^1.5 on the training samples"),
        "held_out_index": ("neuron", found, "E[c³]/E[c²]^1.5 on the held-out samples"),
        "gaussian_index": ("neuron", expected, "E[c³]/E[c²]^1.5 for Gaussian input"),
        "p_value": ("neuron", p, "held-out p-value against a Gaussian, adjusted for all neurons"),
    }


def _summary(result: xr.Dataset, training: Training, trained: int) -> str:
    p, passes = result["p_value"].values, counted(len(training.history), "pass", "passes")
    method = "BCM (Bienenstock–Cooper–Munro) neurons seek directions in which samples are lopsided"
    tested = np.count_nonzero(~np.isnan(p))
    if not result["held_out"].any():
        text = f"Not tested: what was found may be noise. {method}, and no samples were held out."
    elif not tested:
        text = (
            f"Too few samples to tell a lopsided direction from noise. {method}. Testing them "
            "takes more members or a longer record."
        )
    elif real := int((p < LEVEL).sum()):
        text = (
            f"The data is lopsided (skewed) in {counted(real, 'direction')} of {tested} "
            f"tested, which by itself does not mean regimes. {method}, and are tested against "
            f"Gaussian noise on held-out samples (least p = {np.nanmin(p):.2g}). A long tail, a "
            "trend or a seasonal cycle can be the cause, as can a group apart. Compare the maps "
            "with the EOFs, and see the regimes analysis for whether there are groups."
        )
    else:
        text = (
            f"No lopsided direction was found. {method}, and on held-out samples none does better "
            f"than in Gaussian noise (p = {np.nanmin(p):.2g}). Try a region or a single season."
        )
    if repeats := int((result["repeats"] >= 0).sum()):
        text += f" Of the {len(p)} neurons, {repeats} found the direction of another."
    if len(p) < trained:
        text += f" Left out as repeats: {trained - len(p)} of the {trained} trained."
    if training.converged:
        return f"{text} Training converged in {passes}."
    return (
        f"{text} Training did not converge in {passes} (its relative gradient is "
        f"{training.residual:.1g}, above {training.tolerance:g}); raise max_passes."
    )
