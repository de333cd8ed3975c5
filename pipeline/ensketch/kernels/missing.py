"""From stored numbers to physical values, with zeros where data is missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.errors import InputError

# NetCDF's default fill and CMIP's, which files often leave undeclared, in both precisions.
SENTINELS = (9.969209968386869e36, 9.96921e36, 1e20, float(np.float32(1e20)))

_PATCH_BYTES = 1 << 21
_LEAST_ROWS = 16  # what is kept for each column is then fetched seldom


@dataclass(frozen=True)
class Packing:
    """How one file encodes its values. `wrap` is added to negative ones of an unsigned type."""

    fills: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    wrap: int = 0
    doubt: str = ""
    """Why a missing value here may be a real one, and so is an error."""
    unwritten: int | None = None
    """A possible value, which is missing only where a whole row holds it."""


class Cleaner:
    """Cleans the blocks of one set of columns and counts what each column misses."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.holes: NDArray[np.uint32] | None = None
        self._seen: list[float] = []  # markers met so far, tried first; NaN is any non-finite

    def clean(
        self, values: NDArray[Any], packing: Packing
    ) -> Iterator[tuple[slice, slice, NDArray[np.bool_] | None]]:
        """Clean in place, a patch at a time, while it is in the cache.

        Yields each patch's rows and columns, and where its values are missing, if anywhere.
        """
        markers = np.unique(np.array([*packing.fills, *SENTINELS], values.dtype)).tolist()
        if packing.unwritten is not None:
            for row in np.flatnonzero(values[:, 0] == packing.unwritten):
                if (values[row] == packing.unwritten).all():
                    values[row] = np.nan
        self._seen = [marker for marker in self._seen if marker in markers or np.isnan(marker)]
        size = _PATCH_BYTES // values.itemsize
        rows = min(len(values), 255, max(_LEAST_ROWS, size // self.width))  # counted in bytes
        for left in range(0, self.width, size // rows):
            span = slice(left, left + size // rows)
            for top in range(0, len(values), rows):
                band = slice(top, min(top + rows, len(values)))
                tile = values[band, span]
                good = self._blank(tile, markers)
                _unpack(tile, packing, good)
                bad = None if good is None else np.logical_not(good, out=good)
                if bad is not None:
                    if packing.doubt and bad.any():
                        raise InputError(packing.doubt)
                    self._count(bad, span)
                yield band, span, bad

    def _blank(self, tile: NDArray[Any], markers: list[float]) -> NDArray[np.bool_] | None:
        """Zero the missing values. Returns where the others are, or None if that is everywhere."""
        good = _without(tile, self._seen, None)
        low, high = float(tile.min()), float(tile.max())
        if not np.isfinite([low, high]).all():
            self._seen.append(np.nan)
            good = _without(tile, [np.nan], good)
            low, high = float(tile.min()), float(tile.max())
        suspects = [mark for mark in markers if low <= mark <= high and mark not in self._seen]
        found = [marker for marker in suspects if (tile == marker).any()]
        self._seen += found
        return _without(tile, found, good)

    def _count(self, bad: NDArray[np.bool_], span: slice) -> None:
        if self.holes is None:
            self.holes = np.zeros(self.width, np.uint32)
        counts = bad.view(np.uint8)
        self.holes[span] += np.add.reduce(counts, dtype=np.uint8) if len(bad) > 1 else counts[0]


def _without(
    tile: NDArray[Any], markers: list[float], good: NDArray[np.bool_] | None
) -> NDArray[np.bool_] | None:
    for marker in markers:
        other = np.isfinite(tile) if np.isnan(marker) else tile != marker
        good = other if good is None else np.logical_and(good, other, out=other)
    if markers:
        _keep(tile, good)
    return good


def _keep(tile: NDArray[Any], good: NDArray[np.bool_] | None) -> None:
    """Multiplying the bits is quicker than a masked copy, and clears NaN too."""
    if good is not None:
        bits = tile.view(f"u{tile.itemsize}")
        np.multiply(bits, good, out=bits)


def _unpack(tile: NDArray[Any], packing: Packing, good: NDArray[np.bool_] | None) -> None:
    if packing.wrap:
        tile[tile < 0] += packing.wrap
    if (packing.scale, packing.offset) != (1, 0):
        tile *= packing.scale
        tile += packing.offset
        _keep(tile, good)
