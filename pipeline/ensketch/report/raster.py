"""Which cell lies under each pixel.

The search runs on the sphere, so seams, poles and folds need no care, whatever the grid.
"""

import numpy as np
from scipy.spatial import KDTree

from ensketch.report.views import Values, View

_PIXELS = 200_000
_NEIGHBOURS = 6


def cells_under_pixels(lon: Values, lat: Values, view: View) -> Values:
    """Flat cell numbers, in rows from the bottom: −1 off the grid, −2 off the view."""
    points = _unit_vectors(lon, lat)
    known = np.isfinite(points).all(axis=-1).ravel()
    numbers, centres = np.flatnonzero(known), points.reshape(-1, 3)[known]
    tree = KDTree(centres, balanced_tree=False)
    if lon.ndim == 2:
        reach, fence = _diagonals(points).ravel()[known], _fence(points, tree)
    else:
        reach, fence = 0.7 * tree.query(centres, [_NEIGHBOURS + 1])[0][:, 0], np.empty((0, 3))
    pixels = _unit_vectors(*view.to_sphere(*_pixels(view)))
    inside = np.isfinite(pixels).all(axis=-1)
    farthest = float(np.nanquantile(reach, 0.99))
    distance, nearest = tree.query(pixels[inside], distance_upper_bound=farthest)
    nearest = nearest.clip(max=len(numbers) - 1)
    beyond = np.isinf(distance) | (distance > reach[nearest])
    if len(fence):
        beyond |= KDTree(fence).query(pixels[inside], distance_upper_bound=farthest)[0] < distance
    cells = np.full(inside.shape, -2)
    cells[inside] = np.where(beyond, -1, numbers[nearest])
    return cells


def _pixels(view: View) -> tuple[Values, ...]:
    left, right, bottom, top = view.extent
    shape = np.clip((top - bottom) * view.stretch / (right - left), 0.05, 20)
    columns, rows = round((_PIXELS / shape) ** 0.5), round((_PIXELS * shape) ** 0.5)
    across = left + (right - left) * (np.arange(columns) + 0.5) / columns
    return tuple(np.meshgrid(across, bottom + (top - bottom) * (np.arange(rows) + 0.5) / rows))


def _unit_vectors(lon: Values, lat: Values) -> Values:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def _diagonals(points: Values) -> Values:
    """A little over each cell's half diagonal."""
    sides = [np.linalg.norm(np.gradient(points, axis=axis), axis=-1) for axis in (0, 1)]
    return np.asarray(0.7 * np.hypot(*sides))


def _fence(points: Values, tree: KDTree) -> Values:
    """Points one cell outside the grid, except where it closes on itself. They end edge cells."""
    turned = points.swapaxes(0, 1)
    edges = np.concatenate([points[0], points[-1], turned[0], turned[-1]])
    steps = edges - np.concatenate([points[1], points[-2], turned[1], turned[-2]])
    known = np.isfinite(steps).all(axis=1)
    outside = edges[known] + steps[known]
    outside /= np.linalg.norm(outside, axis=1, keepdims=True)
    return np.asarray(outside[tree.query(outside)[0] > 0.7 * np.linalg.norm(steps[known], axis=1)])
