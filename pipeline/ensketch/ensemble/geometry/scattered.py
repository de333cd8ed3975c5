"""The areas of a list of cells, from their centres alone. The list need not cover the globe."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, KDTree, QhullError

from ensketch.ensemble.geometry.spacing import TURN, bands, is_even
from ensketch.ensemble.geometry.sphere import Floats, dot, length, triangle_areas, unit_vectors

MOST_TRIANGULATED = 400_000
_TICKS = 3_600_000_000  # in a turn: centres within a centimetre are one
_PATCH, _OVERLAP = 96, 3
_TREND = 16
_FRINGE = 4
_UNTIDY = 0.1  # the median excess of a triangle's radius; a model's mesh has less
_ISLAND = 2.5  # usual radii, which one triangle in a thousand exceeds by chance
_REACH = 8
_BATCH = 1 << 12


def list_areas(lat: Floats, lon: Floats) -> tuple[Floats | None, str]:
    """Each cell's area, or None if the centres do not tell; and the name of the method.

    That is "regular" for cells of an evenly spaced grid, "rings", "Voronoi" or "density".
    Cells with one centre share its area.
    """
    rows = np.rint((lat + np.pi / 2).clip(0, np.pi) * (_TICKS / TURN)).astype(np.int64)
    columns = np.rint(lon * (_TICKS / TURN)).astype(np.int64) % _TICKS
    columns[_on_pole(lat)] = 0
    places, which, counts = np.unique(
        rows * _TICKS + columns, return_inverse=True, return_counts=True
    )
    lat, lon = places // _TICKS * (TURN / _TICKS) - np.pi / 2, places % _TICKS * (TURN / _TICKS)
    areas, method = _on_rings(lat, lon)
    if areas is None:
        points = unit_vectors(lat, lon)
        few = len(points) <= MOST_TRIANGULATED
        areas, method = (_voronoi(points), "Voronoi") if few else (_by_density(points), "density")
    if method == "regular" and (counts[~_on_pole(lat)] > 1).any():
        method = "rings"
    return None if areas is None else (areas / counts)[which], method


def _on_pole(lat: Floats) -> NDArray[np.bool_]:
    return np.abs(lat) > np.pi / 2 - 1e-7


def _on_rings(lat: Floats, lon: Floats) -> tuple[Floats | None, str]:
    """For sorted cells at even steps along parallels, as on reduced Gaussian and HEALPix grids."""
    starts = np.flatnonzero(np.diff(lat, prepend=-np.inf))
    counts, rings = np.diff(starts, append=len(lat)), lat[starts]
    if len(rings) > 2 * np.sqrt(len(lat)):
        return None, ""
    if (len(rings) + 1) ** 2 * 3 == 4 * len(lat) and counts[0] == counts[-1] == 4:  # all of HEALPix
        return np.full(len(lat), 2 * TURN / len(lat)), "rings"
    gaps = np.diff(lon, append=0)
    gaps[starts + counts - 1] = lon[starts] + TURN - lon[starts + counts - 1]
    adjacent = gaps < 1.5 * np.repeat(np.minimum.reduceat(gaps, starts), counts)
    pairs = np.add.reduceat(adjacent, starts, dtype=np.intp)
    steps = np.add.reduceat(gaps * adjacent, starts) / pairs
    multiples = gaps / np.repeat(steps, counts)
    whole = np.abs(multiples - multiples.round()) < 0.03 * multiples
    sure = pairs > 1  # a few cells among land need not be neighbours
    if whole.mean() < 0.99 or adjacent.mean() < 0.4 or not sure.any():
        return None, ""
    steps = np.interp(rings, rings[sure], steps[sure])
    regular = is_even(rings) and np.ptp(steps) < 0.01 * steps.min()
    steps[_on_pole(rings)] = np.minimum(TURN, (steps * counts.max())[_on_pole(rings)])
    return np.repeat(bands(rings) * steps, counts), "regular" if regular else "rings"


def _voronoi(points: Floats) -> Floats | None:
    """Voronoi areas. A cell on a coast or an edge would spread over the void, so it is sized
    like the inner cells nearest to it."""
    try:
        hull = ConvexHull(points)  # whose faces are the Delaunay triangles
    except QhullError:  # too few, or all on one circle
        return None
    triangles, centres = hull.simplices, hull.equations[:, :3]
    a, b, c = (points[corner] for corner in triangles.T)
    turn = np.sign(dot(np.cross(b - a, c - a), centres))
    wedges = np.stack([triangle_areas(p, q, centres) for p, q in ((a, b), (b, c), (c, a))], axis=1)
    wedges *= turn[:, None]
    shares = (wedges + np.roll(wedges, 1, axis=1)) / 2
    areas = np.bincount(triangles.ravel(), shares.ravel(), len(points)).astype(np.float64)
    inner = areas > 0
    void = _over_voids(hull, length(a - centres), np.roll(wedges, -1, axis=1) < 0)
    inner[triangles[void]] = False
    if not inner.any():
        return None
    areas[~inner] = _continued(points[inner], areas[inner], points[~inner])
    return areas


def _continued(known: Floats, areas: Floats, places: Floats) -> Floats:
    """The areas at `places`, by the trend among the nearest known cells, followed only so far."""
    _, nearest = KDTree(known).query(places, range(1, min(_TREND, len(known)) + 1))
    near, mean = known[nearest], areas[nearest].mean(axis=1)
    middle = near.mean(axis=1)
    near -= middle[:, None]
    moments = near.transpose(0, 2, 1) @ near
    damping = 0.02 * np.trace(moments, axis1=1, axis2=2)[:, None, None] + 1e-30
    pull = near.transpose(0, 2, 1) @ np.log(areas[nearest])[..., None]
    slopes = np.linalg.solve(moments + damping * np.eye(3), pull)[..., 0]
    return np.asarray(mean * np.exp(dot(slopes, places - middle).clip(-0.3, 0.3)))


def _over_voids(hull: ConvexHull, radii: Floats, beyond: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Triangles whose empty circles are far larger than the others at one of their corners.

    `beyond` says whether the circle's centre lies across the side that faces each corner.
    """
    triangles, count = hull.simplices, hull.npoints
    corners, thrice = triangles.ravel(), np.repeat(radii, 3)
    least = np.full(count, np.inf)
    np.minimum.at(least, corners, thrice)
    excess = np.log(radii / least[triangles].min(axis=1))
    curvature = np.bincount(corners, 1 / thrice, count) / np.bincount(corners, None, count).clip(1)
    width = radii * curvature[triangles].max(axis=1)
    # On a tidy mesh one absent cell stands out. Among haphazard points, only a wide void does.
    void = (excess > max(0.3, 6 * float(np.median(excess)))) | (width > 7) | (radii > np.sqrt(2))
    if np.median(excess) > _UNTIDY:
        gaps = radii / _usual_radii(triangles, radii, void)
        # Among random points, a circle with room for n of them is empty about once in e^n, and the
        # usual one has room for 1.5. Where there is land at all, lesser gaps are likely land too.
        if 1.5 * gaps.max() ** 2 > np.log(count) + 10:
            void |= gaps > _ISLAND
    joins = beyond | (width > 2.5)[:, None]
    for _ in range(_FRINGE):
        void |= (void[hull.neighbors] & joins).any(axis=1)
    return np.asarray(void)


