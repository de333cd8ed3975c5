"""A Monte Carlo test for peaks in a spectrum.

A peak is a band with more power than the frequencies below it and than those above it. A spectrum
that only falls or only rises has none, whatever its shape. Two searches share the level: one for
any peak in the power of all channels, and one for a broad, low peak along the leading pattern.
"""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy.special import log_ndtr, ndtri

from ensketch.analyses.mssa.bands import Bands
from ensketch.analyses.mssa.periodogram import Periodogram, periodograms
from ensketch.array_types import Array

_LEAST_HEIGHT = 1  # above both flanks, in standard deviations
_MOST_GAIN = 1.5  # in height, from allowing for the background's slope
_SLACK = 0.1  # a rise that anomalies and filters can leave, and that many cells would make certain
_SHARP = 20  # the fall in deviance that shows a shoulder
_BROAD = 2  # least ratio of a broad band's highest frequency to its lowest
_ANY_PEAK = 0.1  # the weight of that search, which has far more bands
_FACTORS = np.exp(np.sinh(np.arange(-800, 801) / 200))  # closest about 1

Factor = Array | float
Chosen = Array | slice


@dataclass(frozen=True)
class MonteCarlo:
    surrogates: int
    level: float
    seed: int

    def rank(self, drawn: int) -> int:
        """Among so many surrogates, the place from the top of the one that a peak must beat."""
        return int(self.level * (drawn + 1) + 1e-9)


def _damped(fall: Array) -> Array:
    """Sums of these hold white noise, AR(1), two AR(1) filters in a row, and power laws."""
    return np.asarray((1 + fall) ** -2.0)


def _shoulder(fall: Array) -> Array:
    """Flat, and then a cliff, as behind a low-pass filter."""
    return np.asarray(np.exp(-(fall**2)))


class _Search:
    """Scores the bands of one periodogram by their heights above their flanks."""

    def __init__(self, seen: Periodogram, bands: Bands) -> None:
        self.seen, self.bands = seen, bands
        soft, sharp = seen.fit(bands.usable, _damped), seen.fit(bands.usable, _shoulder)
        self.sharp = soft.deviance - sharp.deviance > _SHARP
        self.background = sharp if self.sharp else soft
        self.scatter = np.sqrt(bands.total(seen.scatter**2) / bands.counts[1])
        self.shape = bands.counts[1] / bands.total(1 / seen.shape)
        # A height is at most what it would be for Gaussian noise and exactly known flanks.
        self._least_ratio = 1 + _LEAST_HEIGHT * self.scatter / np.sqrt(bands.counts[1])
        self.discount = 1 / (1 + _SLACK * (1 - self.scatter))
        # The level goes mostly to the bands where the leading modes of noise would lie.
        squares = self.background.power**2
        self.weights = bands.total(squares) / squares[bands.edges[1].min() :].sum()

    def draw(self, rng: np.random.Generator) -> Array:
        """The power of noise that has the background for its spectrum."""
        shape = self.seen.shape
        noise = 1 + self.seen.scatter * (rng.standard_gamma(shape) - shape) / np.sqrt(shape)
        return np.asarray(noise * self.background.power)

    def heights(self, power: Array, factor: Factor, at: Chosen) -> Array:
        bands = self.bands[at]
        return bands.heights(factor * bands.ratios(power), self.scatter[at], self.shape[at])

    def scores(self, power: Array, factor: Factor = 1, at: Chosen = slice(None)) -> Array:
        """Each band's score, were it alone to have `factor` times its power; −∞ for no peak."""
        ratios = factor * self.bands[at].ratios(power)
        scores = np.full(ratios.shape[1], -np.inf)
        bands = np.broadcast_to(np.arange(len(self.scatter))[at], scores.shape)
        some = np.flatnonzero(ratios.min(axis=0) > self._least_ratio[at])
        own = bands[some]
        heights = self.bands[own].heights(ratios[:, some], self.scatter[own], self.shape[own])
        high = some[heights > _LEAST_HEIGHT]
        factors, heights = np.broadcast_to(factor, scores.shape), heights[heights > _LEAST_HEIGHT]
        scores[high] = self._surprise(power, factors[high], bands[high], heights)
        return scores

    def _surprise(self, power: Array, factor: Factor, at: Chosen, heights: Array) -> Array:
        # A slope hides part of a peak below its lower flank, but a poor fit must not make one.
        levelled = self.heights(power / self.background.power, factor, at)
        heights = np.minimum(levelled, _MOST_GAIN * heights)
        weights = _ANY_PEAK * (self.weights[at] + self.bands.counts[1, at] / len(power))
        return np.asarray(np.log(weights) - log_ndtr(-heights))


