"""Products of a large block with a thin matrix, on either side.

BLAS first copies the block into an order of its own, which takes as long as so thin a product.
"""

from itertools import product

import numpy as np

from ensketch.array_types import Array
from ensketch_loops.compiling import WIDEST_BYTES, compiled, has_plain_rows, lanes_of
from ensketch_loops.values import Table, Value, Variable, loop, minimum, vectors

# Beyond these, BLAS is as quick.
_MOST_ROWS, _MOST_COLUMNS, _FEWEST_TERMS = 192, 56, 32
_WORTH_COMPILING = 4_000_000  # values in the block
_DEPTH = 512  # terms in one sum: a longer one would lose digits
_AHEAD = 4  # vectors
_CACHED_VALUES, _LEAST_COLUMNS = 1 << 19, 512


def add_product(out: Array, left: Array, right: Array) -> None:
    """out += left·right."""
    if not (out.shape == (len(left), right.shape[1]) and left.shape[1] == len(right)):
        raise ValueError(f"{left.shape} times {right.shape} does not give {out.shape}.")
    block = max(left, right, key=np.size)
    if (
        (len(out) <= _MOST_ROWS if block is right else out.shape[1] <= _MOST_COLUMNS)
        and len(right) >= _FEWEST_TERMS
        and block.size >= _WORTH_COMPILING
        and out.dtype == left.dtype == right.dtype
        and has_plain_rows(out)
        and has_plain_rows(block)
    ):
        sides = (each if each is block else np.ascontiguousarray(each) for each in (left, right))
        _add_product(out, *sides, lanes=lanes_of(out.dtype))
        return
    step = max(_LEAST_COLUMNS, _CACHED_VALUES // max(1, len(out)))  # parts are added in the cache
    multiply = np.multiply if len(right) == 1 else np.matmul  # which is slow for an outer product
    for start in range(0, out.shape[1], step):
        out[:, start : start + step] += multiply(left, right[:, start : start + step])


@compiled
def _add_product(out: Table, left: Table, right: Table, lanes: int) -> None:
    dtype, across = out.first.dtype, 2 * lanes
    down = lanes * dtype.itemsize // 8  # so that the sums fill half the registers
    lines = range(0, across, WIDEST_BYTES // dtype.itemsize)
    for first in loop(0, right.height, _DEPTH):
        for at in vectors(out.first.size, across):
            for top in loop(0, out.height, down):
                rows = [minimum(out.height - 1, top + number) for number in range(down)]
                factors = [left[row] for row in rows]
                sums = [Variable(0, dtype, across) for _ in rows]
                for row, line in product(rows, lines):
                    out[row].prefetch(Value.of(at.start) + across + line)
                for term in loop(first, minimum(right.height, first + _DEPTH)):
                    for line in lines:
                        right[term].prefetch(Value.of(at.start) + _AHEAD * across + line)
                    values = right[term][at]
                    for own, total in zip(factors, sums, strict=True):
                        total.value = total.value.plus_product(own[term], values)
                # The last row may repeat, so all are loaded before any is stored.
                added = [out[row][at] + total.value for row, total in zip(rows, sums, strict=True)]
                for row, value in zip(rows, added, strict=True):
                    out[row][at] = value