def _usual_radii(triangles: NDArray[np.intc], radii: Floats, void: NDArray[np.bool_]) -> Floats:
    """For each triangle, the geometric mean of the radii within a few steps, outside the voids."""
    corners = triangles.ravel()
    counts = np.bincount(corners).clip(1)

    def smoothed(values: Floats) -> Floats:
        for _ in range(_REACH):
            values = (np.bincount(corners, np.repeat(values, 3)) / counts)[triangles].mean(axis=1)
        return values

    usual = radii
    for _ in range(3):  # voids that are not yet known would pass for the rule
        known = (~void & (radii <= _ISLAND * usual)).astype(np.float64)
        usual = np.exp(smoothed(known * np.log(radii)) / smoothed(known).clip(1e-30))
    return usual


def _by_density(points: Floats) -> Floats | None:
    """The mean area in the patches of neighbours that hold each cell, or in the nearest one."""
    tree = KDTree(points, 32, balanced_tree=False, compact_nodes=False)
    seeds = points[tree.indices[:: _PATCH // _OVERLAP]]
    sums, counts, found = np.zeros(len(points)), np.zeros(len(points)), np.empty(len(seeds))
    for start in range(0, len(seeds), _BATCH):
        _, members = tree.query(seeds[start : start + _BATCH], _PATCH, workers=-1)
        patches = points[members]
        areas, core = _area_each(patches), _area_each(patches[:, : _PATCH // 2])
        filled = np.abs(areas - core) < 0.2 * core  # else the patch reaches across a void
        found[start : start + _BATCH] = np.where(filled, areas, 0)
        np.add.at(sums, members[filled].ravel(), np.repeat(areas[filled], _PATCH))
        np.add.at(counts, members[filled].ravel(), 1.0)
    if not found.any():
        return None
    _, nearest = KDTree(seeds[found > 0]).query(points[counts == 0])
    sums[counts == 0] = found[found > 0][nearest]
    return np.asarray(sums / counts.clip(1))


def _area_each(patches: Floats) -> Floats:
    """A patch is measured as the ellipse with its second moments, which a coast hardly biases."""
    count = patches.shape[1]
    offsets = patches - np.full((1, count), 1 / count) @ patches
    moments = np.linalg.eigvalsh(offsets.transpose(0, 2, 1) @ offsets / count)
    return np.asarray(2 * TURN * np.sqrt(np.abs(moments[:, 1] * moments[:, 2])) / count)
