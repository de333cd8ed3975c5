"""The outlines of a grid's cells: from bounds, vertices or a mesh, or else from the centres."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ensketch.ensemble.areas import Angle, angle_of, cell_edges, from_vertices, together
from ensketch.ensemble.geometry import lattice, spacing
from ensketch.ensemble.geometry.sphere import Floats, angles, length, unit_vectors
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.mesh import mesh_on
from ensketch_storage.source import Source

if TYPE_CHECKING:
    from ensketch.ensemble.geometry.overlaps import Boxes, Polygons

_STRAY = 10  # a vertex so many times further from the centre than any other is a mistake


@dataclass(frozen=True, eq=False)
class Outlines:
    """In radians: two bounds for each row and each column, or else the corners of each cell."""

    north: xr.Variable
    east: xr.Variable

    @classmethod
    def of(cls, lat: xr.Variable, lon: xr.Variable, north: Floats, east: Floats) -> "Outlines":
        """From arrays that have one axis more than `lat` and `lon`."""
        pairs = (lat, north), (lon, east)
        return cls(*(xr.Variable((*centres.dims, "cell_corner"), own) for centres, own in pairs))

    @property
    def sizes(self) -> dict[str, int]:
        """Of the horizontal dimensions, in the order in which cells are counted."""
        pairs = (zip(each.dims[:-1], each.shape, strict=False) for each in (self.north, self.east))
        return {str(dim): size for each in pairs for dim, size in each}

    @property
    def shapes(self) -> "Boxes | Polygons":
        from ensketch.ensemble.geometry.overlaps import Boxes, Polygons

        kind = Polygons if self.north.dims == self.east.dims else Boxes
        return kind(*(each.values.reshape(-1, each.shape[-1]) for each in (self.north, self.east)))


def outlines(grid: Grid, source: Source | None) -> Outlines | None:
    """None if the grid has no latitudes and longitudes, or too few to tell."""
    lat, lon = (angle_of(grid, source, name) for name in ("latitude", "longitude"))
    if grid.named("latitude") is None or not (lat and lon and lat.centres.ndim * lon.centres.ndim):
        return None
    if lat.centres.ndim == lon.centres.ndim == 1 and lat.centres.dims != lon.centres.dims:
        rows, columns = cell_edges(lat), cell_edges(lon)
        rows = spacing.parallels(lat.centres.values) if rows is None else rows
        columns = spacing.sectors(lon.centres.values) if columns is None else columns
        if rows is None or columns is None:
            return None
        return Outlines.of(lat.centres, lon.centres, rows.clip(-np.pi / 2, np.pi / 2), columns)
    north, east = together(lat.centres, lon.centres)
    found = mesh_on(source, grid.dims) if source else None
    if found and found[1] == found[0].face_dim and found[0].on_sphere:
        return Outlines.of(north, east, *found[0].corners())
    corners = _stated(lat, lon)
    if corners is None or np.isnan(corners).all(axis=(0, -1)).mean() > 0.5:
        corners = _estimated(north.values, east.values)
    return None if corners is None else Outlines.of(north, east, *corners)


def _stated(lat: Angle, lon: Angle) -> Floats | None:
    """The latitudes and the longitudes of the file's vertices, with NaN where they are unsound."""
    areas, north, east = from_vertices(lat, lon), lat.corners(), lon.corners()
    if areas is None or north is None or east is None:
        return None
    if north.shape[-1] == 2:  # boxes
        north, east = north[..., [0, 0, 1, 1]], east[..., [0, 1, 1, 0]]
    centres = unit_vectors(*(each.values[..., None] for each in together(lat.centres, lon.centres)))
    reach = np.sort(np.nan_to_num(length(unit_vectors(north.values, east.values) - centres)))
    unsound = np.isnan(areas) | (reach[..., -1] > _STRAY * reach[..., -2])
    return np.where(unsound[..., None], np.nan, [north.values, east.values])


def _estimated(lat: Floats, lon: Floats) -> Floats | None:
    if lat.ndim > 1 and (axes := lattice.surface_axes(lat, lon)):
        turned = (np.moveaxis(each, axes, (-2, -1)) for each in (lat, lon))
        return np.array(angles(np.moveaxis(lattice.corners(*turned), (-4, -3), axes)))
    from ensketch.ensemble.geometry.voronoi import voronoi_corners

    placed = np.isfinite(lat + lon)
    found = voronoi_corners(lat[placed], lon[placed]) if placed.any() else None
    if found is None:
        return None
    corners = np.full((2, *lat.shape, found.shape[1]), np.nan)
    corners[:, placed] = angles(found)
    return corners
