"""BCM neurons as projection pursuit: train them, score them on held-out samples, and map them."""

from functools import partial
from typing import Any, get_args

import numpy as np
import xarray as xr

from ensketch.analyses.admission import admitted
from ensketch.analyses.arguments import analysing, require_result, whole_number
from ensketch.analyses.bcm_statistics import (
    checked_network,
    checked_weights,
    moments,
)
from ensketch.analyses.labelling import Variables, labelled, with_maps
from ensketch.analyses.needs import bcm_need
from ensketch.analyses.new_samples import fitted_on, new_rows
from ensketch.analyses.saving import save_result
from ensketch.graphs.bcm import Schedule, random_start, train
from ensketch.graphs.budget import Memory
from ensketch.graphs.rows import Rows, derived, held, selected, stacked, thinned
from ensketch.graphs.whitening import SAMPLE_ROWS, fit_whitening
from ensketch.kernels.bcm import Network, Neurons, Sigma
from ensketch.kernels.bcm_training import Optimizer, Training
from ensketch.kernels.eigen import Array
from ensketch.kernels.holdout import Holdout, hold_out
from ensketch.kernels.shape_tests import Index
from ensketch.kernels.whitening import Whitening
from ensketch_storage.errors import InputError

_MOST_NEURONS = 1024
_ROWS_PER_AXIS = 20
_SCORED_ROWS = 200_000
_ALIKE = 0.8  # a correlation between responses


