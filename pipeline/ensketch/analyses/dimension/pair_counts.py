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
_LONG_ROWS = 256  # from here on, half a product saves more than adding the lengths to it costs
_CENTRING_ROWS = 128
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
    both = (left,) if left is right else (left, right)
    spread = max(each.max() for each in both) - min(each.min() for each in both)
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
    if centre is None:
        centre = (
            left[:: -(-len(left) // _CENTRING_ROWS)].mean(axis=0, dtype="f8").astype(left.dtype)
        )
    squares, lengths = _from_products(left, right, centre, scale)
    doubtful = squares < _CANCELLED * lengths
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


def _from_products(left: Array, right: Array, centre: Array, scale: float) -> tuple[Array, Array]:
    """The squared distances, and the left rows' squared lengths as a column."""
    a = _lifted(left, centre, scale)
    lengths = a[:, -1:].copy()
    if left is right and left.shape[1] >= _LONG_ROWS:
        squares = a[:, :-2] @ a[:, :-2].T  # which BLAS works out for one triangle
        squares *= -2
        squares += lengths
        squares += lengths.T
        return squares, lengths
    b = _lifted(right, centre, -2 * scale)
    b[:, -2], b[:, -1] = b[:, -1] / 4, 1
    return a @ b.T, lengths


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
