"""The power of all runs by frequency, and smooth curves without a peak fitted to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy.optimize import nnls

from ensketch.array_types import Array

_NEIGHBOURS = 3  # frequencies on one side with which each is compared
_LEAST_REACH = 6  # frequencies on each side in a local mean
_SLAB_VALUES = 1_000_000
_ROUND_OFF = 1e-12  # of the mean power
_FOLDS, _STEPS = 4, 10  # of the search for the leading pattern
_GROUPS, _WIDTHS, _ROUNDS = 200, 30, 15  # of a fit
_FAINT = 1e-3  # a bell that has fallen below this at every usable entry cannot be fitted
_RISES = 1, 10, 100


def equal_pieces(segments: Array) -> Array:
    """step × piece: rows of stretches that share one length, and so their frequencies.

    The length is that of some run, and balances the rows used against the resolution.
    """
    _, starts, lengths = np.unique(segments, return_index=True, return_counts=True)
    length = max(np.unique(lengths), key=lambda each: (lengths // each).sum() * each**1.5)
    firsts = [
        start + length * np.arange(size // length)
        for start, size in zip(starts, lengths, strict=True)
    ]
    return np.asarray(np.arange(length)[:, None] + np.concatenate(firsts))


def _line(length: int) -> Array:
    line = np.arange(length) - (length - 1) / 2
    return np.asarray(line / np.linalg.norm(line))


def _untilted(values: Array) -> Array:
    line = _line(len(values))
    return np.asarray(values - np.multiply.outer(line, np.tensordot(line, values, 1)))


def _waves(values: Array) -> Array:
    """Fourier coefficients down the first axis, less its mean and its straight trend."""
    return np.asarray(scipy.fft.rfft(_untilted(values), axis=0)[1 : (len(values) + 1) // 2])


@dataclass(frozen=True)
class Periodogram:
    """Entry i is for i + 1 cycles in a piece's `length`. A period of two steps has none."""

    length: int
    power: Array
    scatter: Array  # of the power over its mean: 1 for one series, 1/√m for m independent ones
    shape: Array  # of a gamma distribution with as long a tail; 1 is the longest that can occur

    @classmethod
    def of(cls, products: Array, length: int) -> "Periodogram":
        power = products[0].real + _ROUND_OFF
        # The maps of two frequencies meet at a squared cosine of 1/m on average. This counts
        # members that move together once, as it does cells.
        cosines = [
            _nearby(np.abs(row[apart:]) ** 2 / power[apart:] / power[:-apart], len(power))
            for apart, row in enumerate(products[1:], 1)
        ]
        scatter = np.sqrt(np.mean(cosines, axis=0).clip(1e-6, 1))
        # Even white noise loses some of its slowest waves with the trend.
        left = 1 - np.abs(scipy.fft.rfft(_line(length))[1 : len(power) + 1]) ** 2 / length
        return cls(length, power / left, scatter, np.ones(len(power)))

    def fit(self, usable: Array, bell: Callable[[Array], Array]) -> "Background":
        """The likeliest sum of bells of any widths about frequency 0, over the `usable` entries.

        `bell` falls from 1 as its argument grows, which goes as the square of the frequency.
        Slopes that rise all the way to the highest frequency are added, for noise that alternates.
        """
        fall = np.tan(np.pi * (1 + np.arange(len(self.power))) / self.length) ** 2
        bells = bell(fall[:, None] / np.r_[np.geomspace(fall[0] / 4, 10, _WIDTHS), np.inf])
        bells = np.c_[bells, fall[:, None] / (fall[:, None] + _RISES)]
        bells = bells[:, bells[usable].max(axis=0) > _FAINT]
        edges = np.unique(np.geomspace(1, usable.sum() + 1, _GROUPS).round().astype(int))[:-1] - 1
        weights = self.scatter[usable] ** -2
        counts = np.add.reduceat(weights, edges)
        seen = np.add.reduceat(weights * self.power[usable], edges) / counts
        basis = np.add.reduceat(weights[:, None] * bells[usable], edges) / counts[:, None]
        heights, curve = np.zeros(bells.shape[1]), np.maximum.accumulate(seen[::-1])[::-1]
        for number in range(_ROUNDS):  # Whittle's likelihood, by reweighted least squares
            design = basis * (np.sqrt(counts) / curve)[:, None]
            norms = np.linalg.norm(design, axis=0)
            best = nnls(design / norms, seen * np.sqrt(counts) / curve, maxiter=100 * _WIDTHS)[0]
            heights += (0.6 if number else 1) * (best / norms - heights)
            curve = basis @ heights + _ROUND_OFF
        power = bells @ heights + _ROUND_OFF
        freedom = bells[:, best > 0] * (usable / power / self.scatter)[:, None]
        deviance = 2 * counts @ (seen / curve - 1 - np.log(seen / curve))
        return Background(power, float(deviance), np.linalg.qr(freedom)[0])


