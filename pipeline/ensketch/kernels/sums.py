"""Weighted sums over samples, accumulated block by block in float64."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.loops.compiling import compiled, has_plain_rows, lanes_of
from ensketch.loops.values import Row, Table, loop, vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

_WIDE = 2048  # from here on a NumPy call for each row beats SciPy's copying product
_TILE_WIDTH, _TILE_VALUES = 8192, 1 << 17  # a tile and its sums stay in cache
_ROWS_AT_ONCE = 8  # for each time that the sums are loaded and stored


def as_slice(rows: Array | slice) -> Array | slice:
    """Consecutive rows as a slice, which gives a view where an array would give a copy."""
    if isinstance(rows, slice) or not len(rows) or (np.diff(rows) != 1).any():
        return rows
    return slice(rows[0], rows[-1] + 1)


def add_sums(terms: "csr_array", values: Array, out: NDArray[np.float64]) -> None:
    """out += termsᵀ·values, for sparse (CSR) rows × terms."""
    if values.shape[1] < _WIDE:
        if len(out) <= terms.nnz:
            out += terms.T @ values
        else:  # each member has terms of its own, and a block touches few
            used = np.unique(terms.indices)
            out[used] += terms[:, used].T @ values
        return
    rows = np.repeat(np.arange(len(values)), np.diff(terms.indptr))
    for row, term, weight in zip(rows, terms.indices, terms.data, strict=True):
        out[term] += values[row] if weight == 1 else weight * values[row]


@dataclass
class Moments:
    """Sums of each column's distance from `origin`, which keeps a large offset out of them."""

    origin: NDArray[np.float64]
    count: int
    total: NDArray[np.float64]
    squares: NDArray[np.float64]
    term_counts: NDArray[np.float64]
    term_sums: NDArray[np.float64]

    @classmethod
    def around(cls, origin: Array, terms: int) -> Self:
        total, squares = np.zeros((2, len(origin)))
        sums = np.zeros((terms, len(origin)))
        return cls(origin.astype(np.float64), 0, total, squares, np.zeros(terms), sums)

    def add(self, values: Array, terms: "csr_array | None") -> None:
        """Take in samples, with their sparse rows × terms (None if there are no terms)."""
        plain = values if has_plain_rows(values) else np.array(values, float, order="C")
        _add_moments(plain, self.origin, self.total, self.squares, lanes=lanes_of(self.total.dtype))
        self.count += len(values)
        if terms is None:
            return
        self.term_counts += terms.sum(axis=0)
        for left in range(0, values.shape[1], _TILE_WIDTH):
            span = slice(left, left + _TILE_WIDTH)
            strip = values[:, span]
            step = _TILE_VALUES // strip.shape[1]
            for top in range(0, len(values), step):
                shifted = strip[top : top + step].astype(np.float64)
                shifted -= self.origin[span]
                add_sums(terms[top : top + step], shifted, self.term_sums[:, span])

    def spread(self, anomaly: "Anomaly | None") -> NDArray[np.float64]:
        """The sum of squares about the mean, once any `Anomaly` is removed."""
        total, squares = self.total, self.squares
        if anomaly:
            total, squares = anomaly.moments(self.term_sums, total, squares)
        return squares - total**2 / self.count

    def __add__(self, other: "Moments") -> "Moments":
        shift = other.origin - self.origin
        return Moments(
            self.origin,
            self.count + other.count,
            self.total + other.total + other.count * shift,
            self.squares + other.squares + shift * (2 * other.total + other.count * shift),
            self.term_counts + other.term_counts,
            self.term_sums + other.term_sums + np.outer(other.term_counts, shift),
        )


@compiled
def _add_moments(values: Table, origin: Row, total: Row, squares: Row, lanes: int) -> None:
    whole = values.height & -_ROWS_AT_ONCE
    for start, stop, count in ((0, whole, _ROWS_AT_ONCE), (whole, values.height, 1)):
        for top in loop(stop, start, count):
            rows = [values[top + number] for number in range(count)]
            for at in vectors(origin.size, lanes):
                about, first, second = origin[at], total[at], squares[at]
                for row in rows:
                    shifted = row[at].widened(about.dtype) - about
                    first, second = first + shifted, second + shifted * shifted
                total[at], squares[at] = first, second
