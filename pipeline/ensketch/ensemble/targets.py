"""The grid that `grid=` asks for: one of even spacing, or that of other data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ensketch.ensemble import conventions
from ensketch.ensemble.geometry.spacing import meridians
from ensketch.ensemble.grid import STANDARD_NAMES, Grid, read_grid
from ensketch.ensemble.model import fingerprint
from ensketch.ensemble.options import CELLS, Choice, Options
from ensketch.ensemble.outlines import Outlines
from ensketch.ensemble.parts import Axis, Part
from ensketch.ensemble.remapping import PLACES, traced
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.objects import from_array
from ensketch_storage.source import Source, Variable

_WIDEST_GAP = 60  # degrees of longitude: cells with none wider between them go round the globe
_POLAR = 75  # degrees: cells that go round the globe so far north or south may cover the pole


@dataclass(frozen=True, eq=False)
class Target:
    part: Part
    """A variable without samples on the chosen cells, from which to weigh them."""
    sel: Mapping[str, Choice]

    @classmethod
    def in_source(cls, source: Source, sel: Mapping[str, Choice]) -> "Target":
        variable = _map_in(source)
        whole, own = read_grid(source, variable, variable.dims, {})[0], {}
        for key in sel.keys() & PLACES.keys():
            axis = whole.named(PLACES[key])
            if axis is None or axis.ndim != 1 or len(whole.dims) != 2 or "only" in sel[key]:
                raise InputError(
                    f"With grid= (--grid), {key} chooses among the new cells. It must be a range "
                    "or a list, and the new grid must have rows of latitude."
                )
            own[str(axis.dims[0])] = sel[key]
        grid, cells = read_grid(source, variable, variable.dims, own)
        grid = replace(grid, coords={name: each for name, each in grid.coords.items() if each.ndim})
        no_steps = Axis("", None, np.arange(1), None)
        return cls(Part(source, variable, (), no_steps, grid, cells, False), own)

    @cached_property
    def outlines(self) -> Outlines:
        return traced(self.part, ())

    def fingerprint(self) -> str:
        return fingerprint(self.part.grid.places())


def target_for(
    given: object,
    options: Options,
    covering: Sequence[Outlines],
    storage_options: dict[str, object] | None,
) -> Target:
    """The cells of `options.grid`: a spacing, or `given` as a source, a Sketch or an Ensemble."""
    if options.grid != CELLS:
        source = _even_grid(float(str(options.grid)), list(dict.fromkeys(covering)))
        return Target.in_source(source, options.sel)
    if not isinstance(given, xr.Dataset | xr.DataArray) and hasattr(given, "fields"):
        given = xr.Dataset(coords=given.fields[0].grid.coords)
    return Target.in_source(open_sources(given, storage_options)[0], options.sel)


def _even_grid(degrees: float, covering: Sequence[Outlines]) -> Source:
    """Cells with edges on the poles and on Greenwich: all, or those around a regional source."""
    rows = round(180 / degrees)
    lat, lon = (np.arange(rows) + 0.5) * degrees - 90, (np.arange(2 * rows) + 0.5) * degrees
    north = np.degrees(np.concatenate([each.north.values.ravel() for each in covering]))
    east = np.concatenate([each.east.values.ravel() for each in covering])
    ends = np.array([np.nanmin(north), np.nanmax(north)])
    reached = np.degrees(meridians(np.unique(east[np.isfinite(east)].round(9)))[0])
    some_lon, reach = lon, 0.499 * degrees
    if np.ptp(reached) > 360 - _WIDEST_GAP:
        ends = np.where([ends[0] < -_POLAR, ends[1] > _POLAR], [-90, 90], ends)
    else:
        some_lon = np.r_[lon, lon + 360]
        some_lon = some_lon[(some_lon + reach > reached[0]) & (some_lon - reach < reached[-1])]
        some_lon = some_lon[: len(lon)] - 360 * (some_lon[-1] > 360)
    some_lat = lat[(lat + reach > ends[0]) & (lat - reach < ends[1])]
    if 0 < 2 * len(some_lat) * len(some_lon) < len(lat) * len(lon):
        lat, lon = some_lat, some_lon
    made = xr.Dataset()
    for name, centres, side in (("lat", lat, "north"), ("lon", lon, "east")):
        made[name] = name, centres.round(10), {"units": f"degrees_{side}"}
        made[f"{name}_bnds"] = (name, "bnds"), centres[:, None] + np.array([-0.5, 0.5]) * degrees
    return replace(open_sources(made, None)[0], name=f"the {degrees:g}° grid")


def on_target(stored: Grid, across: Sequence[str], target: Grid) -> Grid:
    """The stored grid's levels, followed by the target's cells in place of those `across`."""
    levels = stored.without(across)
    if clash := set(levels.dims) & set(target.dims):
        raise InputError(f"{stored.origin} and {target.origin} differ in what {min(clash)} is.")
    return Grid(
        levels.dims + target.dims,
        levels.shape + target.shape,
        {**levels.coords, **target.coords},
        stored.origin,
    )


def _map_in(source: Source) -> Variable:
    """A variable on just the horizontal dimensions of the source's first grid."""
    blank = from_array(np.zeros(()), "").variables["data"]
    candidates = [source.variables[name] for name in conventions.data_variables(source)]
    sizes = {dim: n for each in source.variables.values() for dim, n in each.sizes.items()}
    candidates.append(replace(blank, dims=tuple(sizes), shape=tuple(sizes.values())))
    for variable in candidates:
        roles = {dim: conventions.role_of(dim, source) for dim in variable.dims}
        dims = [dim for dim, role in roles.items() if role not in conventions.SAMPLE_ROLES]
        grid = read_grid(source, variable, dims, {})[0]
        lat, lon = map(grid.named, STANDARD_NAMES.values())
        if lat is not None and lon is not None and lat.ndim and lon.ndim:
            own = tuple(dict.fromkeys(map(str, (*lat.dims, *lon.dims))))
            return replace(variable, dims=own, shape=tuple(sizes[dim] for dim in own))
    raise InputError(f"{source.name} has no latitudes and longitudes, so it is no grid.")
