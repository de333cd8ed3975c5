"""Weighted sums over samples, accumulated block by block in float64."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch_loops.compiling import compiled, lanes_of, plain_floats
from ensketch_loops.values import DOUBLE, INDEX, Row, Table, Variable, loop, minimum, vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

_CACHED_COLUMNS = 4096  # their sums stay in the cache
_ROWS_AT_ONCE = 8  # as many streams as a processor reads ahead in


def as_slice(rows: Array | slice) -> Array | slice:
    """Consecutive rows as a slice, which gives a view where an array would give a copy."""
    if isinstance(rows, slice) or not len(rows) or (np.diff(rows) != 1).any():
        return rows
    return slice(rows[0], rows[-1] + 1)


def add_sums(
    terms: "csr_array", values: Array, out: NDArray[np.float64], origin: Array | None = None
) -> None:
    """out += termsᵀ·(values − origin), for sparse (CSR) rows × terms."""
    origin = np.zeros(values.shape[1]) if origin is None else origin
    if terms.shape != (len(values), len(out)) or not values.shape[1] == out.shape[1] == len(origin):
        raise ValueError(f"Terms of {terms.shape} do not take {values.shape} to {out.shape}.")
    sparse = terms.indptr.astype(INDEX), terms.indices.astype(INDEX), terms.data.astype(DOUBLE)
    values = values.view(np.uint8) if values.dtype == bool else plain_floats(values)
    _add_sums(*sparse, values, origin, out, lanes=lanes_of(DOUBLE))


@compiled
def _add_sums(
    starts: Row, terms: Row, weights: Row, values: Table, origin: Row, out: Table, lanes: int
) -> None:
    for left in loop(0, origin.size, _CACHED_COLUMNS):
        width, less = minimum(_CACHED_COLUMNS, origin.size - left), origin.after(left)
        for row in loop(values.height):
            for entry in loop(starts[row], starts[row + 1]):
                own, total = values[row].after(left), out[terms[entry]].after(left)
                weight = weights[entry]
                for at in vectors(width, lanes):
                    total[at] += (own[at].widened(DOUBLE) - less[at]) * weight


@compiled
def _add_moments(values: Table, origin: Row, total: Row, squares: Row, lanes: int) -> None:
    for top in loop(0, values.height, _ROWS_AT_ONCE):
        for at in vectors(origin.size, lanes):
            first, second, less = (
                Variable(total[at], DOUBLE, lanes),
                Variable(squares[at], DOUBLE, lanes),
                origin[at],
            )
            for row in loop(top, minimum(values.height, top + _ROWS_AT_ONCE)):
                shifted = values[row][at].widened(DOUBLE) - less
                first.value += shifted
                second.value += shifted * shifted
            total[at], squares[at] = first.value, second.value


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
        if values.shape[1] != len(self.origin):
            raise ValueError(f"Samples of {values.shape} do not have {len(self.origin)} columns.")
        values = plain_floats(values)
        _add_moments(values, self.origin, self.total, self.squares, lanes=lanes_of(DOUBLE))
        self.count += len(values)
        if terms is not None:
            add_sums(terms, values, self.term_sums, self.origin)
            self.term_counts += terms.sum(axis=0)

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
