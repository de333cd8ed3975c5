"""Find the missing values of a patch and zero them, in one look at each value."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch_loops.compiling import compiled, lanes_of
from ensketch_loops.values import (
    Lanes,
    Row,
    Table,
    Variable,
    loop,
    maximum,
    minimum,
    vectors,
    when,
    where,
)
from ensketch_storage.errors import InputError

Mask = NDArray[np.bool_]

_BYTE, _COUNT = np.dtype(np.uint8), np.dtype(np.uint32)


class Blanking:
    """Works in place on `values`, and counts in `holes` what each column misses.

    `marks` may be those of an earlier patch that missed nothing.
    """

    def __init__(
        self, values: Array, holes: NDArray[np.uint32], marks: NDArray[np.uint8] | None
    ) -> None:
        self.values, self.holes, self.missing = values, holes, 0
        fits = marks is not None and marks.shape == values.shape
        self.marks = marks if marks is not None and fits else np.zeros(values.shape, _BYTE)
        self.ends = 0.0, 0.0
        """Spans zero and the values that are left."""

    @property
    def bad(self) -> Mask:
        return self.marks.view(bool)

    def blank(self, markers: Sequence[float]) -> list[int]:
        """Zero the values that are not finite or equal a marker. Returns how many did each."""
        dtype = self.values.dtype
        lanes = lanes_of(dtype)
        counts, ends = np.empty((1 + len(markers), lanes), _COUNT), np.empty((2, lanes), dtype)
        arrays = self.values, np.array(markers, dtype), self.marks, self.holes, counts, ends
        _blank(*arrays, n_markers=len(markers), lanes=lanes)
        self.ends = float(ends[0].min()), float(ends[1].max())
        missing, *each = map(int, counts.sum(axis=1))
        self.missing += missing
        return each

    def outside(self, low: float, high: float) -> Mask | None:
        """Where the values that are left lie beyond the bounds; None for nowhere."""
        if low <= self.ends[0] and self.ends[1] <= high:
            return None
        out = ((self.values < low) | (self.values > high)) & ~self.bad
        return out if out.any() else None

    def drop(self, more: Mask) -> None:
        """Count these values as missing too."""
        np.copyto(self.values, np.nan, where=more)
        self.blank([])

    def unpack(self, scale: float, offset: float) -> None:
        dtype = self.values.dtype
        if max(abs(end * scale + offset) for end in self.ends) > float(np.finfo(dtype).max):
            raise InputError(f"With a scale_factor of {scale:g}, values are too large for {dtype}.")
        _unpack(self.values, self.marks, np.array([scale, offset], dtype), lanes=lanes_of(dtype))


@compiled
def _blank(
    values: Table,
    markers: Row,
    marks: Table,
    holes: Row,
    counts: Table,
    ends: Table,
    n_markers: int,
    lanes: int,
) -> None:
    low, high = (Variable(0, markers.dtype, lanes) for _ in range(2))
    tallies = [Variable(0, _COUNT, lanes) for _ in range(1 + n_markers)]
    sought = [markers[number] for number in range(n_markers)]
    for row in loop(values.height):
        own, marked = values[row], marks[row]
        for at in vectors(own.size, lanes):
            value = own[at]
            equal = [at.among(value.equals(marker)) for marker in sought]
            bad = reduce(or_, equal, (value - value).differs(0))
            value = where(bad, 0, value)
            low.value, high.value = minimum(value, low.value), maximum(value, high.value)
            with when(bad.any()):
                own[at] = value
                marked[at] |= bad.widened(_BYTE)
                holes[at] += bad.widened(_COUNT)
                for tally, hit in zip(tallies, [bad, *equal], strict=True):
                    tally.value += hit.widened(_COUNT)
    for table, variables in ((ends, [low, high]), (counts, tallies)):
        for number, variable in enumerate(variables):
            table[number][Lanes(0, lanes)] = variable.value


@compiled
def _unpack(values: Table, marks: Table, terms: Row, lanes: int) -> None:
    scale, offset = terms[0], terms[1]
    for row in loop(values.height):
        own, marked = values[row], marks[row]
        for at in vectors(own.size, lanes):
            own[at] = where(marked[at].differs(0), 0, own[at] * scale + offset)
