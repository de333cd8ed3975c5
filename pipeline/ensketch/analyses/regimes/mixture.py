"""A Gaussian mixture with one shared covariance."""

from dataclasses import astuple, dataclass
from itertools import combinations

import numpy as np
from scipy.special import logsumexp

from ensketch.array_types import Array
from ensketch.linalg.eigen import inner

_RIDGE = 1e-4


@dataclass(frozen=True)
class Mixture:
    means: Array  # regime × axis
    shares: Array
    weights: Array  # regime × axis: the log odds are weights·z + biases
    biases: Array

    def commonest_first(self) -> "Mixture":
        order = np.argsort(-self.shares, kind="stable")
        return Mixture(*(values[order] for values in astuple(self)))

    def probabilities(self, z: Array) -> Array:
        """regime × row."""
        odds = self.weights.astype(z.dtype) @ z.T + self.biases.astype(z.dtype)[:, None]
        odds = np.exp(np.maximum(odds - odds.max(axis=0), -60))  # denormals are slow
        return np.asarray(odds / odds.sum(axis=0))

    def labels(self, z: Array) -> Array:
        """Each row's likeliest regime."""
        return np.asarray(self.probabilities(z).argmax(axis=0))

    def log_likelihood(self, z: Array) -> float:
        """Per row and up to a constant, for the rows that the mixture was fitted to."""
        second = inner(z, z) / len(z)
        within = second - (self.means.T * self.shares) @ self.means + _RIDGE * np.eye(len(second))
        shared = np.trace(np.linalg.solve(within, second)) + np.linalg.slogdet(within)[1]
        return float(logsumexp(z @ self.weights.T + self.biases, axis=1).mean() - shared / 2)

    def gaps(self, z: Array) -> dict[tuple[int, int], float]:
        """For each pair of regimes: positive if their samples thin out between the centres."""
        nearest = self.labels(z)
        pairs = combinations(range(len(self.means)), 2)
        return {pair: _gap(z, nearest, self, *pair) for pair in pairs}


def _sums(z: Array, membership: Array) -> Array:
    """Per regime, the weighted sum of the rows and then the sum of the weights."""
    return np.column_stack([membership @ z, membership.sum(axis=1, dtype="f8")])


def _from_sums(totals: Array, scatter: Array) -> Mixture:
    """`scatter` is zᵀz, which no step of EM changes."""
    counts = totals[:, -1] + 1e-9
    means = totals[:, :-1] / counts[:, None]
    within = (scatter - (means.T * counts) @ means) / counts.sum()
    weights = np.linalg.solve(within + _RIDGE * np.eye(len(within)), means.T).T
    shares = counts / counts.sum()
    return Mixture(means, shares, weights, np.log(shares) - (weights * means).sum(axis=1) / 2)


def _refined(z: Array, totals: Array, scatter: Array, steps: int) -> Mixture:
    """EM, until no mean moves by a thousandth of a standard deviation."""
    mixture = _from_sums(totals, scatter)
    for _ in range(steps):
        previous, mixture = mixture, _from_sums(_sums(z, mixture.probabilities(z)), scatter)
        if np.abs(mixture.means - previous.means).max() < 1e-3:
            break
    return mixture


def fit(z: Array, labels: Array, fewest: int, steps: int = 100) -> Mixture:
    """Refine a partition, and merge regimes that have no gap between them, down to `fewest`."""
    scatter = inner(z, z)
    totals = _sums(z, (labels == np.unique(labels)[:, None]).astype(z.dtype))
    while True:
        mixture = _refined(z, totals, scatter, steps)
        if len(totals) <= fewest:
            return mixture
        gaps = mixture.gaps(z)
        if min(gaps.values()) > 0:
            return mixture
        kept, merged = min(gaps, key=gaps.__getitem__)
        totals = _sums(z, mixture.probabilities(z))
        totals[kept] += totals[merged]
        totals = np.delete(totals, merged, axis=0)


def _gap(z: Array, nearest: Array, mixture: Mixture, one: int, other: int) -> float:
    direction = mixture.weights[other] - mixture.weights[one]
    start, end = mixture.means[[one, other]] @ direction
    along = z[(nearest == one) | (nearest == other)] @ direction - start
    fifths = np.histogram(along / max(end - start, 1e-12), 5, (-0.125, 1.125))[0]
    flank, middle = min(fifths[0], fifths[-1]), fifths[1:-1].min()
    return float((flank - middle) / np.sqrt(flank + middle + 1) - 2)
