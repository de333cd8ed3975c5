"""From stored numbers to physical values, with zeros where data is missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, isfinite

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.oddities import Oddities, Suspect, Tally, looks_like_a_fill
from ensketch_storage.errors import InputError

Mask = NDArray[np.bool_]

# NetCDF's default fill and CMIP's, which files often leave undeclared, in both precisions.
SENTINELS = (9.969209968386869e36, 9.96921e36, 1e20, float(np.float32(1e20)))
ABSURD = 9.9e29
"""Larger than any quantity of the climate, in any unit, and just below the fill 1e30."""

_PATCH_BYTES = 1 << 22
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
        self.holes: NDArray[np.uint32] | None = None
        self._seen: list[float] = []  # markers met so far, tried first; NaN is any non-finite

    def clean(
        self, values: Array, packing: Packing, rows: NDArray[np.int64]
    ) -> Iterator[tuple[slice, slice, Mask | None]]:
        """Clean in place, a patch at a time, while it is in the cache. `rows` are those of X.

        Yields each patch's rows and columns, and where its values are missing, if anywhere: in a
        single row if that is the same for all.
        """
        declared = np.array(packing.fills, values.dtype).tolist()
        guesses = np.array(packing.guesses, values.dtype).tolist()
        markers = dict.fromkeys(guesses, True) | dict.fromkeys(declared, False)
        if packing.unwritten is not None:
            for row in np.flatnonzero(values[:, 0] == packing.unwritten):
                if (values[row] == packing.unwritten).all():
                    values[row] = np.nan
                    self.oddities.guessed += Tally(self.width, [packing.unwritten])
        self._seen = [marker for marker in self._seen if marker in markers or np.isnan(marker)]
        size = _PATCH_BYTES // values.itemsize
        height = min(len(values), 255, max(_LEAST_ROWS, size // self.width))  # counted in bytes
        for left in range(0, self.width, size // height):
            span = slice(left, left + size // height)
            for top in range(0, len(values), height):
                band = slice(top, min(top + height, len(values)))
                patch = values[band, span]
                if packing.wrap:
                    np.add(patch, packing.wrap, out=patch, where=patch < 0)
                good, ends = self._blank_markers(patch, markers)
                good, ends = self._blank_beyond(patch, packing, good, ends)
                self._note_ends(patch, ends, rows[band], left)
                if (packing.scale, packing.offset) != (1, 0):
                    patch *= packing.scale
                    patch += packing.offset
                    _keep(patch, good)
                bad = None if good is None else np.logical_not(good, out=good)
                if bad is not None:
                    if packing.doubt and bad.any():
                        raise InputError(packing.doubt)
                    self._count(bad, len(patch), span)
                yield band, span, bad

    def _blank_markers(
        self, patch: Array, markers: dict[float, bool]
    ) -> tuple[Mask | None, tuple[float, float]]:
        """Zero fills and non-finite values. `markers` says which fills are only guessed.

        Returns where the other values are (None for everywhere), and the least and the greatest.
        """
        good, new = None, self._seen
        while True:
            for marker in new:
                other = np.isfinite(patch) if np.isnan(marker) else patch != marker
                if markers.get(marker):
                    count = other.size - int(np.count_nonzero(other))
                    self.oddities.guessed += Tally(count, [marker])
                good = _both(good, other)
            if new:
                _keep(patch, good)
            low, high = _ends(patch)
            if isfinite(low) and isfinite(high):
                near = (mark for mark in markers if low <= mark <= high and mark not in self._seen)
                new = [marker for marker in near if (patch == marker).any()]
            else:
                new = [np.nan]
            if not new:
                return good, (low, high)
            self._seen = self._seen + new

    def _blank_beyond(
        self, patch: Array, packing: Packing, good: Mask | None, ends: tuple[float, float]
    ) -> tuple[Mask | None, tuple[float, float]]:
        """The same for absurd values, and then for those outside the valid range."""
        found = self.oddities
        if (out := _outside(patch, ends, -packing.absurd, packing.absurd, good)) is not None:
            found.absurd = found.absurd.including(patch, out)
            good = _both(good, ~out)
            _keep(patch, good)
            ends = _ends(patch)
        if (out := _outside(patch, ends, *packing.valid, good)) is not None:
            found.invalid = found.invalid.including(patch, out)
            if self.obey_range:
                good = _both(good, ~out)
                _keep(patch, good)
                ends = _ends(patch)
        return good, ends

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
            ends = _ends(patch)
        found.low, found.high = min(found.low, ends[0]), max(found.high, ends[1])

    def _count(self, bad: Mask, height: int, span: slice) -> None:
        if self.holes is None:
            self.holes = np.zeros(self.width, np.uint32)
        counts = bad.view(np.uint8)
        self.holes[span] += (
            np.add.reduce(counts, dtype=np.uint8) if len(bad) > 1 else counts[0] * height
        )


def _ends(patch: Array) -> tuple[float, float]:
    return float(patch.min()), float(patch.max())


def _both(good: Mask | None, other: Mask) -> Mask:
    """One row of it if all are alike, as under a land mask: that is much quicker to use."""
    both = other if good is None else np.logical_and(good, other, out=other)
    return both[:1] if (both[1:] == both[0]).all() else both


def _outside(
    patch: Array, ends: tuple[float, float], low: float, high: float, good: Mask | None
) -> Mask | None:
    """Where good values lie beyond the bounds; None for nowhere."""
    sides = [patch < low] if ends[0] < low else []
    sides += [patch > high] if ends[1] > high else []
    if not sides:
        return None
    out = sides[0] | sides[1] if len(sides) > 1 else sides[0]
    if good is not None:
        out &= good
    return out if out.any() else None


def _keep(patch: Array, good: Mask | None) -> None:
    """Multiplying the bits is quicker than a masked copy, and clears NaN too."""
    if good is not None:
        bits = patch.view(f"u{patch.itemsize}")
        np.multiply(bits, good.astype(bits.dtype) if len(good) == 1 else good, out=bits)
