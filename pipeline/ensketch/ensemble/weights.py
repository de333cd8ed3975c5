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
from ensketch.ensemble.areas import measured, repeated
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.grid import Grid, read_grid
from ensketch.ensemble.grid_files import placed_by
from ensketch.ensemble.measures import has_size_units, is_area, is_volume, may_be_size, staggering
from ensketch.ensemble.options import Choice
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.objects import is_xarray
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
    """√size where this file or one beside it has the cells' sizes, else √area from geometry."""
    dims = [
        dim
        for dim in variable.dims
        if dim in grid.dims
        or ("only" in sel.get(dim, ()) and role_of(dim, source) not in conventions.SAMPLE_ROLES)
    ]
    declared = conventions.linked(variable, "cell_measures")
    rivals: list[str] = []
    for group in _sizes(grid, [source, *others], declared, variable):
        found = {}
        for home, size in group:
            own = home is source or (size.name in declared and set(size.dims) <= set(dims))
            if own and set(size.dims) <= set(dims):
                found[size.name] = _on_grid(grid, home, size, sel, home is source)
            elif not own:
                with suppress(InputError):  # it may be another grid's
                    found[size.name] = _on_grid(grid, home, size, sel)
            if found and (size.name in declared or is_area(size) or is_volume(size)):
                break
        found = {n: v for n, v in found.items() if n in declared or (v > 0).any() > (v < 0).any()}
        if len(found) == 1:
            name, values = found.popitem()
            return _counted_once(grid, *_root(values, name))
        rivals += found
    if weights := _by_geometry(grid, source, variable, dims, others, sel):
        return _counted_once(grid, *weights)
    if rivals:
        raise InputError(
            f"{' or '.join(rivals)} may be the sizes of the cells of {variable.name}; pass the "
            "right one as weights, or weights=None (--weights none)."
        )
    return _counted_once(grid, *unweighted(grid))


def _sizes(
    grid: Grid, sources: Sequence[Source], declared: Sequence[str], field: Variable | None
) -> list[list[tuple[Source, Variable]]]:
    """The variables that may be the cells' sizes, in groups of falling likelihood."""
    latitude = grid.named("latitude")
    points = next((staggering(n) for n, c in grid.coords.items() if c is latitude), "t")
    ranked: dict[tuple[int, ...], list[tuple[Source, Variable]]] = {}
    for number, home in enumerate(sources):
        for each in home.variables.values():
            named = each.name in declared or is_area(each) or is_volume(each)
            if each is field or each.dtype.kind not in "iuf" or not (named or may_be_size(each)):
                continue
            size = _without_time(each, grid, home)
            sampled = {role_of(dim, home) for dim in size.dims if dim not in grid.dims}
            flat = {role_of(dim, home) for dim in size.dims} <= {"level"}
            if not size.dims or sampled & set(conventions.SAMPLE_ROLES) or (flat and not named):
                continue
            rank = each.name not in declared, not named, -len(size.dims), number > 0
            ranked.setdefault((*rank, staggering(each.name) != points), []).append((home, size))
    return [ranked[rank] for rank in sorted(ranked)]


def _without_time(size: Variable, grid: Grid, source: Source) -> Variable:
    """Mesh files give their constants one time step."""
    if (
        size.shape[:1] != (1,)
        or size.dims[0] in grid.dims
        or role_of(size.dims[0], source) != "time"
    ):
        return size
    return replace(size, dims=size.dims[1:], shape=size.shape[1:], load=lambda: size.values[0])


def _by_geometry(
    grid: Grid,
    source: Source,
    variable: Variable,
    dims: Sequence[str],
    others: Sequence[Source],
    sel: Mapping[str, Choice],
) -> Weights | None:
    """Measured on the whole grid, so that a selection leaves each cell as large as it was."""
    whole, index = grid, {}
    if sel.keys() & dims:
        whole, index = (
            read_grid(source, variable, dims, {})[0],
            read_grid(source, variable, dims, sel)[1],
        )
    found = measured(whole, source)
    for other in others if found is None else ():
        if found is None and (placed := placed_by(whole, other)):
            found = measured(*placed)
    if found is None:
        return None
    areas, words = found
    areas = areas.isel({dim: np.asarray(index[dim]) for dim in index if dim in areas.dims})
    areas = areas.squeeze([dim for dim in areas.dims if dim not in grid.dims])
    return (np.sqrt(grid.spread(areas)), f"√{words}") if areas.ndim else None


def _counted_once(grid: Grid, factors: NDArray[np.float64], words: str) -> Weights:
    again = repeated(grid, ~np.isnan(factors))
    if not again.any():
        return factors, words
    return np.where(again, np.nan, factors), f"{words}, without {again.sum():,} repeated " + (
        "cells" if sum(size > 1 for size in again.shape) > 1 else "longitudes"
    )


def given(
    grid: Grid, weights: Any, sel: Mapping[str, Choice], storage_options: dict[str, Any] | None
) -> Weights:
    """The user's factors, as they are. A variable that is an area or a volume gives its root."""
    if not (is_xarray(weights) or isinstance(weights, str | os.PathLike)):
        return _checked(_broadcastable(grid, weights), "The weights array"), "given"
    source = open_sources(weights, storage_options)[0]
    found = [getattr(weights, "name", None) or "data"] if isinstance(weights, xr.DataArray) else []
    found = [n for n in found if n in source.variables and n not in source.variables[n].dims]
    for group in [] if found else _sizes(grid, [source], [], None):
        found = found or [size.name for _, size in group if _fits(grid, source, size, sel)]
    found = found or [name for name, each in source.variables.items() if is_area(each)]
    found = found or conventions.data_variables(source)
    if len(found) != 1:
        raise InputError(
            f"{source.name} must hold one variable of weights, and holds {len(found)}."
        )
    variable = _without_time(source.variables[found[0]], grid, source)
    if variable.name == "data" and source.location:  # a .npy file
        return given(grid, variable.values, sel, None)
    values = _checked(_on_grid(grid, source, variable, sel), source.name)
    if is_area(variable) or is_volume(variable) or has_size_units(variable):
        return _counted_once(grid, *_root(values, variable.name))
    return values, "given"


def _fits(grid: Grid, source: Source, size: Variable, sel: Mapping[str, Choice]) -> bool:
    with suppress(InputError):
        return bool(align(grid, read_grid(source, size, size.dims, sel)[0], partial=True))
    return False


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
