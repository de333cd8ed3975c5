"""Coordinates that are kept in a grid file beside the data, as ICON and MPAS keep them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ensketch.ensemble.grid import STANDARD_NAMES, Grid, read_grid
from ensketch.ensemble.sizes import Cells
from ensketch_storage.objects import from_array
from ensketch_storage.source import Source


def placements(cells: Cells, others: Sequence[Source]) -> Iterator[tuple[Grid, Source]]:
    """The whole grid and its own file, and then the same from each grid file among `others`."""
    yield cells.whole, cells.part.source
    yield from filter(None, (_placed_by(cells.whole, other) for other in others))


def _placed_by(whole: Grid, other: Source) -> tuple[Grid, Source] | None:
    """The coordinates that `other` has for a grid with none, and `other` in the grid's names."""
    sizes = whole.sizes
    theirs = {d: n for v in other.variables.values() for d, n in v.sizes.items()}
    names = {}
    for dim, size in sizes.items():
        alike = [key for key in theirs if theirs[key] == size and key not in sizes]
        if theirs.get(dim) == size or (len(alike) == 1 and dim == whole.dims[-1]):
            names[dim if theirs.get(dim) == size else alike[0]] = dim
    if not names or whole.named("latitude") is not None:
        return None
    variables = {
        key: replace(each, dims=tuple(names.get(dim, dim) for dim in each.dims))
        for key, each in other.variables.items()
    }
    other, dims = replace(other, variables=variables), tuple(names.values())
    blank = from_array(np.broadcast_to(0, [sizes[dim] for dim in dims]), "").variables["data"]
    return read_grid(other, replace(blank, dims=dims), dims, {})[0], other


def with_positions(cells: Cells, others: Sequence[Source]) -> Grid:
    """The grid with the latitudes and longitudes of a grid file beside it, if it has none."""
    grid = cells.part.grid
    if not others or grid.named("latitude") is not None:
        return grid
    for found, _ in filter(None, (_placed_by(cells.whole, other) for other in others)):
        coords = {
            name: cells.chosen(each)
            for name, each in found.coords.items()
            if each.attrs.get("standard_name") in STANDARD_NAMES.values() and name not in grid.dims
        }
        if len(coords) == 2:
            return replace(grid, coords={**grid.coords, **coords})
    return grid
