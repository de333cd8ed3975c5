"""Cells' areas worked out from a file's geometry: bounds, vertices, a mesh or centres alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble.conventions import plain_values
from ensketch.ensemble.geometry import lattice, spacing
from ensketch.ensemble.geometry.sphere import Floats, length, polygons, radians, unit_vectors
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.measures import is_healpix
from ensketch.ensemble.mesh import mesh_on
from ensketch_storage.source import Source

Measured = tuple[xr.Variable, str]
"""Relative areas on some of a grid's dimensions, and where they came from in words."""

COSINE = "cos(latitude)"
_CENTRES = "area from the coordinates"
_PLANE = ("projection_x_coordinate", "projection_y_coordinate")


@dataclass(frozen=True)
class Angle:
    """A latitude or a longitude in radians, on just the dimensions that it varies along."""

    name: str
    centres: xr.Variable
    corners: Callable[[], xr.Variable | None]
    """Its bounds or vertices, along a last dimension."""


def measured(grid: Grid, source: Source) -> Measured | None:
    """The areas of a whole grid, with NaN where a cell has no place. None if nothing tells."""
    lat, lon = (angle_of(grid, source, name) for name in ("latitude", "longitude"))
    across = lon.centres.dims if lon else ()
    if lat and lat.centres.ndim == 1 and len(across) <= 1 and across != lat.centres.dims:
        return _rectilinear(lat, lon)
    if found := mesh_on(source, grid.dims):
        mesh, dim = found
        return _relative(xr.Variable(dim, mesh.areas(dim))), f"area from the mesh {mesh.name}"
    if not lat or not lat.centres.ndim:
        return None if lat else _on_plane(grid)
    if lat.centres.ndim == 1 and any(map(is_healpix, source.variables.values())):
        return lat.centres.copy(data=np.ones(lat.centres.shape)), "area of HEALPix cells (equal)"
    if not lon:  # rows and columns with no longitudes: all that can be assumed is even steps
        return _cosine(lat), COSINE
    north, east = together(lat.centres, lon.centres)
    areas, words = from_vertices(lat, lon), f"area from the vertices of {lat.name} and {lon.name}"
    placed = np.isfinite(north.values + east.values)
    if areas is None or np.isnan(areas[placed]).any():
        estimate, method = _from_centres(north.values, east.values)
        if areas is not None and np.isnan(areas[placed]).mean() < 0.5:
            areas = np.where(
                np.isnan(areas), np.nanmin(areas) if estimate is None else estimate, areas
            )
        elif estimate is None:
            return None if placed.any() else (north.copy(data=north.values * np.nan), words)
        elif method == "regular":
            return _cosine(lat), COSINE
        else:
            areas, words = estimate, f"{_CENTRES} ({method})" if method else _CENTRES
    return _relative(north.copy(data=np.where(placed, areas, np.nan))), words


