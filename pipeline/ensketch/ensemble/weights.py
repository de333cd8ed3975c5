"""The factor on each cell that makes distances area-weighted."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.aligning import align
from ensketch.ensemble.grid import Grid, read_grid
from ensketch.ensemble.measures import is_area, is_projected
from ensketch.ensemble.options import Choice
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.objects import from_array, is_xarray
from ensketch_storage.source import Source, Variable

Weights = tuple[NDArray[np.float64], str]
"""Factors that broadcast to the grid, NaN for cells to leave out, and what they are in words."""


def unweighted(grid: Grid) -> Weights:
    return np.ones([1] * len(grid.dims)), "none"


def automatic(
    grid: Grid,
    source: Source,
    variable: Variable,
    others: Sequence[Source],
    sel: Mapping[str, Choice],
) -> Weights:
    """√area where this file or one beside it has the cells' areas, else from latitude."""
    declared = [name for name in conventions.linked(variable, "cell_measures") if "vol" not in name]
    own = [name for name, each in source.variables.items() if is_area(each)]
    own.sort(key=lambda name: (name == "UAREA") != ("ULAT" in grid.coords))  # POP's two grids
    places = [(home, name) for home in (source, *others) for name in declared]
    for home, name in [*places, *((source, name) for name in own)]:
        area = home.variables.get(name)
        if area is None or not area.dims or not set(area.dims) <= {*grid.dims, *sel}:
            continue
        return _root(_on_grid(grid, home, area, sel, home is source), name)
    for home, area in [(other, each) for other in others for each in other.variables.values()]:
        if is_area(area) and sorted(area.shape) == sorted(grid.shape[-len(area.shape) :]):
            with suppress(InputError):  # it may be another grid's
                return _root(_on_grid(grid, home, area, sel), area.name)
    return _by_latitude(grid, source, variable, sel)


def _by_latitude(
    grid: Grid, source: Source, variable: Variable, sel: Mapping[str, Choice]
) -> Weights:
    """√cos(latitude), but on a map projection that says nothing of area, so it is measured."""
    latitude = grid.named("latitude")
    if latitude is None or latitude.dtype.kind not in "iuf" or not latitude.ndim:
        return unweighted(grid)
    angle = _radians(latitude)
    if (np.abs(angle.values) > np.pi / 2 + 1e-4).any():  # an index under the name of a latitude
        return unweighted(grid)
    if is_projected(variable) and (area := _measured_area(source, variable)):
        return _root(_on_grid(grid, source, area, sel, own_file=True), area.name)
    return np.sqrt(np.maximum(np.cos(grid.spread(angle)), 0)), "√cos(latitude)"


def _radians(coordinate: xr.Variable) -> xr.Variable:
    angle = coordinate.values.astype(np.float64)
    angle[angle < -900] = np.nan  # an undeclared fill
    in_radians = coordinate.attrs.get("units", "").startswith("rad")
    return xr.Variable(coordinate.dims, angle if in_radians else np.deg2rad(angle))


def _measured_area(source: Source, variable: Variable) -> Variable | None:
    """Each cell's area over the mean, from where its neighbours lie, if the coordinates tell."""
    dims = [dim for dim in variable.dims if conventions.role_of(dim, source) != "time"]
    whole, _ = read_grid(source, variable, dims, {})
    latitude, longitude = whole.named("latitude"), whole.named("longitude")
    if latitude is None or longitude is None or latitude.dims != longitude.dims:
        return None
    if latitude.ndim != 2 or 1 in latitude.shape:
        return None
    lat, lon = _radians(latitude).values, _radians(longitude).values
    points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    areas = np.linalg.norm(np.cross(*np.gradient(points, axis=(0, 1))), axis=-1)
    if not (areas > 0).all():
        return None
    plain = from_array(areas / areas.mean(), source.name).variables["data"]
    return replace(plain, name="area from the coordinates", dims=tuple(map(str, latitude.dims)))


def given(
    grid: Grid, weights: Any, sel: Mapping[str, Choice], storage_options: dict[str, Any] | None
) -> Weights:
    """The user's factors, as they are. A variable that is a cell area gives its square root."""
    if not (is_xarray(weights) or isinstance(weights, str | os.PathLike)):
        return _checked(_broadcastable(grid, weights), "The weights array"), "given"
    source = open_sources(weights, storage_options)[0]
    areas = [name for name, each in source.variables.items() if is_area(each)]
    found = [getattr(weights, "name", None) or "data"] if isinstance(weights, xr.DataArray) else []
    found = [n for n in found if n in source.variables and n not in source.variables[n].dims]
    found = found or areas or conventions.data_variables(source)
    if len(found) != 1:
        raise InputError(
            f"{source.name} must hold one variable of weights, and holds {len(found)}."
        )
    variable = source.variables[found[0]]
    if variable.name == "data" and source.location:  # a .npy file
        return given(grid, variable.values, sel, None)
    values = _checked(_on_grid(grid, source, variable, sel), source.name)
    return _root(values, variable.name) if variable.name in areas else (values, "given")


def _root(areas: NDArray[np.float64], name: str) -> Weights:
    return _checked(np.sqrt(np.where(areas > 0, areas, np.nan)), name), f"√{name}"


def _on_grid(
    grid: Grid,
    source: Source,
    variable: Variable,
    sel: Mapping[str, Choice],
    own_file: bool = False,
) -> NDArray[np.float64]:
    own, index = read_grid(source, variable, variable.dims, sel)
    values = conventions.plain_values(variable)[np.ix_(*index.values())].reshape(own.shape)
    if own_file:  # the same dimensions, though it may name another latitude
        own = replace(own, coords={})
    matches = align(grid, own, partial=True)
    picked = xr.Variable(own.dims, values).isel({d: np.asarray(at) for d, at in matches.values()})
    picked = picked.transpose(*(theirs for theirs, _ in matches.values()))
    return grid.spread(xr.Variable(tuple(matches), picked.values)).astype(np.float64)


def _broadcastable(grid: Grid, weights: Any) -> NDArray[np.float64]:
    try:
        values = np.ma.filled(np.ma.asarray(weights, np.float64), np.nan)
    except (TypeError, ValueError):
        raise InputError('weights must be "auto", None, an array or a file.') from None
    if values.shape == (grid.size,):
        return np.asarray(values.reshape(grid.shape))
    # A bare vector could lie along any axis of its length.
    if values.ndim == 1 and grid.shape.count(len(values)) == 1:
        return grid.spread(xr.Variable(grid.dims[grid.shape.index(len(values))], values))
    shape = (1,) * (len(grid.shape) - values.ndim) + values.shape
    if (
        values.ndim == 1
        or len(shape) > len(grid.shape)
        or any(a not in (1, b) for a, b in zip(shape, grid.shape, strict=True))
    ):
        raise InputError(
            f"Weights of shape {values.shape} do not fit the grid {grid.shape} in one way only; "
            "give them the grid's shape, or pass a DataArray."
        )
    return np.asarray(values.reshape(shape))


def _checked(values: NDArray[np.float64], origin: str) -> NDArray[np.float64]:
    if (values < 0).any() or np.isinf(values).any() or not (values > 0).any():
        raise InputError(f"{origin} must hold finite weights, none negative and some positive.")
    return values
