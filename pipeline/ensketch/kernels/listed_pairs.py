"""Squared distances between listed pairs of rows, without a copy of any."""

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.pulse import pulse
from ensketch_loops.compiling import compiled, lanes_of
from ensketch_loops.values import Row, Table, Variable, loop, minimum, vectors

_COLUMNS = 512  # at a time: longer float32 sums would lose digits
_TOGETHER = 4  # pairs, so that no sum waits for its own last step


def listed_squares(first: Array, second: Array, rows: Array) -> NDArray[np.float64]:
    """‖rows[first] − rows[second]‖², from differences in the rows' own precision."""
    pairs = np.array([first, second], np.int64)
    if pairs.size and not 0 <= pairs.min() <= pairs.max() < len(rows):
        raise IndexError(f"A pair is not among the {len(rows)} rows.")
    out = np.zeros(len(first) + _TOGETHER)
    for left in range(0, rows.shape[1], _COLUMNS):
        pulse()
        _add_squares(rows[:, left : left + _COLUMNS], *pairs, out, lanes=lanes_of(rows.dtype))
    return out[: len(first)]


@compiled
def _add_squares(rows: Table, first: Row, second: Row, out: Row, lanes: int) -> None:
    """Up to three numbers more of `out` are written to."""
    for start in loop(0, first.size, _TOGETHER):
        places = [minimum(first.size - 1, start + step) for step in range(_TOGETHER)]
        sides = [(rows[first[at]], rows[second[at]]) for at in places]
        sums = [Variable(0, rows.first.dtype, lanes) for _ in sides]
        for at in vectors(rows.first.size, lanes):
            for (a, b), total in zip(sides, sums, strict=True):
                total.value = total.value.plus_product(gap := a[at] - b[at], gap)
        for step, total in enumerate(sums):
            out[start + step] += total.value.sum().widened(out.dtype)
