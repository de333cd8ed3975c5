"""Points and polygons on the unit sphere. Angles are in radians, and areas in steradians."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_BATCH = 1 << 15


def unit_vectors(lat: Floats, lon: Floats) -> Floats:
    """x, y and z along a new last axis."""
    radius = np.cos(lat)
    return np.stack([radius * np.cos(lon), radius * np.sin(lon), np.sin(lat)], axis=-1)


def angles(points: Floats) -> tuple[Floats, Floats]:
    """The latitudes and longitudes of vectors along the last axis, of any length."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)


def dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", a, b))


def length(a: Floats) -> Floats:
    return np.sqrt(dot(a, a))


def triangle_areas(a: Floats, b: Floats, c: Floats) -> Floats:
    """Positive where the corners run anticlockwise, seen from outside."""
    volume = dot(a, np.cross(b - a, c - a))  # differences keep a small triangle's digits
    return np.asarray(2 * np.arctan2(volume, 1 + dot(a, b) + dot(b, c) + dot(c, a)))


def polygons(lat: Floats, lon: Floats) -> tuple[Floats, Floats]:
    """The area and the middle (a unit vector) of each row of corners. NaN pads a short row."""
    areas, middles = np.empty(len(lat)), np.empty((len(lat), 3))
    for start in range(0, len(lat), _BATCH):
        rows = slice(start, start + _BATCH)
        corners = unit_vectors(lat[rows], lon[rows])
        known = np.isfinite(corners[..., :1])
        total = np.where(known, corners, 0).sum(axis=1)
        with np.errstate(invalid="ignore"):
            middles[rows] = total / length(total)[:, None]
        corners = np.where(known, corners, corners[:, :1])
        fan = triangle_areas(corners[:, :1], corners[:, 1:-1], corners[:, 2:])
        net, gross = np.abs(fan.sum(axis=1)), np.abs(fan).sum(axis=1)
        # Corners that are listed row by row, not around the cell, make halves that cancel.
        areas[rows] = np.where(4 * net < gross, gross, net)
    return areas, middles


def in_radians(units: str) -> bool:
    return units.lower().startswith("rad")


def radians(values: ArrayLike, units: str) -> Floats:
    """Latitudes or longitudes in radians, with NaN for what can only be an undeclared fill."""
    angle = np.array(values, np.float64)
    angle[np.abs(angle) > 900] = np.nan
    return angle if in_radians(units) else np.deg2rad(angle, out=angle)
