"""The cells of one variable, and how another file's cells line up with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.options import Choice, choice_text
from ensketch.ensemble.selection import listed, select_times, select_values
from ensketch.ensemble.times import decoded, encoded_dates, read_clock
from ensketch_storage.chunked import Index, as_index
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable

_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "positive")
_STANDARD_NAMES = {"lat": "latitude", "lon": "longitude"}
_TWO_DECIMALS = 0.0051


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

    def named(self, standard_name: str) -> xr.Variable | None:
        """The latitude or longitude, whatever the file calls it."""
        found = (c for c in self.coords.values() if c.attrs.get("standard_name") == standard_name)
        return next(found, None)

    def spread(self, values: xr.Variable) -> NDArray[Any]:
        """Values on some of the dimensions, shaped to broadcast over all."""
        return np.asarray(values.set_dims(self.dims).transpose(*self.dims).values)


def descriptive(variable: Variable) -> dict[str, str]:
    return {name: variable.text(name) for name in _KEPT_ATTRIBUTES if variable.text(name)}


def coordinate(source: Source, name: str) -> xr.Variable:
    """A coordinate as results carry it, with latitude and longitude marked as such."""
    variable = source.variables[name]
    clock = None
    if len(variable.dims) <= 1 and conventions.holds_dates(variable):
        clock = read_clock(variable, source.name)
    if clock and clock.calendar:
        dates = encoded_dates((*variable.dims, name)[0], clock.keys, clock.calendar)
        labels = decoded(xr.Dataset({"dates": dates})).variables["dates"]
        return labels if variable.dims else labels[0]
    values, attrs = conventions.plain_values(variable), descriptive(variable)
    if " since " in attrs.get("units", ""):  # which xarray would try to decode, and fail
        attrs["source_units"] = attrs.pop("units")
    if role := _STANDARD_NAMES.get(conventions.role_of(name, source) or ""):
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
        size = variable.shape[variable.dims.index(dim)]
        index[dim] = range(size)
        if dim in sel:
            index[dim] = as_index(chosen_positions(source, dim, size, sel[dim]))
            if len(index[dim]) < max(1, len(listed(sel[dim]))):
                raise InputError(
                    f"{source.name} has no {dim}={choice_text(sel[dim])}{_on_offer(source, dim)}."
                )
    single = {dim for dim in dims if "only" in sel.get(dim, ()) and len(index[dim]) == 1}
    kept = tuple(dim for dim in dims if dim not in single)
    coords = {}
    for name in _coordinate_names(source, variable, dims):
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
            west = float(wanted["from"]) - _TWO_DECIMALS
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
        if other is None or other is variable or conventions.is_area(other):
            return False
        if not other.dims:
            return conventions.role_of(name, source) == "level"
        return set(other.dims[: len(other.dims) - (other.dtype == "S1")]) <= set(dims)

    declared = dict.fromkeys(filter(usable, [*dims, *conventions.linked(variable, "coordinates")]))
    names = [name for name in declared if conventions.role_of(name, source) not in _STANDARD_NAMES]
    for role in _STANDARD_NAMES:  # one of each, where a file has several grids
        found = (
            name
            for name in (*declared, *source.variables)
            if conventions.role_of(name, source) == role
        )
        names += list(filter(usable, found))[:1]
    return sorted(names)


def align(reference: Grid, other: Grid, partial: bool = False) -> dict[str, tuple[str, Index]]:
    """For each of the reference's dimensions: the other's name for it, and its positions there.

    With `partial`, the other grid may lack some dimensions.
    """

    def differ(what: str) -> InputError:
        return InputError(f"{reference.origin} and {other.origin} are on different grids: {what}.")

    names = _matched_dims(reference, other)
    if sorted(names.values()) != sorted(other.dims) or not (
        partial or len(names) == len(reference.dims)
    ):
        raise differ(f"({', '.join(reference.dims)}) against ({', '.join(other.dims)})")
    options: dict[str, list[Index]] = {}
    for dim, theirs in names.items():
        size, their_size = (
            reference.shape[reference.dims.index(dim)],
            other.shape[other.dims.index(theirs)],
        )
        if size != their_size:
            raise differ(f"{dim} has {size} values against {their_size}")
        options[dim] = [range(size), range(size)[::-1]]
        if dim in reference.coords and theirs in other.coords:
            order = _order(reference.coords[dim], other.coords[theirs])
            if order is None:
                raise differ(f"their values of {dim} differ")
            options[dim] = [order]

    # Coordinates of several dimensions settle the direction of axes that have none of their own.
    pairs = {
        name: pair
        for name, ours in reference.coords.items()
        if name not in reference.dims and (pair := _counterpart(name, ours, other, names))
    }
    for orders in product(*options.values()):
        picks = {names[dim]: order for dim, order in zip(options, orders, strict=True)}
        wrong = [name for name, pair in pairs.items() if not _agree(*pair, names, picks)]
        if not wrong:
            return {dim: (theirs, picks[theirs]) for dim, theirs in names.items()}
    raise differ(f"their values of {wrong[0]} differ")


def _matched_dims(reference: Grid, other: Grid) -> dict[str, str]:
    names = {dim: dim for dim in reference.dims if dim in other.dims}
    for standard_name in _STANDARD_NAMES.values():
        ours, theirs = reference.named(standard_name), other.named(standard_name)
        if ours is not None and theirs is not None and ours.ndim == theirs.ndim:
            for dim, their_dim in zip(map(str, ours.dims), map(str, theirs.dims), strict=True):
                if dim not in names and their_dim not in names.values():
                    names[dim] = their_dim
    left = [dim for dim in reference.dims if dim not in names]
    their_left = [dim for dim in other.dims if dim not in names.values()]
    if len(left) == len(their_left) == 1:
        names[left[0]] = their_left[0]
    return {dim: names[dim] for dim in reference.dims if dim in names}


def _counterpart(
    name: str, ours: xr.Variable, other: Grid, names: Mapping[str, str]
) -> tuple[xr.Variable, xr.Variable] | None:
    standard_name = ours.attrs.get("standard_name", "")
    if standard_name in _STANDARD_NAMES.values():
        theirs = other.named(standard_name)
    else:
        theirs = None if ours.ndim else other.coords.get(name)
        if theirs is not None and name == "height" and max(ours, theirs) <= 2:
            return None  # models put near-surface fields at 1.5 m or at 2 m
    if theirs is None or set(theirs.dims) != {names.get(str(dim)) for dim in ours.dims}:
        return None
    return ours, theirs


def _agree(
    ours: xr.Variable, theirs: xr.Variable, names: Mapping[str, str], picks: Mapping[str, Index]
) -> bool:
    theirs = theirs.transpose(*(names[str(dim)] for dim in ours.dims))
    return _close(ours, theirs.values[np.ix_(*(picks[str(dim)] for dim in theirs.dims))])


def _order(ours: xr.Variable, theirs: xr.Variable) -> Index | None:
    a, b = ours.values, theirs.values
    if _close(ours, b):
        return range(len(a))
    if ours.attrs.get("standard_name") == "longitude":
        a, b = (a + 2 * _TWO_DECIMALS) % 360, (b + 2 * _TWO_DECIMALS) % 360
    order = np.argsort(b)[np.argsort(np.argsort(a))]
    return as_index(order) if _close(ours, theirs.values[order]) else None


def _close(ours: xr.Variable, b: NDArray[Any]) -> bool:
    """Equal but for float32's rounding, or for printing to a small fraction of a cell."""
    a = ours.values
    if a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return bool(np.array_equal(a.astype(str), b.astype(str)))
    if np.array_equal(a, b, equal_nan=True):
        return True
    a = a.astype(float)
    gaps = a - b
    if ours.attrs.get("standard_name") == "longitude":
        gaps = (gaps + 180) % 360 - 180
    steps = [
        np.nanmedian(np.abs(np.diff(a, axis=axis))) for axis in range(a.ndim) if a.shape[axis] > 1
    ]
    slack = max(1e-6 * np.nanmax(np.abs(a)), min(_TWO_DECIMALS, 0.02 * max(steps, default=0)))
    return not (np.abs(gaps) > slack).any()
