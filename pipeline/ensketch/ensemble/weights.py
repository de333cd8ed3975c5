"""The factor on each cell that makes distances area-weighted."""

import os
from collections.abc import Mapping, Sequence
from itertools import starmap

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.areas import measured, repeated
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.grid_files import placements, with_positions
from ensketch.ensemble.measures import has_size_units, is_area, is_volume
from ensketch.ensemble.options import Choice
from ensketch.ensemble.parts import Part
from ensketch.ensemble.sizes import Cells, at_first_sample, stored_sizes
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.objects import is_xarray
from ensketch_storage.source import Source

Weights = tuple[NDArray[np.float64], str]
"""Factors that broadcast to the grid, NaN for cells to leave out, and what they are in words."""


def weighted(
    part: Part,
    chosen: object,
    others: Sequence[Source],
    sel: Mapping[str, Choice],
    storage_options: dict[str, object] | None,
) -> tuple[Grid, NDArray[np.float64], str]:
    """The part's grid, placed by a grid file among `others` if need be, and its `Weights`."""
    cells = Cells(part, sel)
    grid = with_positions(cells, others)
    if chosen is None:
        return grid, *_unweighted(grid)
    if isinstance(chosen, str) and chosen == "auto":
        return grid, *_counted_once(grid, *_automatic(cells, others))
    if not (is_xarray(chosen) or isinstance(chosen, str | os.PathLike)):
        return grid, *_factors(grid, chosen)
    source = open_sources(chosen, storage_options)[0]
    return grid, *_given(cells, source, chosen)


def _unweighted(grid: Grid) -> Weights:
    return np.ones([1] * len(grid.dims)), "none"


def _automatic(cells: Cells, others: Sequence[Source]) -> Weights:
    """√size where this file or one beside it has the cells' sizes, else √area from geometry."""
    part = cells.part
    sizes = stored_sizes(cells, [part.source, *others])
    if len(sizes) == 1:
        return _root(*sizes.popitem())
    # The whole grid is measured, so that a selection leaves each cell as large as it was.
    for areas, words in filter(None, starmap(measured, placements(cells, others))):
        if (areas := cells.chosen(areas)).ndim:
            return np.sqrt(part.grid.spread(areas)), f"√{words}"
    if sizes:
        raise InputError(
            f"{' or '.join(sizes)} may be the sizes of the cells of {part.variable.name}; pass the "
            "right one as weights, or weights=None (--weights none)."
        )
    return _unweighted(part.grid)


def _counted_once(grid: Grid, factors: NDArray[np.float64], words: str) -> Weights:
    again = repeated(grid, ~np.isnan(factors))
    if not again.any():
        return factors, words
    count = np.broadcast_to(again, grid.shape).sum()
    return np.where(again, np.nan, factors), f"{words}, without {count:,} repeated cells"


def _given(cells: Cells, source: Source, chosen: object) -> Weights:
    """The user's factors, as they are. A variable that is an area or a volume gives its root."""
    grid, home, variables = cells.part.grid, cells.part.source, source.variables
    found = [str(chosen.name or "data")] if isinstance(chosen, xr.DataArray) else []
    found = [name for name in found if name in variables and name not in variables[name].dims]
    found = found or list(stored_sizes(cells, [source]))
    found = found or [name for name, each in variables.items() if is_area(each)]
    found = found or conventions.data_variables(source)
    if len(found) != 1:
        raise InputError(
            f"{source.name} must hold one variable of weights, and holds {len(found)}."
        )
    variable = variables[found[0]]
    variable = at_first_sample(variable, cells.part, source, is_volume(variable))
    if variable.name == "data" and source.location:  # a .npy file
        return _factors(grid, variable.values)
    values = _checked(cells.values_of(variable, source), source.name)
    if not (is_area(variable) or is_volume(variable) or has_size_units(variable)):
        return values, "given"
    # xarray leaves an area's name and units on its square root.
    if (own := home.variables.get(variable.name)) and own.dims == variable.dims:
        sizes = cells.values_of(own, home)
        same, root = (np.allclose(values**n, sizes, 1e-5, 0, equal_nan=True) for n in (1, 2))
        if root and not same:
            return values, "given"
    return _counted_once(grid, *_root(variable.name, values))


def _factors(grid: Grid, array: object) -> Weights:
    return _checked(_broadcastable(grid, array), "The weights array"), "given"


def _root(name: str, areas: NDArray[np.float64]) -> Weights:
    return _checked(np.sqrt(np.where(areas > 0, areas, np.nan)), name), f"√{name}"


def _broadcastable(grid: Grid, weights: object) -> NDArray[np.float64]:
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
