"""The areas in which the cells of two grids overlap on the sphere.

They are measured in the plane of longitude and sin(latitude), which keeps areas. There a box
between parallels and meridians is a rectangle, and a great circle is followed in short steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, hstack, kron

from ensketch.array_types import Array
from ensketch.ensemble.geometry.spacing import TURN
from ensketch.ensemble.geometry.sphere import Floats, dot, unit_vectors

Numbers = NDArray[np.intp]

_ROUNDING = 1e-6  # of a float32 angle: boxes that overlap by less only touch
_SLIVER = 1e-8  # of a polygon's area
_STEP = np.radians(0.5)  # of longitude: an edge then strays by a thousandth of its length at most
_MOST_HALVINGS = 16  # an edge through a pole turns by 180° however short it is
_TURNS = TURN * np.arange(-1, 3)
_BATCH = 1 << 14


class Boxes(NamedTuple):
    """Rows × columns of cells, by the two rising bounds of each row and of each column."""

    lat: Floats
    lon: Floats


class Polygons(NamedTuple):
    """A row of corners for each cell, in any order, joined by great circles. NaN is no corner."""

    lat: Floats
    lon: Floats


def overlaps(a: Boxes | Polygons, b: Boxes | Polygons) -> csr_array:
    """The steradians that each cell of `a` shares with each of `b`."""
    if isinstance(b, Boxes):
        return _of_boxes(a, b) if isinstance(a, Boxes) else overlaps(b, a).T.tocsr()
    measure = _in_boxes(a) if isinstance(a, Boxes) else _in_polygons(a)
    parts = []
    for start in range(0, len(b.lat), _BATCH):
        rings = _Rings.of(*(each[start : start + _BATCH] for each in b))
        part = abs(measure(rings).tocsc())
        part.data *= part.data > _SLIVER * np.repeat(rings.areas(), np.diff(part.indptr))
        part.eliminate_zeros()
        parts.append(part)
    return hstack(parts, format="csc").tocsr()


def _of_boxes(a: Boxes, b: Boxes) -> csr_array:
    def shared(ours: Floats, theirs: Floats) -> tuple[Numbers, Numbers, Floats]:
        i, j = _meeting(ours, theirs)
        ends = np.c_[np.maximum(ours[i, 0], theirs[j, 0]), np.minimum(ours[i, 1], theirs[j, 1])]
        least = np.minimum(np.diff(ours[i]), np.diff(theirs[j]))[:, 0] / 100
        real = np.diff(ends)[:, 0] > np.minimum(_ROUNDING, least)
        return i[real], j[real], ends[real]

    i, j, ends = shared(a.lat, b.lat)
    rows = coo_array((np.diff(np.sin(ends))[:, 0], (i, j)), (len(a.lat), len(b.lat)))
    i, j, ends = shared(_in_first_turn(a.lon), _around(b.lon))
    columns = coo_array((np.diff(ends)[:, 0], (i, j % len(b.lon))), (len(a.lon), len(b.lon)))
    return kron(rows, columns, format="csr")


def _in_first_turn(spans: Floats) -> Floats:
    return spans - spans[:, :1] // TURN * TURN


def _around(spans: Floats) -> Floats:
    """The spans of longitude again for each turn that another may reach."""
    return (_in_first_turn(spans) + _TURNS[:, None, None]).reshape(-1, 2)


def _meeting(ours: Floats, theirs: Floats) -> tuple[Numbers, Numbers]:
    """The pairs of spans that overlap, ordered by ours."""
    order = np.argsort(theirs[:, 0])
    first = np.searchsorted(np.fmax.accumulate(theirs[order, 1]), ours[:, 0], "right")
    i, at = _counting(first, np.searchsorted(theirs[order, 0], ours[:, 1]) - first)
    return i, order[at]


def _counting(starts: Numbers, counts: Numbers) -> tuple[Numbers, Numbers]:
    """So many numbers from each start on, after the place of that start."""
    counts = counts.clip(0)
    owner = np.repeat(np.arange(len(starts)), counts)
    return owner, np.arange(len(owner)) + (starts + counts - np.cumsum(counts))[owner]


class _Rings(NamedTuple):
    """Closed outlines in the plane, laid end to end."""

    x: Floats
    y: Floats
    cell: Numbers
    starts: Numbers

    @classmethod
    def of(cls, lat: Floats, lon: Floats) -> "_Rings":
        corners = _in_order(unit_vectors(lat, lon))
        points = np.concatenate([corners, corners[:, :1]], axis=1).reshape(-1, 3)
        cell = np.repeat(np.arange(len(lat)), corners.shape[1] + 1)
        for halvings in range(_MOST_HALVINGS + 1):
            x = np.arctan2(points[:, 1], points[:, 0])
            turns = np.round(np.diff(x) / TURN)
            steps = np.abs(np.diff(x) - TURN * turns) * (np.diff(cell) == 0)
            long = np.flatnonzero(steps > _STEP)
            if not len(long) or halvings == _MOST_HALVINGS:
                break
            middles = points[long] + points[long + 1]
            middles /= np.sqrt(dot(middles, middles))[:, None]
            points = np.insert(points, long + 1, middles, axis=0)
            cell = np.insert(cell, long + 1, cell[long])
        starts = np.flatnonzero(np.diff(cell, prepend=-1))
        x, y = x - TURN * np.cumsum(np.r_[0, turns]), points[:, 2]
        x -= (np.minimum.reduceat(x, starts) // TURN * TURN)[cell]
        # An outline that goes round a pole is closed along it.
        ends = np.r_[starts[1:], len(x)] - 1
        polar = np.flatnonzero(np.abs(x[ends] - x[starts]) > np.pi)
        first, last, at = starts[polar], ends[polar], np.repeat(ends[polar] + 1, 3)
        pole = np.sign(np.add.reduceat(y, starts))[polar]
        x = np.insert(x, at, np.c_[x[last], x[first], x[first]].ravel())
        y = np.insert(y, at, np.c_[pole, pole, y[first]].ravel())
        cell = np.insert(cell, at, np.repeat(polar, 3))
        return cls(x, y, cell, np.flatnonzero(np.diff(cell, prepend=-1)))

    def areas(self) -> Floats:
        y = self.y - self.y[self.starts][self.cell]
        under = np.diff(self.x) * (y[1:] + y[:-1]) / 2 * (np.diff(self.cell) == 0)
        return np.asarray(np.abs(np.bincount(self.cell[1:], under)))


def _in_order(corners: Floats) -> Floats:
    """Each cell's corners by their bearing from its middle. A cell without any is a point."""
    known = np.isfinite(corners[..., :1])
    middle = np.where(known, corners, 0).sum(axis=1, keepdims=True)
    first = np.take_along_axis(corners, known.argmax(axis=1, keepdims=True), axis=1)
    corners = np.nan_to_num(np.where(known, corners, first))
    across = np.cross(middle, corners[:, :1])
    offsets = corners - middle / known.sum(axis=1, keepdims=True).clip(1)
    bearing = np.arctan2(dot(offsets, across), dot(offsets, np.cross(across, middle)))
    return np.take_along_axis(corners, np.argsort(bearing, axis=1)[..., None], axis=1)


