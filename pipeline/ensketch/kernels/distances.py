"""Exact squared distances between rows."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch_loops.compiling import aligned_zeros, compiled, lanes_of, plain_floats
from ensketch_loops.values import (
    DOUBLE,
    Lanes,
    Row,
    Table,
    Value,
    Variable,
    loop,
    minimum,
    vectors,
    where,
)

_ROWS, _COLUMNS = 96, 512  # of each side, which stay in the cache
_STEP = _COLUMNS + 8  # keeps the rows out of one set of the cache


def squared_distances(
    a: Array, b: Array, weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """‖(aᵢ − bⱼ)·weights‖², from differences in float64. It is exactly zero for equal rows."""
    same, lanes = a is b, lanes_of(DOUBLE)
    a, b, weights = map(plain_floats, (a, b, np.ones(a.shape[1]) if weights is None else weights))
    if not a.shape[1] == b.shape[1] == len(weights):
        raise ValueError(f"Rows of {a.shape} and {b.shape} do not go with {len(weights)} weights.")
    out = np.zeros((len(a) + _ROWS, len(b) + _ROWS))
    work = aligned_zeros(2 * _ROWS * _STEP, DOUBLE).reshape(-1, _STEP)
    for top, left in product(range(0, len(a), _ROWS), range(0, len(b), _ROWS)):
        if not (same and left > top):
            sides = a[top : top + _ROWS], b[left : left + _ROWS]
            _add_squares(
                *sides, weights, work, out[top:, left:], int(same and left == top), lanes=lanes
            )
    out = out[: len(a), : len(b)]
    return np.tril(out) + np.tril(out).T if same else out.copy()


@compiled
def _add_squares(
    a: Table, b: Table, weights: Row, work: Table, out: Table, same: Value, lanes: int
) -> None:
    """If b is the `same` as a (1, else 0), only the lower triangle is whole.

    Up to three rows and columns more of `out` are written to.
    """
    down, across = 4, lanes // 2  # their sums fill half the registers
    other = (1 - same) * _ROWS
    for start in loop(0, weights.size, _COLUMNS):
        width = minimum(_COLUMNS, weights.size - start)
        for side, first, count in ((a, 0, a.height), (b, _ROWS, (1 - same) * b.height)):
            for row in loop(count):
                _weigh(
                    side[row].after(start), weights.after(start), work[first + row], width, lanes
                )
        for top in loop(0, a.height, down):
            for left in loop(0, where(same.equals(1), top + down, b.height), across):
                ours = [work[top + i] for i in range(down)]
                theirs = [work[other + left + j] for j in range(across)]
                for (i, j), total in _squares(ours, theirs, width, lanes).items():
                    out[top + i][left + j] += total.value.sum()


def _weigh(values: Row, weights: Row, out: Row, width: Value, lanes: int) -> None:
    """`out` gets the weighted values in float64, and zeros to the end of their last vector."""
    for at in vectors(width, lanes):
        out[Lanes(at.start, lanes)] = values[at].widened(DOUBLE) * weights[at].widened(DOUBLE)


def _squares(
    a: list[Row], b: list[Row], width: Value, lanes: int
) -> dict[tuple[int, ...], Variable]:
    """For each pair of rows, a vector that adds up to their squared distance."""
    sums = {at: Variable(0, DOUBLE, lanes) for at in np.ndindex(len(a), len(b))}
    for column in loop(0, width, lanes):
        x, y = ([row[Lanes(column, lanes)] for row in side] for side in (a, b))
        for (i, j), total in sums.items():
            total.value = total.value.plus_product(gap := x[i] - y[j], gap)
    return sums
