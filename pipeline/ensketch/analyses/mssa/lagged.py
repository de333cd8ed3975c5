"""Singular spectrum analysis of lagged windows, without forming the trajectory matrix."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft
from scipy.sparse.linalg import LinearOperator, eigsh

from ensketch.array_types import Array
from ensketch.linalg.eigen import leading

_DENSE_WINDOWS = 2500
_DIRECT_WINDOWS = 200
_LEAST_SPAN = 128  # rows in a stretch


@dataclass(frozen=True)
class Windows:
    """Every run of `length` rows within one segment. No segment may be shorter than that."""

    length: int
    starts: Array
    n: int

    @classmethod
    def within(cls, segments: Array, length: int) -> "Windows":
        last = segments[length - 1 :]
        return cls(length, np.flatnonzero(segments[: len(last)] == last), len(segments))

    def spread(self, weights: Array) -> Array:
        """lag × row: the weight of the window in which that row has that lag."""
        padded = np.zeros(self.n + self.length - 1, weights.dtype)
        padded[self.starts + self.length - 1] = weights
        return np.ascontiguousarray(sliding_window_view(padded, self.n)[::-1])

    def cover(self) -> Array:
        """How many windows hold each row."""
        opened = np.bincount(self.starts, minlength=self.n)
        closed = np.bincount(self.starts + self.length, minlength=self.n + 1)[:-1]
        return np.cumsum(opened - closed)

    def gram(self, series: Array) -> Array:
        """Inner products of all windows, from running sums down the diagonals of those of rows."""
        sums = np.zeros((self.n + 1, self.n + 1), series.dtype)
        sums[1:, 1:] = series @ series.T
        for row in range(1, self.n):
            sums[row + 1, 1:] += sums[row, :-1]
        every = sums[self.length :, self.length :] - sums[: -self.length, : -self.length]
        return every if len(every) == len(self.starts) else every[np.ix_(self.starts, self.starts)]


def decompose(series: Array, windows: Windows, count: int) -> tuple[Array, Array]:
    """The leading variances of the windows, and their time series as unit columns."""
    size, width = len(windows.starts), series.shape[1] * windows.length
    count = min(count, size, width)
    if size <= max(_DIRECT_WINDOWS, 4 * count):
        values, vectors = leading(windows.gram(series.astype("f8")), count)
        return values / size, vectors.astype(series.dtype)
    start = np.random.default_rng(0).standard_normal(size).astype(series.dtype)
    dense = windows.n <= min(_DENSE_WINDOWS, width)
    operator = windows.gram(series) if dense else _gram_operator(series, windows)
    values, vectors = eigsh(operator, count, which="LA", v0=start, tol=1e-8)
    order = np.argsort(-values)[: np.count_nonzero(values > 1e-12 * values.max())]
    return values[order] / size, vectors[:, order]


def _gram_operator(series: Array, windows: Windows) -> LinearOperator:
    """`windows.gram(series)` as products: two correlations, by FFTs of overlapping stretches."""
    length, size = windows.length, len(windows.starts)
    span = next_fast_len(min(windows.n, max(_LEAST_SPAN, 4 * length)), real=True)
    step = span - length + 1  # the windows that start and end within one stretch
    tops = range(0, windows.n - length + 1, step)
    waves = np.empty((span // 2 + 1, len(tops), series.shape[1]), np.result_type(series, 1j))
    for number, top in enumerate(tops):
        waves[:, number] = rfft(series[top : top + span], span, axis=0)

    def product(weights: Array) -> Array:
        by_start = np.zeros((len(tops), step), series.dtype)
        by_start.flat[windows.starts] = weights.ravel()
        weights = rfft(by_start, span).conj().T.copy()
        lagged = irfft((weights[:, None] @ waves)[:, 0], span, axis=0)[:length]
        back = waves @ rfft(lagged, span, axis=0).conj()[..., None]
        return np.asarray(irfft(back[..., 0].T, span)[:, :step].ravel()[windows.starts])

    return LinearOperator((size, size), product, dtype=series.dtype)


def pattern(series: Array, windows: Windows, weights: Array) -> Array:
    """lag × channel: the unit space-time pattern of the mode with this time series."""
    found = windows.spread(weights) @ series
    return np.asarray(found / np.linalg.norm(found))


def filtered(values: Array, windows: Windows, vectors: Array, transposed: bool = False) -> Array:
    """The part of each column that lies in the modes with these time series.

    This is the reconstruction by diagonal averaging. It acts on the time axis alone, so it serves
    for the sketch and the grid alike.
    """
    cover = windows.cover()[:, None]
    values = values / cover if transposed else values
    total = np.zeros(values.shape)
    for weights in vectors.T:
        lagged = windows.spread(weights)
        total += lagged.T @ (lagged @ values)
    return total if transposed else total / cover
