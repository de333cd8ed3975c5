"""BCM statistics as a tree reduction, and training as a sequence of such passes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ensketch.analyses.bcm.network import Network, Statistics
from ensketch.analyses.bcm.options import Optimizer
from ensketch.analyses.bcm.training import Training
from ensketch.array_types import Array
from ensketch.engine.progress import counter, show_progress
from ensketch.engine.rows import Rows, add_up, in_turn
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import InputError

_TRIES = 8


@dataclass(frozen=True)
class Schedule:
    optimizer: Optimizer
    tolerance: float
    max_passes: int
    rate: float
    batch_size: int


def statistics(network: Network, x: Rows | ChunkedArray, weights: Array) -> Statistics:
    return network.statistics(add_up("bcm-moments", partial(network.sums, weights), x))


def random_start(
    network: Network, x: Rows, count: int, n_axes: int, rng: np.random.Generator
) -> Array:
    """Weights that drive each neuron along the most skewed of a few random directions.

    Zero weights are a flat saddle, and a neuron that starts with no positive skew sinks to it.
    The first `n_axes` inputs are principal axes, which the last neuron tries too: with few samples,
    random starts end in the skew of noise, and miss even a plainly lopsided EOF.
    """
    width, drawn = x.shape[1], count * _TRIES
    tried = np.hstack([rng.standard_normal((width, drawn)), np.eye(width, n_axes)])
    alone = statistics(Network(0.0, "linear"), x, tried)
    if not alone.theta.all():
        raise InputError("Every value is zero, so there is nothing to learn.")
    skewness = alone.third_moment / alone.theta**1.5
    tried *= np.where(skewness < 0, -1, 1) / np.sqrt(alone.theta)
    shares = np.split(np.arange(drawn + n_axes), range(_TRIES, drawn, _TRIES))
    best = [own[np.abs(skewness[own]).argmax()] for own in shares]
    return np.linalg.solve(network.inhibited(np.eye(count)), tried[:, best].T).T


def train(
    network: Network, x: Rows, start: Array, plan: Schedule, rng: np.random.Generator
) -> Training:
    scale = float(np.sqrt(add_up("bcm-scale", _squares, x) / x.size)) or 1.0
    with counter("bcm-training", "passes") as advance, show_progress(False):

        def measure(weights: Array) -> Statistics:
            advance(1)
            return statistics(network, x, weights)

        training = Training(measure, start, scale, plan.tolerance, plan.max_passes)
        if plan.optimizer == "lbfgs":
            training.lbfgs()
            training.descend(plan.rate)  # its line search stalls once the risk is flat to round-off
        elif plan.optimizer == "gradient":
            training.descend(plan.rate)
        else:
            training.stochastic(partial(_epoch, network, x, plan.batch_size, rng), plan.rate)
    return training


def _squares(block: Array) -> float:
    return float(np.einsum("ij,ij->", block, block, dtype="f8"))


def _epoch(
    network: Network,
    x: Rows,
    batch_size: int,
    rng: np.random.Generator,
    state: tuple[Array, Array],
    rate: float,
) -> Array:
    return in_turn("bcm-rule", partial(network.learn, rate, batch_size), state, x, rng)[0]
