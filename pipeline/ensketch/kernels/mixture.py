"""A Gaussian mixture with one shared covariance."""

from dataclasses import astuple, dataclass
from itertools import combinations

import numpy as np

from ensketch.kernels.eigen import Array, inner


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


def _sums(z: Array, membership: Array) -> Array:
    """Per regime, the weighted sum of the rows and then the sum of the weights."""
    return np.column_stack([membership @ z, membership.sum(axis=1, dtype="f8")])


def _from_sums(totals: Array, scatter: Array) -> Mixture:
    """`scatter` is zᵀz, which no step of EM changes."""
    counts = totals[:, -1] + 1e-9
    means = totals[:, :-1] / counts[:, None]
    within = (scatter - (means.T * counts) @ means) / counts.sum()
    weights = np.linalg.solve(within + 1e-4 * np.eye(len(within)), means.T).T
    shares = counts / counts.sum()
    return Mixture(means, shares, weights, np.log(shares) - (weights * means).sum(axis=1) / 2)


def _refined(z: Array, totals: Array, scatter: Array) -> Mixture:
    """EM, until no mean moves by a thousandth of a standard deviation."""
    mixture = _from_sums(totals, scatter)
    for _ in range(100):
        previous, mixture = mixture, _from_sums(_sums(z, mixture.probabilities(z)), scatter)
        if np.abs(mixture.means - previous.means).max() < 1e-3:
            break
    return mixture


def fit(z: Array, labels: Array, fewest: int) -> Mixture:
    """Refine a partition, and merge regimes that have no gap between them, down to `fewest`."""
    scatter = inner(z, z)
    totals = _sums(z, (labels == np.unique(labels)[:, None]).astype(z.dtype))
    while True:
        mixture = _refined(z, totals, scatter)
        if len(totals) <= fewest:
            return mixture
        membership = mixture.probabilities(z)
        nearest = membership.argmax(axis=0)
        pairs = list(combinations(range(len(totals)), 2))
        gaps = [_gap(z, nearest, mixture, *pair) for pair in pairs]
        if min(gaps) > 0:
            return mixture
        kept, merged = pairs[int(np.argmin(gaps))]
        totals = _sums(z, membership)
        totals[kept] += totals[merged]
        totals = np.delete(totals, merged, axis=0)


def _gap(z: Array, nearest: Array, mixture: Mixture, one: int, other: int) -> float:
    """Positive if the two regimes' samples thin out somewhere between their centres."""
    direction = mixture.weights[other] - mixture.weights[one]
    start, end = mixture.means[[one, other]] @ direction
    along = z[(nearest == one) | (nearest == other)] @ direction - start
    fifths = np.histogram(along / max(end - start, 1e-12), 5, (-0.125, 1.125))[0]
    flank, middle = min(fifths[0], fifths[-1]), fifths[1:-1].min()
    return float((flank - middle) / np.sqrt(flank + middle + 1) - 2)