class _BroadSearch(_Search):
    """Scores by the excess over the background, which shows in fewer cycles than a height does."""

    def __init__(self, seen: Periodogram, bands: Bands) -> None:
        super().__init__(seen, bands)
        absorbed = (bands.total(self.background.freedom) ** 2).sum(axis=1) / bands.counts[1]
        self._left = np.maximum(1 - absorbed, 0.05)  # of a band's excess, by a new fit

    def _surprise(self, power: Array, factor: Factor, at: Chosen, heights: Array) -> Array:
        if not self.sharp:  # a cliff is never fitted well enough for that
            bands, freedom, left = self.bands[at], self.background.freedom, self._left[at]
            relative = power / self.background.power / self.seen.scatter
            excess = (relative - 1 / self.seen.scatter) * bands.usable
            excess -= freedom @ (freedom.T @ excess)
            total = bands.total(excess) + (factor - 1) * left * bands.total(relative)
            rise = np.maximum(total / bands.counts[1], 0)
            heights = np.sqrt(2 * bands.counts[1] * (rise - np.log1p(rise)) / left)
        return np.asarray(np.log(self.weights[at].clip(1e-30)) - log_ndtr(-heights))


def _noise(searches: list[_Search], best: float, test: MonteCarlo) -> Array:
    """The best score of each surrogate, ascending.

    Drawing stops once so many have reached the record's `best` that no peak can be significant,
    whatever the rest would be. The verdict is then that of all the surrogates.
    """
    rng, scores, reached = np.random.default_rng(test.seed), list[float](), 0
    while len(scores) < test.surrogates:
        scores.append(max(each.scores(each.draw(rng)).max() for each in searches))
        reached += scores[-1] >= best
        if reached >= test.rank(test.surrogates) and test.rank(len(scores)):
            break
    return np.sort(scores)


@dataclass(frozen=True)
class Peak:
    """The best band that holds some frequency."""

    score: float
    p_value: float
    band: Bands
    low: float  # as a multiple of the band's power: what noise exceeds but for the level
    high: float  # and what the band needs to be significant


class Peaks:
    """Every band of a record, judged against the best band of each surrogate.

    Broad peaks are sought only where they reach above the frequency of `slowest` cycles.
    """

    def __init__(
        self, series: Array, pieces: Array, bands: Bands, slowest: float, test: MonteCarlo
    ) -> None:
        low, high = bands.cycles
        total, leading = periodograms(series, pieces)
        searches = [_Search(total, bands)]
        if (broad := (high >= _BROAD * low) & (low * high >= slowest**2)).any():
            searches.append(_BroadSearch(leading, bands[broad]))
        self._scored = [(each, each.scores(each.seen.power, each.discount)) for each in searches]
        self._noise = _noise(searches, max(scores.max() for _, scores in self._scored), test)
        self._level = test.level
        self._to_beat = self._noise[-test.rank(len(self._noise))]
        self._heights = {each: each.heights(each.seen.power, 1, slice(None)) for each in searches}
        self._significant = [
            (each.bands[scores > self._to_beat], scores[scores > self._to_beat])
            for each, scores in self._scored
        ]

    def at(self, cycles: float) -> Peak:
        """The best band that holds this frequency, with its p-value. Some band must hold it."""
        own = [
            (scores[band], self._heights[search][band], search, band)
            for search, scores in self._scored
            for band in np.flatnonzero(search.bands.holding(cycles))
            if not self._borrows(search.bands.cycles[:, band], scores[band], cycles)
        ]
        score, _, search, band = max(own, key=itemgetter(0, 1))
        chance = (1 + np.count_nonzero(self._noise >= score)) / (1 + len(self._noise))
        at, power = np.array([band]), search.seen.power
        below = search.heights(power, _FACTORS, at) <= ndtri(min(self._level, 0.5))
        short = search.scores(power, _FACTORS * search.discount[at], at) <= self._to_beat
        low, high = (_FACTORS[max(int(each.sum()) - 1, 0)] for each in (below, short))
        return Peak(score, chance, search.bands[at], min(low, high), high)

    def _borrows(self, span: Array, score: float, cycles: float) -> bool:
        """Whether a band owes its score to a better one inside it, at another frequency."""
        for bands, scores in self._significant:
            low, high = bands.cycles
            inside = (span[0] <= low) & (high <= span[1]) & (high - low < span[1] - span[0])
            if (inside & (scores > score) & ~bands.holding(cycles)).any():
                return True
        return False
