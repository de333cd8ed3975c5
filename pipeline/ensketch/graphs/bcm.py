"""BCM statistics as a tree reduction, and training as a sequence of such passes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ensketch.graphs.principal import Matrix
from ensketch.graphs.progress import show_progress
from ensketch.graphs.rows import add_up, in_turn
from ensketch.kernels.bcm import Network, Statistics
from ensketch.kernels.bcm_training import Optimizer, Training
from ensketch.kernels.eigen import Array
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import InputError


@dataclass(frozen=True)
class Schedule:
    optimizer: Optimizer
    tolerance: float
    max_passes: int
    rate: float
    batch_size: int


def statistics(network: Network, x: Matrix | ChunkedArray, weights: Array) -> Statistics:
    return network.statistics(add_up("bcm-statistics", partial(network.sums, weights), x))


def train(
    network: Network,
    x: Matrix,
    start: Array,
    rescale: bool,
    plan: Schedule,
    rng: np.random.Generator,
) -> Training:
    """With `rescale`, each starting neuron is first given Θ = 1 and a positive third moment."""
    scale = float(np.sqrt(add_up("bcm-scale", _squares, x)[0] / x.size))
    if not scale:
        raise InputError("Every value is zero, so there is nothing to learn.")
    if rescale:
        alone = statistics(Network(0.0, "linear"), x, start)
        start = start * np.where(alone.third_moment < 0, -1, 1) / np.sqrt(alone.theta)
    with show_progress(False):
        measure = partial(statistics, network, x)
        training = Training(measure, start, scale, plan.tolerance, plan.max_passes)
        if plan.optimizer == "lbfgs":
            training.lbfgs()
        elif plan.optimizer == "gradient":
            training.descend(plan.rate)
        else:
            training.stochastic(partial(_epoch, network, x, plan.batch_size, rng), plan.rate)
    return training


def _squares(block: Array) -> Array:
    return np.array([np.einsum("ij,ij->", block, block, dtype="f8")])


def _epoch(
    network: Network,
    x: Matrix,
    batch_size: int,
    rng: np.random.Generator,
    state: tuple[Array, Array],
    rate: float,
) -> Array:
    weights: Array = in_turn("bcm-rule", partial(network.learn, rate, batch_size), state, x, rng)[0]
    return weights