def _in_boxes(boxes: Boxes) -> Callable[[_Rings], coo_array]:
    """By Green's theorem: the signed parts of a box that lie under an outline's edges add up."""
    rows, columns = np.sin(boxes.lat), _around(boxes.lon)

    def measure(rings: _Rings) -> coo_array:
        x, y, cell, starts = rings
        edge = np.flatnonzero((np.diff(cell) == 0) & (np.diff(x) != 0))
        at, column = _meeting(np.sort(np.c_[x[edge], x[edge + 1]]), columns)
        edge = edge[at]
        ends = np.c_[x[edge], x[edge + 1]].clip(columns[column, :1], columns[column, 1:])
        along = (ends - x[edge, None]) / np.diff(x)[edge, None]
        heights = np.sort(y[edge, None] + along * np.diff(y)[edge, None])
        spans = np.c_[np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)]
        at, row = _meeting(spans[cell[edge]], rows)
        low, high = heights[at].T
        depth = _mean_above(low, high, rows[row, 0]) - _mean_above(low, high, rows[row, 1])
        box = row * len(boxes.lon) + column[at] % len(boxes.lon)
        shape = len(rows) * len(boxes.lon), len(starts)
        return coo_array((depth * np.diff(ends)[at, 0], (box, cell[edge[at]])), shape)

    return measure


def _mean_above(low: Floats, high: Floats, level: Floats) -> Floats:
    """The mean of max(y − level, 0) as y runs from `low` to `high`."""
    crossing = (high - level.clip(low, high)) ** 2 / (2 * (high - low)).clip(1e-300)
    return np.where(level <= low, (low + high) / 2 - level, crossing)


def _in_polygons(polygons: Polygons) -> Callable[[_Rings], coo_array]:
    import shapely

    def shapes(rings: _Rings) -> Array:
        found = shapely.polygons(shapely.linearrings(rings.x, rings.y, indices=rings.cell))
        bad = ~shapely.is_valid(found)
        found[bad] = shapely.make_valid(found[bad], method="structure", keep_collapsed=False)
        return np.asarray(found)

    ours = shapes(_Rings.of(*polygons))
    tree = shapely.STRtree(ours)

    def measure(rings: _Rings) -> coo_array:
        theirs = shapes(rings)
        found = []
        for shift in TURN * np.arange(-1, 2):
            moved = shapely.transform(theirs, np.array([shift, 0]).__add__)
            j, i = tree.query(moved, "intersects")
            found.append((shapely.area(shapely.intersection(ours[i], moved[j])), i, j))
        areas, i, j = map(np.concatenate, zip(*found, strict=True))
        return coo_array((areas, (i, j)), (len(ours), len(theirs)))

    return measure
