"""The factor on each cell that makes distances area-weighted."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.areas import measured, repeated
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.grid import Grid, read_grid
from ensketch.ensemble.grid_files import placed_by, with_positions
from ensketch.ensemble.measures import has_size_units, is_area, is_volume
from ensketch.ensemble.options import Choice
from ensketch.ensemble.parts import Part
from ensketch.ensemble.sizes import fits, likely_sizes, on_grid, without_time
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.objects import is_xarray
from ensketch_storage.source import Source, Variable

Weights = tuple[NDArray[np.float64], str]
"""Factors that broadcast to the grid, NaN for cells to leave out, and what they are in words."""


def unweighted(grid: Grid) -> Weights:
    return np.ones([1] * len(grid.dims)), "none"


def weighted(
    part: Part,
    chosen: object,
    others: Sequence[Source],
    sel: Mapping[str, Choice],
    storage_options: dict[str, Any] | None,
) -> tuple[Grid, NDArray[np.float64], str]:
    """The part's grid, placed by a grid file among `others` if need be, and its `Weights`."""
    grid = with_positions(part, others)
    if chosen is None:
        return grid, *unweighted(grid)
    if isinstance(chosen, str) and chosen == "auto":
        return grid, *automatic(part.grid, part.source, part.variable, others, sel)
    return grid, *given(grid, chosen, sel, storage_options, part.source)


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
    for group in likely_sizes(grid, [source, *others], declared, variable):
        found = {}
        for home, size in group:
            own = home is source or (size.name in declared and set(size.dims) <= set(dims))
            if own and set(size.dims) <= set(dims):
                found[size.name] = on_grid(grid, home, size, sel, home is source)
            elif not own:
                with suppress(InputError):  # it may be another grid's
                    found[size.name] = on_grid(grid, home, size, sel)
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
    count = np.broadcast_to(again, grid.shape).sum()
    return np.where(again, np.nan, factors), f"{words}, without {count:,} repeated cells"


def given(
    grid: Grid,
    weights: Any,
    sel: Mapping[str, Choice],
    storage_options: dict[str, Any] | None,
    home: Source | None = None,
) -> Weights:
    """The user's factors, as they are. A variable that is an area or a volume gives its root."""
    if not (is_xarray(weights) or isinstance(weights, str | os.PathLike)):
        return _checked(_broadcastable(grid, weights), "The weights array"), "given"
    source = open_sources(weights, storage_options)[0]
    found = [getattr(weights, "name", None) or "data"] if isinstance(weights, xr.DataArray) else []
    found = [n for n in found if n in source.variables and n not in source.variables[n].dims]
    for group in [] if found else likely_sizes(grid, [source], [], None):
        found = found or [size.name for _, size in group if fits(grid, source, size, sel)]
    found = found or [name for name, each in source.variables.items() if is_area(each)]
    found = found or conventions.data_variables(source)
    if len(found) != 1:
        raise InputError(
            f"{source.name} must hold one variable of weights, and holds {len(found)}."
        )
    variable = without_time(source.variables[found[0]], grid, source)
    if variable.name == "data" and source.location:  # a .npy file
        return given(grid, variable.values, sel, None)
    values = _checked(on_grid(grid, source, variable, sel), source.name)
    if not (is_area(variable) or is_volume(variable) or has_size_units(variable)):
        return values, "given"
    # xarray leaves an area's name and units on its square root.
    if home and (own := home.variables.get(variable.name)) and fits(grid, home, own, sel):
        sizes = on_grid(grid, home, own, sel)
        if not np.allclose(values, sizes, 1e-5, 0, True) and np.allclose(
            values**2, sizes, 1e-5, 0, True
        ):
            return values, "given"
    return _counted_once(grid, *_root(values, variable.name))


def _root(areas: NDArray[np.float64], name: str) -> Weights:
    return _checked(np.sqrt(np.where(areas > 0, areas, np.nan)), name), f"√{name}"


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
