"""Curvilinear grids: cells in rows and columns, perhaps on several faces, with known centres."""

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.geometry.sphere import Floats, dot, length, unit_vectors

_JUMP = 3  # a step this many times its neighbour crosses a seam between faces or basins
_BORDER = 6  # halos and folds, and the cells that they copy, lie this near an edge
_SAME = 0.05  # of a step
_SLANT, _LAGS = np.sqrt([0.2, 0.3, 0.5]), 8
_SAMPLE = 2000
_BATCH = 1 << 13


def surface_axes(lat: Floats, lon: Floats) -> tuple[int, int] | None:
    """The two axes along which cells are neighbours, or None if the array is a mere list."""
    picks = np.random.default_rng(0).integers(lat.size, size=_SAMPLE)
    at = list(np.unravel_index(picks, lat.shape))
    steps = {}
    for axis in (axis for axis, size in enumerate(lat.shape) if size > 1):
        first = np.minimum(at[axis], max(0, lat.shape[axis] - 3))
        runs = (
            (*at[:axis], first + ahead, *at[axis + 1 :]) for ahead in range(min(3, lat.shape[axis]))
        )
        moves = np.diff([unit_vectors(lat[run], lon[run]) for run in runs], axis=0)
        moves = moves[:, (length(moves) > 0).all(axis=0)]
        if moves.size and np.median(length(moves[-1] - moves[0]) / length(moves[0])) < 0.8:
            steps[axis] = np.median(length(moves[0]))
    nearest = sorted(sorted(steps, key=steps.__getitem__)[:2])
    return (nearest[0], nearest[1]) if len(nearest) == 2 else None


def _blank(lat: Floats, lon: Floats) -> NDArray[np.bool_]:
    """Cells in a run of three at one place, as models write for the land that they skip."""
    blank = np.zeros(lat.shape, bool)
    for axis in (-2, -1):
        y, x = (np.moveaxis(each, axis, 0) for each in (lat, lon))
        out = np.moveaxis(blank, axis, 0)
        same = (y[1:] == y[:-1]) & ((x[1:] == x[:-1]) | (np.abs(y[1:]) > np.pi / 2 - 1e-9))
        run = same[1:] & same[:-1]
        for part in (out[:-2], out[1:-1], out[2:]):
            part |= run
    return blank


def _tangents(points: Floats, axis: int) -> Floats:
    """The mean of the steps to each side, or the shorter alone at an edge, a hole or a seam."""
    steps = np.diff(np.moveaxis(points, axis, 0), axis=0)
    steps = np.concatenate([steps[:1], steps, steps[-1:]])
    sizes = length(steps)
    sizes[~(sizes > 0)] = np.inf
    steps[np.isinf(sizes)] = 0
    back, ahead = sizes[:-1] <= _JUMP * sizes[1:], sizes[1:] <= _JUMP * sizes[:-1]
    share = (back / (back + 0.0 + ahead))[..., None]
    return np.asarray(np.moveaxis(share * steps[:-1] + (1 - share) * steps[1:], 0, axis))


def lattice_areas(lat: Floats, lon: Floats) -> Floats:
    """Areas from the steps along the last two axes, or zeros if no cell has steps along both."""
    blank = _blank(lat, lon)
    lat = np.where(blank, np.nan, lat)
    areas, rows = np.empty(lat.shape), lat.shape[-2]
    batch = max(16, _BATCH * rows // lat.size)
    for start in range(0, rows, batch):
        low = max(0, start - 1)
        wide = np.s_[..., low : start + batch + 1, :]
        points = unit_vectors(lat[wide], lon[wide])
        found = length(np.cross(_tangents(points, -3), _tangents(points, -2)))
        areas[..., start : start + batch, :] = found[..., start - low : start - low + batch, :]
    unsized = areas == 0
    if (unsized & ~blank & np.isfinite(lat + lon)).any():  # as in a strait, if land has no place
        from scipy.ndimage import distance_transform_edt

        nearest = distance_transform_edt(unsized, return_distances=False, return_indices=True)
        areas = areas[tuple(nearest)]
    if blank.any() and not unsized.all():
        areas[blank] = 0.01 * np.median(areas[~unsized])  # slivers at a pole, if they have data
    return areas


def corners(lat: Floats, lon: Floats) -> Floats:
    """Four vectors for each cell, half a step from its centre along both of the last two axes."""
    points = unit_vectors(np.where(_blank(lat, lon), np.nan, lat), lon)
    down, across = _tangents(points, -3) / 2, _tangents(points, -2) / 2
    return np.stack([points + a * down + b * across for a in (-1, 1) for b in (-1, 1)], axis=-2)


def copies(lat: Floats, lon: Floats) -> NDArray[np.bool_]:
    """Cells that lie where another does. The one farthest from an edge is the original."""
    lat = np.where(_blank(lat, lon), np.nan, lat)
    down, across = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in lat.shape[-2:])
    near = (down < _BORDER)[:, None] | (across < _BORDER)
    at = np.nonzero(near & np.isfinite(lat + lon))
    found = np.zeros(lat.shape, bool)
    if len(at[0]) < 2:
        return found
    order = np.argsort(-(down[at[-2]].clip(max=_BORDER) + across[at[-1]]), kind="stable")
    *face, row, column = at = tuple(each[order] for each in at)
    points = unit_vectors(lat[at], lon[at])
    beside = (*face, np.abs(row - 1), column), (*face, row, np.abs(column - 1))
    step = np.fmin(*(length(unit_vectors(lat[each], lon[each]) - points) for each in beside))
    # In order along a slanting line, a cell and its copies are next to each other, or nearly.
    line, again = np.argsort(dot(points, _SLANT)), np.zeros(len(points), bool)
    points, reach = points[line], _SAME * step[line]
    for lag in range(1, _LAGS):
        same = length(points[lag:] - points[:-lag]) <= np.fmin(reach[lag:], reach[:-lag])
        again[np.maximum(line[lag:], line[:-lag])[same]] = True
    found[at] = again
    return found
