"""Outlines for a list of cells of which only the centres are known."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from ensketch.ensemble.geometry.scattered import list_areas
from ensketch.ensemble.geometry.sphere import Floats, dot, length, unit_vectors

_MOST_CORNERS = 12


def voronoi_corners(lat: Floats, lon: Floats) -> Floats | None:
    """Cells × corners × xyz, in no order and padded with NaN. None if the centres do not tell.

    A cell on a coast or an edge would spread over the void, and is cut back to its usual size.
    """
    points, areas = unit_vectors(lat, lon), list_areas(lat, lon)[0]
    try:
        hull = ConvexHull(points)  # whose faces' normals are the corners
    except QhullError:
        return None
    if areas is None:
        return None
    order = np.argsort(hull.simplices.ravel(), kind="stable")
    cell, counts = hull.simplices.ravel()[order], np.bincount(hull.simplices.ravel())
    rank = np.arange(len(cell)) - (np.cumsum(counts) - counts)[cell]
    width = min(int(counts.max()), _MOST_CORNERS)
    corners = np.full((len(points), width, 3), np.nan)
    corners[cell, rank * width // np.maximum(counts[cell], width)] = hull.equations[order // 3, :3]
    offsets = corners - points[:, None]
    reach = length(offsets)
    usual = np.fmax(np.sqrt(areas), 1.5 * np.fmin.reduce(reach, axis=1).clip(max=5 * areas**0.5))
    limit = np.where(np.fmax.reduce(reach, axis=1) > 2 * usual, usual, np.inf)[:, None]
    # Along the surface: a corner may lie on the far side of the globe.
    along = offsets - dot(offsets, points[:, None])[..., None] * points[:, None]
    cut = points[:, None] + along * (usual[:, None] / length(along).clip(1e-12))[..., None]
    return np.where((reach > limit)[..., None], cut, corners)
