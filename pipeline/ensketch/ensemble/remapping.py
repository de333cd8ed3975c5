"""First-order conservative remapping of each part onto the grid of its field."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from math import prod

import numpy as np
import xarray as xr

from ensketch.engine.overlap import Overlap
from ensketch.ensemble.aligning import align
from ensketch.ensemble.areas import repeated
from ensketch.ensemble.field import Field
from ensketch.ensemble.grid import STANDARD_NAMES, Grid
from ensketch.ensemble.grid_files import placements
from ensketch.ensemble.model import fingerprint
from ensketch.ensemble.options import Choice, Options
from ensketch.ensemble.outlines import Outlines, outlines
from ensketch.ensemble.parts import Part
from ensketch.ensemble.sizes import Cells
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

PLACES = STANDARD_NAMES | {name: name for name in STANDARD_NAMES.values()}
"""The keys of `sel` that choose among the cells of the new grid, and their standard names."""


def stored_choices(sel: Mapping[str, Choice]) -> dict[str, Choice]:
    """What `sel` chooses before remapping."""
    return {dim: each for dim, each in sel.items() if dim not in PLACES}


def before_remapping(options: Options) -> Options:
    """The options with which the stored cells are read."""
    return replace(options, sel=stored_choices(options.sel)) if options.grid else options


class Tracer:
    """Finds the outlines of parts' cells, once for each grid. `others` may be grid files."""

    def __init__(self, others: Sequence[Source]) -> None:
        self.others = others
        self._known: dict[str, Outlines] = {}

    def __call__(self, part: Part) -> Outlines:
        grid = part.grid
        key = fingerprint([np.array(grid.dims), np.array(grid.shape), *grid.places()])
        if key not in self._known:
            self._known[key] = traced(part, self.others)
        return self._known[key]


def traced(part: Part, others: Sequence[Source]) -> Outlines:
    """The outlines of the chosen cells, from the part's own file or from one of `others`."""
    sizes = part.variable.sizes
    every = {
        dim: isinstance(at, range) and at == range(sizes[dim]) for dim, at in part.cells.items()
    }
    cells = Cells(part, {dim: {} for dim in every if not every[dim] or dim not in part.grid.dims})
    found = next(filter(None, starmap(outlines, placements(cells, others))), None)
    if found is None or not set(found.sizes) <= set(part.grid.dims):
        raise InputError(
            f"Remapping needs the latitudes and longitudes of a map's cells, and those of "
            f"{part.variable.name} in {part.source.name} are absent or lie along one line."
        )
    return Outlines(cells.chosen(found.north), cells.chosen(found.east))


def remapped(parts: Sequence[Part], field: Field, tracer: Tracer) -> list[Part]:
    """The parts, each with its way to the field's grid unless it is on that already."""
    overlaps: dict[Outlines, Overlap] = {}

    def one(part: Part) -> Part:
        with suppress(InputError):
            align(field.grid, part.grid)
            return part
        own = tracer(part)
        if own not in overlaps:
            overlaps[own] = _overlap(part.grid, own, field)
        return replace(part, overlap=overlaps[own], across=tuple(own.sizes))

    return list(map(one, parts))


def _overlap(grid: Grid, own: Outlines, field: Field) -> Overlap:
    from ensketch.ensemble.geometry.overlaps import overlaps

    target = field.outlines or outlines(field.grid, None)
    dims = field.grid.dims[-len(target.sizes) :] if target else ()
    if target is None or set(dims) != set(target.sizes):
        raise InputError(
            f"Nothing can be remapped to the grid of {field.grid.origin}: its last dimensions are "
            "not those of its latitudes and longitudes."
        )
    numbers = np.arange(prod(target.sizes.values())).reshape(*target.sizes.values())
    order = xr.Variable(tuple(target.sizes), numbers).transpose(*dims)
    flat = grid.without([dim for dim in grid.dims if dim not in own.sizes])
    again = np.broadcast_to(repeated(flat, np.ones(flat.shape, bool)), flat.shape)
    once = ~xr.Variable(flat.dims, again).transpose(*own.sizes).values
    areas = overlaps(target.shapes, own.shapes)[order.values.ravel()]
    areas.data *= once.ravel()[areas.indices]
    areas.eliminate_zeros()
    if not areas.nnz:
        raise InputError(f"No cell of {grid.origin} overlaps the grid of {field.grid.origin}.")
    return Overlap(areas, once.shape, order.shape)
