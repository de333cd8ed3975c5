"""The cells of one variable, and their coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble import conventions
from ensketch.ensemble.locating import located
from ensketch.ensemble.measures import is_area
from ensketch.ensemble.options import Choice, choice_text, listed
from ensketch.ensemble.positions import held_still
from ensketch.ensemble.selection import select_times, select_values
from ensketch.ensemble.times import date_objects, read_clock
from ensketch_storage.chunked import Index, as_index
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable

_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "positive")
STANDARD_NAMES = {"lat": "latitude", "lon": "longitude"}
TWO_DECIMALS = 0.0051


@dataclass(frozen=True, eq=False)
class Grid:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Mapping[str, xr.Variable]
    origin: str
    """The file that it came from."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def named(self, standard_name: str) -> xr.Variable | None:
        """The latitude or longitude, whatever the file calls it."""
        found = (c for c in self.coords.values() if c.attrs.get("standard_name") == standard_name)
        return next(found, None)

    def places(self) -> list[Array]:
        """The values of the latitude and of the longitude, as far as it has them."""
        return [
            each.values for each in map(self.named, STANDARD_NAMES.values()) if each is not None
        ]

    def without(self, dims: Sequence[str]) -> "Grid":
        """The grid of the other dimensions."""
        sizes = {dim: size for dim, size in self.sizes.items() if dim not in dims}
        coords = {name: each for name, each in self.coords.items() if set(each.dims) <= set(sizes)}
        return Grid(tuple(sizes), tuple(sizes.values()), coords, self.origin)

    def spread(self, values: xr.Variable) -> Array:
        """Values on some of the dimensions, shaped to broadcast over all."""
        return np.asarray(values.set_dims(self.dims).transpose(*self.dims).values)


def descriptive(variable: Variable) -> dict[str, str]:
    return {name: variable.text(name) for name in _KEPT_ATTRIBUTES if variable.text(name)}


def coordinate(source: Source, name: str) -> xr.Variable:
    """A coordinate as results carry it, with latitude and longitude marked as such."""
    variable = source.variables[name]
    dated = len(variable.dims) <= 1 and conventions.holds_dates(variable)
    if dated and (clock := read_clock(variable, source.name)) and clock.calendar:
        labels = xr.Variable((*variable.dims, name)[0], date_objects(clock))
        return labels if variable.dims else labels[0]
    values, attrs = conventions.plain_values(variable), descriptive(variable)
    if " since " in attrs.get("units", ""):  # which xarray would try to decode, and fail
        attrs["source_units"] = attrs.pop("units")
    if role := STANDARD_NAMES.get(conventions.role_of(name, source) or ""):
        attrs["standard_name"] = role
    return xr.Variable(variable.dims[: values.ndim], values, attrs)


def chosen_positions(source: Source, dim: str, size: int, wanted: Choice) -> NDArray[np.intp]:
    """Positions along a dimension, perhaps none. Without a coordinate, values are positions."""
    variable = source.variables.get(dim)
    if variable is None:
        return select_values(np.arange(size), wanted, dim)
    if conventions.holds_dates(variable) and (clock := read_clock(variable, source.name)):
        return select_times(clock, wanted, dim)
    longitude = conventions.role_of(dim, source) == "lon"
    return select_values(conventions.plain_values(variable), wanted, dim, longitude)


def read_grid(
    source: Source, variable: Variable, dims: Sequence[str], sel: Mapping[str, Choice]
) -> tuple[Grid, dict[str, Index]]:
    """The chosen cells on `dims`, and their positions. One chosen value drops its dimension."""
    index: dict[str, Index] = {}
    for dim in dims:
        size = variable.sizes[dim]
        index[dim] = range(size)
        if dim in sel:
            index[dim] = as_index(chosen_positions(source, dim, size, sel[dim]))
            if len(index[dim]) < max(1, len(listed(sel[dim]))):
                raise InputError(
                    f"{source.name} has no {dim}={choice_text(sel[dim])}{_on_offer(source, dim)}."
                )
    single = {dim for dim in dims if "only" in sel.get(dim, ()) and len(index[dim]) == 1}
    kept = tuple(dim for dim in dims if dim not in single)
    coords, source = {}, held_still(source, dims)
    names = _coordinate_names(source, variable, dims)
    if not any(conventions.role_of(name, source) == "lat" for name in names):
        source = located(source, variable, dims)
        names = _coordinate_names(source, variable, dims)
    for name in names:
        values = coordinate(source, name)
        picks = {
            d: index[d][0] if d in single else np.asarray(index[d]) for d in sel if d in values.dims
        }
        values = coords[name] = values.isel(picks)
        wanted = sel.get(name, {})
        if (
            values.attrs.get("standard_name") == "longitude"
            and (np.diff(values.values.ravel()) < 0).any()
            and wanted.get("from")
        ):
            west = float(wanted["from"]) - TWO_DECIMALS
            coords[name] = values.copy(data=values.values - (values.values - west) // 360 * 360)
    return Grid(kept, tuple(len(index[dim]) for dim in kept), coords, source.name), index


def _on_offer(source: Source, dim: str) -> str:
    if dim not in source.variables:
        return ""
    values = [str(value) for value in coordinate(source, dim).values]
    return f"; it has {', '.join(values if len(values) <= 20 else [values[0], '…', values[-1]])}"


def _coordinate_names(source: Source, variable: Variable, dims: Sequence[str]) -> list[str]:
    def usable(name: str) -> bool:
        other = source.variables.get(name)
        if other is None or other is variable or is_area(other):
            return False
        if not other.dims:
            return conventions.role_of(name, source) == "level"
        return set(conventions.value_dims(other)) <= set(dims)

    declared = dict.fromkeys(filter(usable, [*dims, *variable.linked("coordinates")]))
    names = [name for name in declared if conventions.role_of(name, source) not in STANDARD_NAMES]
    for role in STANDARD_NAMES:  # one of each, where a file has several grids
        found = (
            name
            for name in (*declared, *source.variables)
            if conventions.role_of(name, source) == role
        )
        names += list(filter(usable, found))[:1]
    return sorted(names)
