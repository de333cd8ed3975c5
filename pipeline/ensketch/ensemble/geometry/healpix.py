"""The centres of HEALPix cells, which files give by number alone."""

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.geometry.sphere import Floats

Numbers = NDArray[np.int64]

_BATCH = 1 << 16


def centres(cells: Numbers, side: int, nested: bool) -> tuple[Floats, Floats]:
    """Latitudes and longitudes in degrees, on the grid of 12·side² cells."""
    rings = np.arange(4 * side)
    from_pole = np.minimum(rings, 4 * side - rings) / side
    height = np.where(from_pole < 1, 1 - from_pole**2 / 3, (2 - from_pole) * 2 / 3)
    parallels = np.degrees(np.arcsin(height)) * np.sign(2 * side - rings)
    lat, lon = np.empty((2, len(cells)))
    for start in range(0, len(cells), _BATCH):
        some = slice(start, start + _BATCH)
        ring, east = (_nested if nested else _ringed)(cells[some], side)
        lat[some], lon[some] = parallels[ring], east % 360
    return lat, lon


def _nested(cells: Numbers, side: int) -> tuple[Numbers, Floats]:
    """The ring from the north and the longitude. A number's bits alternate between two axes."""
    face, within = np.divmod(cells, side**2)
    x, y = np.zeros_like(cells), np.zeros_like(cells)
    for bit in range(side.bit_length() - 1):
        x |= (within >> bit) & (1 << bit)
        y |= (within >> (bit + 1)) & (1 << bit)
    tier = face // 4
    ring = (tier + 2) * side - x - y - 1
    quarter = np.minimum(side, np.minimum(ring, 4 * side - ring))
    return ring, 45 * (2 * (face % 4) + (tier != 1) + (x - y) / quarter)


def _ringed(cells: Numbers, side: int) -> tuple[Numbers, Floats]:
    rings = np.arange(1, 4 * side)
    counts = 4 * np.minimum(side, np.minimum(rings, rings[::-1]))
    starts = np.cumsum(counts) - counts
    shifts = np.where((counts < 4 * side) | ((rings - side) % 2 == 0), 0.5, 0)
    at = np.searchsorted(starts, cells, "right") - 1
    return rings[at], 360 * (cells - starts[at] + shifts[at]) / counts[at]
