"""Which cell lies under each pixel.

The search runs on the sphere, so seams, poles and folds need no care, whatever the grid.
"""

import numpy as np
from scipy.spatial import KDTree

from ensketch.array_types import Array
from ensketch.ensemble.geometry.sphere import unit_vectors
from ensketch.figures.views import View

_PIXELS = 200_000
_NEIGHBOURS = 6
_MOST_NEIGHBOURS = 100
_SAMPLE = 20_000
_SLACK = 2


def cells_under_pixels(lon: Array, lat: Array, view: View, empty: Array | None = None) -> Array:
    """Flat cell numbers, in rows from the bottom: −1 off the grid, −2 off the view.

    An `empty` cell gives way to another at its place, as a halo does to the cell that it copies.
    """
    points = _unit_vectors(lon, lat)
    known = np.isfinite(points).all(axis=-1).ravel()
    numbers, centres = np.flatnonzero(known), points.reshape(-1, 3)[known]
    diagonals = _diagonals(points).ravel()[known] if lon.ndim == 2 else None
    if empty is not None and diagonals is not None:
        centres *= (
            1 + 0.1 * (empty.ravel()[known] * np.nan_to_num(diagonals).clip(max=0.02))[:, None]
        )
    tree = KDTree(centres, balanced_tree=False)
    fence = _fence(points, tree) if lon.ndim == 2 else np.empty((0, 3))

    def reach(cells: Array) -> Array:
        return _list_reach(tree, cells) if diagonals is None else diagonals[cells]

    pixels = _unit_vectors(*view.to_sphere(*pixels_of(view)))
    inside = np.isfinite(pixels).all(axis=-1)
    some = np.arange(0, len(centres), 1 + len(centres) // _SAMPLE)
    farthest = float(np.nanquantile(reach(some), 0.999, method="lower")) * _SLACK
    distance, nearest = tree.query(pixels[inside], distance_upper_bound=farthest)
    nearest = nearest.clip(max=len(numbers) - 1)
    shown, which = np.unique(nearest, return_inverse=True)
    beyond = np.isinf(distance) | (distance > reach(shown)[which])
    if len(fence):
        beyond |= KDTree(fence).query(pixels[inside], distance_upper_bound=farthest)[0] < distance
    cells = np.full(inside.shape, -2)
    cells[inside] = np.where(beyond, -1, numbers[nearest])
    return cells


def pixels_of(view: View) -> tuple[Array, ...]:
    """The x and the y of each pixel on the page."""
    left, right, bottom, top = view.extent
    shape = np.clip((top - bottom) * view.stretch / (right - left), 0.05, 20)
    columns, rows = round((_PIXELS / shape) ** 0.5), round((_PIXELS * shape) ** 0.5)
    across = left + (right - left) * (np.arange(columns) + 0.5) / columns
    return tuple(np.meshgrid(across, bottom + (top - bottom) * (np.arange(rows) + 0.5) / rows))


def _unit_vectors(lon: Array, lat: Array) -> Array:
    return unit_vectors(np.radians(lat), np.radians(lon))


def _list_reach(tree: KDTree, cells: Array) -> Array:
    """How far these cells of a list extend: by their neighbours, of which thin cells need more."""
    reach = np.empty(len(cells))
    left, count = np.arange(len(cells)), _NEIGHBOURS + 1
    while len(left):
        centres = tree.data[cells[left]]
        distances, near = tree.query(centres, range(1, min(count, tree.n) + 1))
        reach[left] = 0.7 * distances[:, -1]
        offsets = tree.data[near] - centres[:, None]
        spread = np.linalg.eigvalsh(offsets.transpose(0, 2, 1) @ offsets)
        in_line = (spread[:, 1] < 0.03 * spread[:, 2]) & (count < _MOST_NEIGHBOURS)
        left, count = left[in_line], 2 * count
    return reach


def _diagonals(points: Array) -> Array:
    """A little over each cell's half diagonal."""
    sides = [np.linalg.norm(np.gradient(points, axis=axis), axis=-1) for axis in (0, 1)]
    return np.asarray(0.7 * np.hypot(*sides))


def _fence(points: Array, tree: KDTree) -> Array:
    """Points one cell outside the grid, except where it closes on itself. They end edge cells."""
    turned = points.swapaxes(0, 1)
    edges = np.concatenate([points[0], points[-1], turned[0], turned[-1]])
    steps = edges - np.concatenate([points[1], points[-2], turned[1], turned[-2]])
    known = np.isfinite(steps).all(axis=1)
    outside = edges[known] + steps[known]
    outside /= np.linalg.norm(outside, axis=1, keepdims=True)
    return np.asarray(outside[tree.query(outside)[0] > 0.7 * np.linalg.norm(steps[known], axis=1)])
