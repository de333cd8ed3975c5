"""Tests of a projection's shape: chosen on training rows, decided on held-out blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from ensketch.array_types import Array
from ensketch.kernels.holdout import FEWEST_BLOCKS, blocks

_BIN, _REACH = 0.05, 10.0  # in standard deviations
_WIDTHS = (2, 4, 8, 12, 16, 24, 32)  # of a window, in bins
_NODES = np.linspace(-8, 8, 321)  # evenly spaced, since a response may have a kink
_MASSES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@dataclass(frozen=True)
class Valley:
    """Three windows of one width. With a single mode, the middle one is never the emptiest."""

    centres: Array
    width: float
    score: float  # how far the emptier flank exceeds the valley, in Poisson standard errors

    @property
    def floor(self) -> float:
        return float(self.centres[1])

    def windows(self, values: Array) -> Array:
        """window × value: whether the value lies in it."""
        return np.asarray(np.abs(values - self.centres[:, None]) < self.width / 2)

    def right_is_emptier(self, values: Array, season: Array, seasons: int) -> Array:
        """For each season, whether fewer of its values lie in the right flank than in the left."""
        left, _, right = self.windows(values)
        return np.asarray(np.bincount(season, 1.0 * right - left, seasons) < 0)


def deepest_valleys(values: Array, fewest: int) -> list[Valley]:
    """The best windows for each row of standardised `values`, with `fewest` on either side."""
    bins = round(2 * _REACH / _BIN)
    below = np.zeros((len(values), bins + 1), "f4")
    for row, counted in zip(values, below, strict=True):
        cells = ((row + _REACH) / _BIN).clip(0, bins - 1).astype(np.intp)
        counted[1:] = np.bincount(cells, minlength=bins).cumsum()
    scores = np.full((len(values), len(_WIDTHS), bins), -np.inf, "f4")  # by the valley's first bin
    for number, width in enumerate(_WIDTHS):
        counts = below[:, width:] - below[:, :-width]
        left = np.maximum.accumulate(counts, axis=1)[:, : -2 * width]
        right = np.maximum.accumulate(counts[:, ::-1], axis=1)[:, ::-1][:, 2 * width :]
        flank, middle = np.minimum(left, right), counts[:, width:-width]
        before = below[:, width + width // 2 :][:, : middle.shape[1]]
        scores[:, number, width : width + middle.shape[1]] = np.where(
            np.minimum(before, values.shape[1] - before) >= fewest,
            (flank - middle) / np.sqrt(flank + middle + 1),
            -np.inf,
        )
    return [_windows(*row) for row in zip(below, scores, strict=True)]


def _windows(below: Array, scores: Array) -> Valley:
    number = scores.max(axis=1).argmax()
    width, score = _WIDTHS[number], scores[number].max()
    ties = np.flatnonzero(scores[number] == score)
    at = ties[len(ties) // 2]
    counts = below[width:] - below[:-width]
    starts = counts[: at - width + 1].argmax(), at, at + width + counts[at + width :].argmax()
    return Valley((np.array(starts) + width / 2) * _BIN - _REACH, width * _BIN, float(score))


def valley_p(values: Array, valley: Valley, unit: Array, right: Array) -> tuple[float, float]:
    """p for "a flank is no fuller than the valley", over the whole year and within the seasons.

    `right` marks the values whose season has the right flank as its emptier one. A season with a
    single mode has no more there than in the valley, however the seasons differ from each other.
    Both are NaN with too few independent blocks.
    """
    block = blocks(values, unit)
    count = block.max(initial=0) + 1
    if count < FEWEST_BLOCKS:
        return np.nan, np.nan
    low, middle, high = valley.windows(values)
    flanks = np.array(
        [np.bincount(block, each) for each in (low, high, np.where(right, high, low))]
    )
    floor = np.bincount(block, middle)
    excess = flanks - floor
    # A few blocks can agree by luck, so never trust them more than independent samples.
    variance = np.maximum(count * excess.var(axis=1, ddof=1), (flanks + floor).sum(axis=1))
    p = stdtr(count - 1, -excess.sum(axis=1) / np.sqrt(np.maximum(variance, 1)))
    return float(p[:2].max()), float(p[2])


@dataclass(frozen=True)
class Index:
    """A projection index: a function of the second and third moments of a neuron's response."""

    respond: Callable[[Array], Array]
    of_moments: Callable[[Array, Array], Array]

    def beside_gaussian(self, values: Array) -> tuple[float, float]:
        """The index of `values`, and that of a Gaussian with their mean and variance."""
        found, expected = self._both(self._terms(values).sum(axis=1, keepdims=True))
        return float(found[0]), float(expected[0])

    def p(self, values: Array, unit: Array, sign: int = 1) -> float:
        """p for "no higher than a Gaussian's", by a jackknife over blocks; NaN with too few."""
        block = blocks(values, unit)
        count = block.max(initial=0) + 1
        if count < FEWEST_BLOCKS:
            return np.nan
        sums = np.array([np.bincount(block, term) for term in self._terms(values)])
        total = sums.sum(axis=1, keepdims=True)
        excess = np.subtract(*self._both(np.hstack([total, total - sums])))
        error = excess[1:].std() * np.sqrt(count - 1)
        return float(stdtr(count - 1, -sign * excess[0] / max(error, 1e-12)))

    def _terms(self, values: Array) -> Array:
        c = self.respond(values)
        return np.array([np.ones_like(values), values, values * values, c * c, c * c * c], "f8")

    def _both(self, sums: Array) -> tuple[Array, Array]:
        _, mean, square, second, third = sums / sums[0]
        c = self.respond(mean + np.sqrt(np.maximum(square - mean**2, 0)) * _NODES[:, None])
        return self.of_moments(second, third), self.of_moments(_MASSES @ c**2, _MASSES @ c**3)


def adjusted(p_values: Array) -> Array:
    """Weighted Bonferroni for tests listed from the most promising, as ranked before testing."""
    rank = np.arange(1, len(p_values) + 1)
    weights = 1 / (rank * (rank + 1))
    return np.asarray(np.minimum(1, p_values * weights.sum() / weights))
