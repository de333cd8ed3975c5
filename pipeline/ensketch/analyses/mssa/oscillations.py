"""Periods of lagged modes, the pairs among them that oscillate, and their phases."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import scipy.fft

from ensketch.analyses.mssa.lagged import Windows, filtered, pattern
from ensketch.array_types import Array

_IN_QUADRATURE = 2 / 3  # least correlation of one mode with its partner a quarter cycle later
_ALIKE = 0.5  # least ratio of their variances
_APART, _RATIO = 0.6, 1.6  # the most between their frequencies: cycles in a window, and as a ratio
_TAIL = 0.05  # of the power, on each side of a period's range
_FREQUENCIES = 1 << 16


def _runs(values: Array, labels: Array) -> list[Array]:
    return np.split(values, np.flatnonzero(np.diff(labels)) + 1)


def _quarter_turn(values: Array) -> Array:
    """The Hilbert transform down each column, padded so that the ends do not wrap."""
    size = scipy.fft.next_fast_len(2 * len(values), real=True)
    turned = scipy.fft.irfft(-1j * scipy.fft.rfft(values, size, axis=0), size, axis=0)
    return np.asarray(turned[: len(values)])


def _power(runs: Iterable[Array], size: int) -> Array:
    """The periodogram, summed over runs and columns, finely sampled through its autocovariance."""
    covariance = np.zeros(size // 2)
    for run in runs:
        short = scipy.fft.next_fast_len(2 * len(run), real=True)
        power = (np.abs(scipy.fft.rfft(run, short, axis=0)) ** 2).sum(axis=1)
        covariance[: len(run)] += scipy.fft.irfft(power, short)[: len(run)]
    return np.asarray(2 * scipy.fft.rfft(covariance, size).real - covariance[0])


class LaggedModes:
    """The modes of `series` whose time series are the columns of `vectors`."""

    def __init__(self, series: Array, windows: Windows, vectors: Array) -> None:
        self.series, self.windows, self.vectors = series, windows, vectors
        self.patterns = np.stack([pattern(series, windows, weights) for weights in vectors.T])
        self._run = windows.starts - np.arange(len(windows.starts))  # constant within a segment
        self.longest = windows.length - 1 + max(map(len, _runs(self._run, self._run)))

    def periods(self, modes: Sequence[int]) -> Array:
        """In steps: where these modes' joint spectrum peaks, and the range with 90% of its power.

        The range is the shortest period and then the longest. All are NaN for less than a cycle a
        run.
        """
        size = max(_FREQUENCIES, 1 << (4 * self.longest).bit_length())
        in_time = _power(_runs(self.vectors[:, modes], self._run), size)
        power = in_time * _power(self.patterns[list(modes)], size)
        peak = int(np.argmax(power))
        if peak * self.longest < size:
            return np.full(3, np.nan)
        slow, fast = np.searchsorted(np.cumsum(power) / power.sum(), [_TAIL, 1 - _TAIL])
        cycles = [peak, max(fast, peak), np.clip(slow, size / self.longest, peak)]
        return np.asarray(size / np.array(cycles))

    @cached_property
    def own_periods(self) -> Array:
        """mode × 3: `periods` of each mode alone."""
        return np.array([self.periods([mode]) for mode in range(self.vectors.shape[1])])

    def pairs(self, variances: Array) -> list[tuple[int, int]]:
        """Modes of like variance and frequency, a quarter cycle apart, that turn at least twice."""
        count = len(variances)
        in_time = sum(run.T @ _quarter_turn(run) for run in _runs(self.vectors, self._run))
        flat = self.patterns.reshape(count, -1)
        in_lag = np.stack([flat @ _quarter_turn(each).ravel() for each in self.patterns])
        # Whichever is longer, the window or the run of windows, shows the quadrature best.
        fit = np.triu(np.maximum(np.abs(in_time), np.abs(in_lag)), 1)
        fit[variances < _ALIKE * variances[:, None]] = 0
        own = 1 / self.own_periods[:, 0]
        slower, faster = np.minimum.outer(own, own), np.maximum.outer(own, own)
        fit *= (faster - slower <= _APART / self.windows.length) & (faster <= _RATIO * slower)
        found = []
        while fit.max() >= _IN_QUADRATURE:
            first, second = divmod(int(fit.argmax()), count)
            fit[[first, second]] = fit[:, [first, second]] = 0
            if self.periods([first, second])[0] <= self.longest / 2:
                found.append((first, second))
        return sorted(found)

    def index(self, modes: Sequence[int]) -> Array:
        """These modes' reconstruction, seen along the spatial pattern that carries most of it."""
        stacked = np.vstack([self.patterns[mode] for mode in modes])
        along = self.series @ np.linalg.svd(stacked, full_matrices=False)[2][:1].T
        index = filtered(along, self.windows, self.vectors[:, modes])[:, 0]
        return np.asarray(index * np.sign(index[np.abs(index).argmax()]))


def phases(index: Array, segments: Array) -> Array:
    """In degrees, rising with time, and 0 where the index peaks."""
    turned = np.concatenate([_quarter_turn(run) for run in _runs(index, segments)])
    return np.asarray(np.degrees(np.arctan2(turned, index)) % 360)
