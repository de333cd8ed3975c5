"""The widths of cells along an axis of latitudes or longitudes, in radians."""

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.geometry.sphere import Floats

TURN = 2 * np.pi
_EVEN = 0.02  # Gaussian latitudes are within 1%, and there cos(latitude) is the quadrature weight
_ROUNDING = 1e-6  # of a float32 angle


def _sides(ordered: Floats) -> tuple[Floats, Floats]:
    """The step before and after each value. At an end or a gap, the other side's stands in."""
    steps = np.diff(ordered)
    around = np.pad(steps, 2, mode="reflect")
    far_left, left, right, far_right = (around[at : at + len(steps)] for at in (0, 1, 3, 4))
    steady = np.isclose(far_left, left, rtol=0.1) & np.isclose(far_right, right, rtol=0.1)
    gap = steady & (steps > 1.9 * np.maximum(left, right))
    before, after = np.where(gap, right, steps), np.where(gap, left, steps)
    return np.r_[steps[0], before], np.r_[after, steps[-1]]


def is_even(ordered: Floats) -> bool:
    """Whether rising values have one step, but for rounding and for stretches that are cut out."""
    if len(ordered) < 3:
        return True
    steps = np.concatenate(_sides(ordered))
    step = np.median(steps)
    printed = min(np.radians(0.0101), step / 4)  # to two decimals
    rounded = np.abs(np.degrees(ordered) - np.degrees(ordered).round(2)).max() < 1e-4
    return bool(np.abs(steps - step).max() <= max(_EVEN * step, printed * rounded) + _ROUNDING)


def bands(lat: Floats) -> Floats:
    """The area for each radian of longitude, at distinct rising latitudes."""
    if len(lat) < 2:
        return np.ones(len(lat))
    before, after = _sides(lat)
    if is_even(lat):
        step = np.median(after)
        return np.asarray(np.maximum(step * np.cos(lat), step**2 / 8))  # a cap on a pole
    south, north = lat - before / 2, lat + after / 2
    if lat[0] - before[0] < -np.pi / 2:
        south[0] = -np.pi / 2
    if lat[-1] + after[-1] > np.pi / 2:
        north[-1] = np.pi / 2
    return np.asarray(np.sin(north) - np.sin(south))


def meridians(lon: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """The distinct longitudes eastward from the widest gap, and which of them each one given is."""
    order = np.argsort(lon % TURN)
    around = lon[order] % TURN
    gaps = np.diff(around, prepend=around[-1] - TURN)
    start = int(gaps.argmax())
    order, gaps = np.roll(order, -start), np.roll(gaps, -start)
    new = gaps > min(2 * _ROUNDING, _EVEN * np.quantile(gaps, 0.75, method="lower"))
    which = np.empty(len(lon), np.intp)
    which[order] = np.cumsum(new) - 1
    return around[start] + (np.cumsum(gaps) - gaps[0])[new], which


def _around(ordered: Floats) -> tuple[Floats, Floats]:
    """`_sides` for distinct rising longitudes, which may or may not close the circle."""
    before, after = _sides(ordered)
    outside = TURN - (ordered[-1] - ordered[0])
    if outside < 1.9 * max(before[0], after[-1]):
        before[0] = after[-1] = outside
    return before, after


def widths(ordered: Floats) -> Floats:
    """For distinct rising longitudes."""
    return np.asarray(np.add(*_around(ordered)) / 2)


def parallels(lat: Floats) -> Floats | None:
    """The two bounds of each row, halfway to its neighbours. None for a single row."""
    rows, which = np.unique(lat, return_inverse=True)
    if len(rows) < 2 or np.isnan(rows).any():
        return None
    before, after = _sides(rows)
    south, north = rows - before / 2, rows + after / 2
    if rows[0] - before[0] < -np.pi / 2 - _ROUNDING:
        south[0] = -np.pi / 2
    if rows[-1] + after[-1] > np.pi / 2 + _ROUNDING:
        north[-1] = np.pi / 2
    return np.stack([south, north], axis=-1)[which]


def sectors(lon: Floats) -> Floats | None:
    """The same for each column."""
    if len(np.unique(lon)) < 2 or np.isnan(lon).any():
        return None
    columns, which = meridians(lon)
    before, after = _around(columns)
    return np.stack([columns - before / 2, columns + after / 2], axis=-1)[which]
