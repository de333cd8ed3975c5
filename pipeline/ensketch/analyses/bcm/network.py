"""The BCM network of Intrator and Cooper (1992). Columns of a weight matrix are neurons.

a_k = c_k − η Σ_{j≠k} c_j with c = x·m,   c̃ = σ(a),   Θ = E[c̃²],   R = Θ²/4 − E[c̃³]/3
"""

from dataclasses import dataclass

import numpy as np

from ensketch.analyses.bcm.options import Sigma
from ensketch.array_types import Array

_CEILING = 5.0  # of the saturating response
_TILE_VALUES = 100_000


def risk(theta: Array, third_moment: Array) -> Array:
    return np.asarray(theta**2 / 4 - third_moment / 3)


@dataclass(frozen=True)
class Statistics:
    theta: Array
    third_moment: Array
    gradient: Array  # of the summed risk

    @property
    def risk(self) -> Array:
        return risk(self.theta, self.third_moment)


@dataclass(frozen=True)
class Network:
    eta: float
    sigma: Sigma

    def inhibited(self, columns: Array) -> Array:
        """columns·L with L = (1+η)I − η11ᵀ, at a cost linear in the number of neurons."""
        return np.asarray((1 + self.eta) * columns - self.eta * columns.sum(axis=-1, keepdims=True))

    def respond(self, a: Array) -> Array:
        if self.sigma == "tanh":
            return np.asarray(_CEILING * np.tanh(a / _CEILING))
        return np.asarray(np.maximum(a, 0)) if self.sigma == "relu" else a

    def times_slope(self, c: Array) -> Array:
        """c̃·σ′(a), found from c̃ = σ(a)."""
        return c * (1 - (c / _CEILING) ** 2) if self.sigma == "tanh" else c

    def sums(self, weights: Array, x: Array) -> Array:
        """Sums over the rows of x, from which `statistics` follow. They add over blocks.

        Θ is not known until all rows are seen, so c̃²σ′x and c̃σ′x are summed apart.
        """
        width, count = weights.shape
        inhibited = np.ascontiguousarray(self.inhibited(weights).T)
        total = np.zeros((2 * count, width + 2))
        total[:, -1] = len(x)
        tile = max(64, _TILE_VALUES // (width + 2 * count))
        for start in range(0, len(x), tile):
            rows = x[start : start + tile].astype("f8", copy=False)
            c = self.respond(inhibited @ rows.T)
            terms = np.empty((2, *c.shape))
            terms[0] = c
            np.multiply(c, c, out=terms[1])
            total[:, -2] += np.vecdot(terms, c).ravel()
            if self.sigma == "tanh":
                terms[0] = self.times_slope(c)
                np.multiply(terms[0], c, out=terms[1])
            total[:, :-2] += terms.reshape(2 * count, -1) @ rows
        return total

    def statistics(self, sums: Array) -> Statistics:
        first, second = np.split(sums[:, :-1].T / sums[0, -1], 2, axis=1)
        theta = first[-1]
        return Statistics(theta, second[-1], self.inhibited(theta * first[:-1] - second[:-1]))

    def learn(
        self, rate: float, batch: int, state: tuple[Array, Array], seed: int, x: Array
    ) -> tuple[Array, Array]:
        """The stochastic rule over shuffled rows. `state` is the weights and the sliding Θ."""
        weights, theta = state
        order = np.random.default_rng(seed).permutation(len(x))
        # Θ must follow the responses faster than the weights change, or the two oscillate.
        sliding = min(0.5, batch / 100)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller retries at a lower rate
            for start in range(0, len(x), batch):
                rows = x[order[start : start + batch]]
                c = self.respond(self.inhibited(rows @ weights))
                phi = self.times_slope(c) * (c - theta)
                weights = weights + rate / batch * rows.T @ self.inhibited(phi)
                theta = theta + sliding * len(rows) / batch * ((c * c).mean(axis=0) - theta)
        return weights, theta


@dataclass(frozen=True)
class Neurons:
    """A trained network, for rows of a sketch."""

    network: Network
    centre: Array
    weights: Array
    biases: Array

    def drive(self, rows: Array) -> Array:
        return self.network.inhibited((rows - self.centre) @ self.weights + self.biases)

    def respond(self, rows: Array) -> Array:
        return self.network.respond(self.drive(rows))