@dataclass(frozen=True)
class Background:
    power: Array
    deviance: float
    freedom: Array  # orthonormal columns: the standardised departures that a new fit would absorb


def periodograms(series: Array, pieces: Array) -> tuple[Periodogram, Periodogram]:
    """The periodogram of all columns together, and that along the pattern with most variance."""
    step = max(1, _SLAB_VALUES // pieces.size)
    slabs = (series[pieces, start : start + step] for start in range(0, series.shape[1], step))
    products = np.asarray(sum(_products(_waves(each)) for each in slabs))
    unit = products[0].real.mean() or 1
    total = Periodogram.of(products / unit, len(pieces))
    leading = Periodogram.of(_products(_leading_waves(series, pieces)) / unit, len(pieces))
    # The strongest independent part sets the tail. Its share lies between scatter² and scatter, and
    # is taken to be at least halfway, since it need not be the leading pattern at every frequency.
    share = _nearby(leading.power / total.power, len(total.power)) * leading.scatter**2
    strongest = share.clip(total.scatter**1.5, total.scatter)
    return replace(total, shape=(total.scatter / strongest) ** 2), leading


def _leading_waves(series: Array, pieces: Array) -> Array:
    """entry × piece: Fourier coefficients along the leading pattern.

    A pattern picked from many cells of red noise has a peak, because it was picked for one. So each
    frequency is seen along a pattern that was found without it.
    """
    entries = np.arange((len(pieces) - 1) // 2)
    unseen = entries[:, None, None] % _FOLDS != np.arange(_FOLDS)
    axes = np.random.default_rng(0).standard_normal((series.shape[1], _FOLDS))
    scores = np.zeros((len(series), _FOLDS))
    for _ in range(_STEPS):
        waves = np.pad(unseen * _waves((series @ axes)[pieces]), [(1, 0), (0, 0), (0, 0)])
        scores[pieces] = _untilted(scipy.fft.irfft(waves, len(pieces), axis=0))
        axes = series.T @ (scores / (np.abs(scores).max() or 1))
        axes /= np.linalg.norm(axes, axis=0).clip(np.finfo(float).tiny)
    return np.asarray(_waves((series @ axes)[pieces])[entries, :, entries % _FOLDS])


def _products(waves: Array) -> Array:
    """distance × entry: inner products of each entry's coefficients with those of earlier ones."""
    waves = waves.reshape(len(waves), -1)
    products = np.zeros((1 + _NEIGHBOURS, len(waves)), complex)
    for apart, row in enumerate(products):
        row[apart:] = np.vecdot(waves[apart:], waves[: len(waves) - apart])
    return products


def _nearby(values: Array, size: int) -> Array:
    """For each of `size` entries, the mean of the values at frequencies near its own."""
    sums, place = np.r_[0, np.cumsum(values)], np.arange(size)
    reach = np.maximum(_LEAST_REACH, place // 3)
    low, high = np.maximum(place - reach, 0), np.minimum(place + reach + 1, len(values))
    return np.asarray((sums[high] - sums[low]) / (high - low))
