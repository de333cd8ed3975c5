"""Count pairs of rows by distance.

A squared distance falls in the bin named by its leading bits, so no logarithm or search is taken,
and every data set shares one ladder of radii, at most 0.4% apart.
"""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array

_MANTISSA_BITS = 7  # those in the upper half of a float32
_INFINITE = 0x7F80  # the upper half of float32 infinity, which marks a pair as left out
_CANCELLED = 2.0**-8  # below this share of a row's squared length, a Gram matrix has lost digits
_WORTH_A_PRODUCT = 256  # pairs
_STRIP = 1 << 16  # values that stay in cache


@dataclass(frozen=True)
class PairCounts:
    """Pairs at distance zero, and those in each bin from number `first` on."""

    coincident: int
    first: int
    counts: Array

    def __add__(self, other: "PairCounts") -> "PairCounts":
        parts = [part for part in (self, other) if part.counts.size]
        first = min((part.first for part in parts), default=0)
        stop = max((part.first + len(part.counts) for part in parts), default=0)
        counts = np.zeros(stop - first, "i8")
        for part in parts:
            counts[part.first - first :][: len(part.counts)] += part.counts
        return PairCounts(self.coincident + other.coincident, first, counts)

    def cumulative(self) -> tuple[Array, Array]:
        """Radii, and the number of pairs closer than each."""
        octave, step = np.divmod(self.first + np.arange(len(self.counts) + 1), 1 << _MANTISSA_BITS)
        radii = np.sqrt(np.ldexp(1 + step / (1 << _MANTISSA_BITS), octave))
        return radii, self.coincident + np.r_[0, np.cumsum(self.counts)]


def count_pairs(left: Array, right: Array, clocks: tuple[Array, Array], window: int) -> PairCounts:
    """Count the pairs whose right row is more than `window` later than their left, by `clocks`."""
    spread = max(left.max(), right.max()) - min(left.min(), right.min())
    exponent = int(np.frexp(spread)[1])  # lengths in this unit neither overflow nor vanish
    squares = rough_squared_distances(left, right, 2.0**-exponent)
    early, late = clocks
    if late.min() - early.max() <= window:
        squares[late <= early[:, None] + window] = np.inf
    bits = squares.reshape(-1).view("u4")
    counts = np.zeros(_INFINITE + 1, "i8")
    bins = np.empty(_STRIP, np.intp)
    for start in range(0, len(bits), _STRIP):
        strip = bits[start : start + _STRIP]
        found = np.bincount(np.right_shift(strip, 16, out=bins[: len(strip)]))
        counts[: len(found)] += found
    zero = 1 << _MANTISSA_BITS  # and the subnormal numbers
    used = np.flatnonzero(counts[zero:_INFINITE]) + zero
    low, high = (used[0], used[-1] + 1) if used.size else (0, 0)
    first = int(low) + ((2 * exponent - 127) << _MANTISSA_BITS)
    return PairCounts(int(counts[:zero].sum()), first, counts[low:high].copy())


def rough_squared_distances(
    left: Array, right: Array, scale: float, centre: Array | None = None
) -> Array:
    """‖scale·(l − r)‖² for all pairs, in float32, to about four digits however close they lie."""
    centre = left.mean(axis=0, dtype="f8").astype(left.dtype) if centre is None else centre
    a, b = _lifted(left, centre, scale), _lifted(right, centre, scale)
    a[:, :-2] *= -2
    b[:, -2:] = b[:, :-3:-1].copy()
    squares: Array = a @ b.T
    doubtful = squares < _CANCELLED * a[:, -1:]
    del a, b
    # A cluster of close rows is done again about one of its own; stray pairs, one by one.
    while (per_row := np.count_nonzero(doubtful, axis=1)).max() ** 2 >= _WORTH_A_PRODUCT:
        row = int(per_row.argmax())
        columns = np.flatnonzero(doubtful[row])
        rows = np.flatnonzero(doubtful[:, columns].any(axis=1))
        cluster = np.ix_(rows, columns)
        if np.count_nonzero(doubtful[cluster]) < max(_WORTH_A_PRODUCT, doubtful.size // 1024):
            break
        squares[cluster] = rough_squared_distances(left[rows], right[columns], scale, left[row])
        doubtful[cluster] = False
    rows, columns = np.divmod(np.flatnonzero(doubtful), len(right))
    step = max(1, _STRIP // left.shape[1])
    for start in range(0, len(rows), step):
        i, j = rows[start : start + step], columns[start : start + step]
        difference = left[i] - right[j]
        difference *= scale
        squares[i, j] = np.vecdot(difference, difference)
    return squares


def _lifted(rows: Array, centre: Array, scale: float) -> Array:
    """[x, 1, ‖x‖²] for each centred row x, so that one product gives squared distances."""
    lifted = np.empty((len(rows), rows.shape[1] + 2), "f4")
    step = max(1, _STRIP // rows.shape[1])
    for start in range(0, len(rows), step):
        part = lifted[start : start + step]
        np.multiply(rows[start : start + step] - centre, scale, out=part[:, :-2])
        part[:, -1] = np.vecdot(part[:, :-2], part[:, :-2])
    lifted[:, -2] = 1
    return lifted