def repeated(grid: Grid, usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The cells that copy a `usable` one: halos, folds and meridians that come round again."""
    lat, lon = (angle_of(grid, None, name) for name in ("latitude", "longitude"))
    nothing = np.zeros([1] * len(grid.dims), bool)
    if not lon or not lon.centres.ndim or (not lat and grid.named("latitude") is not None):
        return nothing
    axis = not lat or not set(lat.centres.dims) & set(lon.centres.dims)
    if lon.centres.ndim == 1 and axis and (lat or lon.name in grid.dims):
        if np.isnan(lon.centres.values).any():
            return nothing
        which = spacing.meridians(lon.centres.values)[1]
        if not 0 < len(which) - which.max() - 1 <= max(2, len(which) / 10):
            return nothing  # or so many that these are no degrees
        order = np.argsort(~_anywhere(grid, usable, lon.centres), kind="stable")
        again = np.ones(len(which), bool)
        again[order[np.unique(which[order], return_index=True)[1]]] = False
        return grid.spread(lon.centres.copy(data=again))
    if not lat:
        return nothing
    north, east = together(lat.centres, lon.centres)
    if north.ndim < 2 or not (axes := lattice.surface_axes(north.values, east.values)):
        return nothing
    north = north.copy(data=np.where(_anywhere(grid, usable, north), north.values, np.nan))
    north, east = (each.transpose(..., *(north.dims[at] for at in axes)) for each in (north, east))
    again = lattice.copies(north.values, east.values)
    return grid.spread(north.copy(data=again)) if again.any() else nothing


def _anywhere(grid: Grid, cells: NDArray[np.bool_], place: xr.Variable) -> NDArray[np.bool_]:
    """For each horizontal place, whether any of the cells there is marked."""
    everywhere = xr.Variable(grid.dims, np.broadcast_to(cells, grid.shape))
    others = [dim for dim in grid.dims if dim not in place.dims]
    return np.asarray(everywhere.any(others).transpose(*map(str, place.dims)).values)


def angle_of(grid: Grid, source: Source | None, role: str) -> Angle | None:
    marks = {each.attrs.get("standard_name"): name for name, each in grid.coords.items()}
    # About a rotated pole, areas are what they are about the true one.
    name = marks.get(role if "latitude" in marks else f"grid_{role}")
    if name is None or grid.coords[name].dtype.kind not in "iuf":
        return None
    stored, units = grid.coords[name], grid.coords[name].attrs.get("units", "")
    centres = xr.Variable(stored.dims, radians(stored.values, units))
    if role == "latitude" and (np.abs(centres.values) > np.pi / 2 + 1e-4).any():
        return None  # an index under the name of a latitude
    constant = {}
    for dim in stored.dims if stored.ndim > 1 else ():
        lines = centres.transpose(dim, ...).values
        if (lines[-1] == lines[0]).all() and (lines == lines[0]).all() and centres.ndim > 1:
            constant[dim], centres = 0, centres.isel({dim: 0})

    def corners() -> xr.Variable | None:
        variables = source.variables if source else {}
        names = [variables[name].text("bounds")] if name in variables else []
        names += [f"{name}_bnds", f"{name}_bounds", f"{name}_vertices", f"vertices_{name}"]
        for each in filter(None, map(variables.get, names)):
            if set(stored.dims) < set(each.dims) and len(each.dims) == stored.ndim + 1:
                angles = radians(plain_values(each), each.text("units") or units)
                corners = xr.Variable(each.dims, angles).isel(constant)
                return corners.transpose(*map(str, centres.dims), ...)
        return None

    return Angle(name, centres, corners)


def together(lat: xr.Variable, lon: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
    sizes = {**lat.sizes, **lon.sizes}
    return lat.set_dims(sizes), lon.set_dims(sizes)


def _relative(areas: xr.Variable) -> xr.Variable:
    return areas.copy(data=areas.values / np.nanmean(areas.values))


def _cosine(lat: Angle) -> xr.Variable:
    return lat.centres.copy(data=np.maximum(np.cos(lat.centres.values), 0))


def _rectilinear(lat: Angle, lon: Angle | None) -> Measured | None:
    """Latitude along one dimension, and longitude along another or not at all."""
    values, areas, words = lat.centres.values, _cosine(lat), COSINE
    known = np.isfinite(values)
    rows, which = np.unique(values[known], return_inverse=True)
    even = spacing.is_even(rows)
    if not even and not lon and len(set(np.sign(np.diff(values[known])))) > 1:
        return None  # a list of places, without their longitudes
    if (len(rows) == 2 or not even) and (edges := cell_edges(lat)) is not None:
        heights = np.abs(np.diff(np.sin(edges.clip(-np.pi / 2, np.pi / 2))))[:, 0]
        areas, words = areas.copy(data=heights), f"area from the bounds of {lat.name}"
    elif not even:
        areas.values[known], words = spacing.bands(rows)[which], _CENTRES
    if lon and lon.centres.size > 2 and np.isfinite(lon.centres.values).all():
        columns, which = spacing.meridians(lon.centres.values)
        if not spacing.is_even(columns):
            edges = cell_edges(lon)
            widths = spacing.widths(columns)[which] if edges is None else np.ptp(edges, axis=1)
            areas = areas * lon.centres.copy(data=widths)
            if words == COSINE:
                words = _CENTRES if edges is None else f"area from the bounds of {lon.name}"
    return areas if words == COSINE else _relative(areas), words


def _on_plane(grid: Grid) -> Measured | None:
    """For x and y with uneven steps, and no latitudes."""
    areas = xr.Variable((), 1.0)
    for dim in grid.dims:
        axis = grid.coords.get(dim, areas)
        if axis.attrs.get("standard_name") in _PLANE and axis.size > 2:
            places, which = np.unique(axis.values.astype(np.float64), return_inverse=True)
            places /= np.abs(places).max()  # like angles, below 1 and far from a full turn
            if not spacing.is_even(places):
                areas = areas * xr.Variable(dim, spacing.widths(places)[which])
    return (_relative(areas), _CENTRES) if areas.ndim else None


def cell_edges(angle: Angle) -> Floats | None:
    """Each cell's two bounds, on its centre's side of the date line; None unless they hold it."""
    if (corners := angle.corners()) is None:
        return None
    centres = angle.centres.values[..., None]
    offsets = (corners.values - centres + np.pi) % spacing.TURN - np.pi
    low, high = offsets.min(axis=-1), offsets.max(axis=-1)
    sound = ((low < 1e-6) & (high > -1e-6) & (low < high)).all()
    return centres + np.stack([low, high], axis=-1) if sound else None


def from_vertices(lat: Angle, lon: Angle) -> Floats | None:
    """Areas in steradians, with NaN where a cell's vertices are absent or lie elsewhere."""
    north, east = lat.corners(), lon.corners()
    if north is None or east is None:
        return None
    if (north.dims[:-1], north.shape) != (east.dims[:-1], east.shape):
        return None
    count = north.shape[-1]
    if count < 3:  # boxes
        y, x = cell_edges(lat), cell_edges(lon)
        return None if y is None or x is None else (np.diff(np.sin(y)) * np.diff(x))[..., 0]
    areas, middles = polygons(north.values.reshape(-1, count), east.values.reshape(-1, count))
    middles -= unit_vectors(lat.centres.values.ravel(), lon.centres.values.ravel())
    sound = (areas > 0) & (length(middles) ** 2 < 4 * areas)
    return np.where(sound, areas, np.nan).reshape(lat.centres.shape)


def _from_centres(lat: Floats, lon: Floats) -> tuple[Floats | None, str]:
    """Areas in steradians, or None; and for a list of cells, the method."""
    placed = np.isfinite(lat + lon)
    if lat.ndim > 1 and (axes := lattice.surface_axes(lat, lon)):
        turned = (np.moveaxis(each, axes, (-2, -1)) for each in (lat, lon))
        areas = np.moveaxis(lattice.lattice_areas(*turned), (-2, -1), axes)
        if areas.any():
            return areas, ""
    if not placed.any():
        return None, ""
    from ensketch.ensemble.geometry.scattered import list_areas

    found, method = list_areas(lat[placed], lon[placed])
    areas = np.full(lat.shape, np.nan)
    areas[placed] = np.nan if found is None else found
    return None if found is None else areas, method