def bcm(
    data: Any,
    n_neurons: int = 3,
    *,
    eta: float = 0.0,
    sigma: Sigma | None = None,
    bias: bool = False,
    optimizer: Optimizer = "lbfgs",
    n_axes: int = 64,
    raw: bool = False,
    holdout: bool | None = None,
    independent: bool = False,
    initial: Any = None,
    tolerance: float | None = None,
    max_passes: int = 1000,
    rate: float | None = None,
    batch_size: int = 32,
    patterns: bool = True,
    source: Any = None,
    seed: int = 0,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """Train BCM neurons with lateral inhibition.

    Each neuron's index E[c̃³]/E[c̃²]^1.5 is given for the training samples, for held-out ones and
    for a Gaussian. Only the gap between the last two is evidence: noise fits the first too.

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes.
    n_neurons
        Train this many. Of those that end up alike only the best is returned, unless `raw`.
    eta
        The strength of the inhibition between neurons.
    sigma
        The response: "tanh" for 5·tanh(a/5) (the default), "linear" or "relu".
    bias
        Give each neuron a constant input too.
    optimizer
        "lbfgs", "gradient" (batch descent), or "stochastic" (the rule with a sliding threshold).
    n_axes
        Whiten to this many leading principal axes, or to one per 20 training samples if fewer.
    raw
        The textbook neuron: input as it is, and by default linear and with nothing held out.
    holdout
        Keep 30% of the members, or of each run, from training.
    independent
        The samples are independent draws, and their order means nothing.
    initial
        Starting weights, input × neuron: the axes or raw components, and then the bias.
    tolerance
        Stop when no neuron's gradient exceeds this times its Θ. Default: 1e-6, or 0.01 where the
        stochastic rule or the kink of "relu" leaves noise in the gradient.
    rate, batch_size
        The first step size, for inputs of unit size, and the samples in one stochastic step.
    patterns
        Regress the source on each response, which takes one pass over it.
    source
        The sketch's source, if it has moved.
    """
    count, seed = whole_number("n_neurons", n_neurons, 1), whole_number("seed", seed, 0)
    n_axes = whole_number("n_axes", n_axes, 1)
    if count > _MOST_NEURONS:
        raise InputError(f"n_neurons may be at most {_MOST_NEURONS}, not {count}.")
    network = checked_network(eta, sigma or ("linear" if raw else "tanh"), count)
    plan = _schedule(network, optimizer, tolerance, max_passes, rate, batch_size)
    need = partial(bcm_need, neurons=count, axes=None if raw else n_axes)
    with analysing(workers, memory):
        sketch, ensemble = admitted(data, f"Training {count} neurons", need, source, patterns)
        rng, matrix = np.random.default_rng(seed), held(sketch.matrix)
        split = Holdout(np.zeros(sketch.n_samples, bool), sketch.series, "nothing")
        if not raw if holdout is None else holdout:
            split = hold_out(sketch.series, independent, rng)
        whitening = None if raw else _whitening(matrix, ~split.held, n_axes, rng)
        inputs = selected(matrix, ~split.held)
        if whitening or bias:
            inputs = derived("bcm-inputs", partial(_inputs, whitening, bias), inputs)

        if initial is None:
            initial = random_start(network, inputs, count, rng)
        start = checked_weights(initial, inputs.shape[1], count)
        training = train(network, inputs, start, plan, rng)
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
        result = labelled(variables, sketch.coords | {"neuron": np.arange(response.shape[1])})
        if ensemble is not None:
            spread = response.std(axis=0)
            standard = (response - response.mean(axis=0)) / np.where(spread > 0, spread, 1)
            result = with_maps(
                result, sketch.maps(standard / len(response), "patterns", "neuron", ensemble)
            )
        gone = " There are no maps, as the source is gone." if patterns and ensemble is None else ""
        result.attrs = {
            "summary": _summary(result, training, count) + gone,
            "eta": network.eta,
            "sigma": network.sigma,
            "optimizer": optimizer,
            "held_out": split.description,
            "seed": seed,
            **fitted_on(sketch),
        }
        save_result(sketch, "bcm", result, patterns and ensemble is None)
    return result


def apply_bcm(
    result: xr.Dataset,
    new: Any,
    *,
    sketch: Any = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.DataArray:
    """The neurons' responses to new samples.

    `new` holds rows like the sketch's own, as from `sketch.transform`. Or give raw data, and as
    `sketch` whatever `bcm` was given.
    """
    require_result(result, "bcm", "input_weights")
    with analysing(workers, memory):
        rows, coords = new_rows(result, new, sketch)
        response = stacked("bcm-responses", trained_neurons(result).respond, rows)
    return xr.DataArray(
        response, {**coords, "neuron": result["neuron"]}, ("sample", "neuron"), "response"
    )


def trained_neurons(result: xr.Dataset) -> Neurons:
    network = Network(result.attrs["eta"], result.attrs["sigma"])
    return Neurons(network, *(result[name].values for name in ("centre", "weights", "bias")))


def _schedule(
    network: Network,
    optimizer: Optimizer,
    tolerance: float | None,
    max_passes: int,
    rate: float | None,
    batch_size: int,
) -> Schedule:
    if optimizer not in get_args(Optimizer):
        raise InputError(f"optimizer must be one of {get_args(Optimizer)}, not {optimizer!r}.")
    stochastic = optimizer == "stochastic"
    if tolerance is None:
        tolerance = 0.01 if stochastic or network.sigma == "relu" else 1e-6
    if rate is None:
        rate = 0.02 if stochastic else 0.2
    for name, value in (("tolerance", tolerance), ("rate", rate)):
        if not (isinstance(value, int | float) and 0 < value < np.inf):
            raise InputError(f"{name} must be a positive number, not {value!r}.")
    passes = whole_number("max_passes", max_passes, 1)
    return Schedule(optimizer, tolerance, passes, rate, whole_number("batch_size", batch_size, 1))


def _whitening(matrix: Rows, rows: Array, n_axes: int, rng: np.random.Generator) -> Whitening:
    n_axes = min(n_axes, max(2, int(rows.sum()) // _ROWS_PER_AXIS))
    return fit_whitening(held(selected(matrix, thinned(rows, SAMPLE_ROWS, rng))), n_axes)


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
        "held_out": ("sample", split.held, "kept from training"),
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
    trained, expected = np.array([index.beside_gaussian(a[~split.held]) for a in drive.T]).T
    found, p = np.full((2, count), np.nan)
    if split.held.any():
        test = thinned(split.held, _SCORED_ROWS, rng)
        found, expected = np.array([index.beside_gaussian(a[test]) for a in drive.T]).T
        p = np.minimum(1, [count * index.p(a[test], split.unit[test]) for a in drive.T])
    return {
        "training_index": ("neuron", trained, "E[c³]/E[c²]^1.5 on the training samples"),
        "held_out_index": ("neuron", found, "E[c³]/E[c²]^1.5 on the held-out samples"),
        "gaussian_index": ("neuron", expected, "E[c³]/E[c²]^1.5 for Gaussian input"),
        "p_value": ("neuron", p, "held-out p-value against a Gaussian, adjusted for all neurons"),
    }


def _summary(result: xr.Dataset, training: Training, trained: int) -> str:
    p, passes = result["p_value"].values, len(training.history)
    if not result["held_out"].any():
        evidence = "Nothing was held out, so what the neurons found may be noise."
    elif np.isnan(p).all():
        evidence = "Too few independent samples are held out to tell the neurons' finds from noise."
    elif real := int((p < 0.05).sum()):
        evidence = f"{real} of {len(p)} neurons beat a Gaussian on held-out samples (p < 0.05)."
    else:
        evidence = "No neuron beats a Gaussian on held-out samples: what they fitted may be noise."
    if repeats := int((result["repeats"] >= 0).sum()):
        evidence += f" Only {len(p) - repeats} of the {len(p)} responses differ."
    if len(p) < trained:
        evidence += f" Left out as repeats: {trained - len(p)} of the {trained} trained."
    if training.converged:
        return f"{evidence} Training converged in {passes} passes."
    return (
        f"{evidence} Training did not converge in {passes} passes: the gradient is "
        f"{training.residual:.1g} of Θ, above {training.tolerance:g}."
    )
