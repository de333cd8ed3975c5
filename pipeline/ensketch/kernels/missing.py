"""From stored numbers to physical values, with zeros where data is missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.blanking import Blanking, Mask
from ensketch.kernels.oddities import Oddities, Suspect, Tally, looks_like_a_fill
from ensketch_storage.errors import InputError

# NetCDF's default fill and CMIP's, which files often leave undeclared, in both precisions.
SENTINELS = (9.969209968386869e36, 9.96921e36, 1e20, float(np.float32(1e20)))
ABSURD = 9.9e29
"""Larger than any quantity of the climate, in any unit, and just below the fill 1e30."""

_PATCH_BYTES = 1 << 23
_LEAST_ROWS = 16  # what is kept for each column is then fetched seldom
_MOST_SUSPECTS = 8  # in one patch


@dataclass(frozen=True)
class Packing:
    """How one file encodes its values. Fills and ranges are stored numbers, after `wrap`."""

    fills: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    wrap: int = 0
    """Added to the negative values of an unsigned type that is stored as a signed one."""
    doubt: str = ""
    """Why a missing value here may be a real one, and so is an error."""
    unwritten: float | None = None
    """A possible value, which is missing only where a whole row holds it."""
    guesses: tuple[float, ...] = SENTINELS
    """Fills that the file does not declare."""
    valid: tuple[float, float] = (-inf, inf)
    absurd: float = ABSURD
    """Values of a greater size are missing."""


class Cleaner:
    """Cleans the blocks of one set of columns, counts what each misses, and adds to `oddities`.

    `cell_of` gives a column's place in the grid. Without `obey_range`, values outside the valid
    range are counted and kept.
    """

    def __init__(
        self, width: int, oddities: Oddities, cell_of: Callable[[int], int], obey_range: bool
    ) -> None:
        self.width, self.oddities, self.cell_of = width, oddities, cell_of
        self.obey_range = obey_range
        self.holes = np.zeros(width, np.uint32)
        self._unmarked: NDArray[np.uint8] | None = None

    def clean(
        self, values: Array, packing: Packing, rows: NDArray[np.int64]
    ) -> Iterator[tuple[slice, slice, Mask | None]]:
        """Clean in place, a patch at a time, while it is in the cache. `rows` are those of X.

        Yields each patch's rows and columns, and where its values are missing, if anywhere.
        """
        declared = np.array(packing.fills, values.dtype).tolist()
        guesses = np.array(packing.guesses, values.dtype).tolist()
        markers = dict.fromkeys(guesses, True) | dict.fromkeys(declared, False)
        if packing.unwritten is not None:
            for row in np.flatnonzero(values[:, 0] == packing.unwritten):
                if (values[row] == packing.unwritten).all():
                    values[row] = np.nan
                    self.oddities.guessed += Tally(self.width, [packing.unwritten])
        size = _PATCH_BYTES // values.itemsize
        height = min(len(values), max(_LEAST_ROWS, size // self.width))
        for left in range(0, self.width, size // height):
            span = slice(left, left + size // height)
            for top in range(0, len(values), height):
                band = slice(top, min(top + height, len(values)))
                patch = Blanking(values[band, span], self.holes[span], self._unmarked)
                if packing.wrap:
                    np.add(patch.values, packing.wrap, out=patch.values, where=patch.values < 0)
                for marker, count in zip(markers, patch.blank(list(markers)), strict=True):
                    if count and markers[marker]:
                        self.oddities.guessed += Tally(count, [marker])
                self._blank_beyond(patch, packing)
                self._note_ends(patch.values, patch.ends, rows[band], left)
                if (packing.scale, packing.offset) != (1, 0):
                    patch.unpack(packing.scale, packing.offset)
                if patch.missing and packing.doubt:
                    raise InputError(packing.doubt)
                self._unmarked = None if patch.missing else patch.marks
                yield band, span, patch.bad if patch.missing else None

    def _blank_beyond(self, patch: Blanking, packing: Packing) -> None:
        """Zero absurd values, and then those outside the valid range."""
        found = self.oddities
        if (out := patch.outside(-packing.absurd, packing.absurd)) is not None:
            found.absurd = found.absurd.including(patch.values, out)
            patch.drop(out)
        if (out := patch.outside(*packing.valid)) is not None:
            found.invalid = found.invalid.including(patch.values, out)
            if self.obey_range:
                patch.drop(out)

    def _note_ends(
        self, patch: Array, ends: tuple[float, float], rows: NDArray[np.int64], left: int
    ) -> None:
        """Only an extreme that stands out costs a further look at the values."""
        found = self.oddities
        for _ in range(_MOST_SUSPECTS):
            value = next(filter(found.stands_out, ends), None)
            if value is None:
                break
            where = patch == value
            row, column = divmod(int(where.argmax()), where.shape[1])
            times = int(np.count_nonzero(where))
            if times == 1 and not looks_like_a_fill(value):  # the end of data in large units
                break
            found.note(Suspect(value, times, int(rows[row]), self.cell_of(left + column)))
            patch = patch * ~where
            ends = float(patch.min()), float(patch.max())
        found.low, found.high = min(found.low, ends[0]), max(found.high, ends[1])
