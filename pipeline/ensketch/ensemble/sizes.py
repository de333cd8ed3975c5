"""The cells' areas or volumes, where a file holds them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.aligning import align
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.grid import Grid, read_grid
from ensketch.ensemble.measures import is_area, is_volume, may_be_size, staggering
from ensketch.ensemble.options import Choice
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable


def likely_sizes(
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
            size = without_time(each, grid, home)
            sampled = {role_of(dim, home) for dim in size.dims if dim not in grid.dims}
            flat = {role_of(dim, home) for dim in size.dims} <= {"level"}
            if not size.dims or sampled & set(conventions.SAMPLE_ROLES) or (flat and not named):
                continue
            rank = each.name not in declared, not named, -len(size.dims), number > 0
            ranked.setdefault((*rank, staggering(each.name) != points), []).append((home, size))
    return [ranked[rank] for rank in sorted(ranked)]


def without_time(size: Variable, grid: Grid, source: Source) -> Variable:
    """Mesh files give their constants one time step."""
    if (
        size.shape[:1] != (1,)
        or size.dims[0] in grid.dims
        or role_of(size.dims[0], source) != "time"
    ):
        return size
    return replace(size, dims=size.dims[1:], shape=size.shape[1:], load=lambda: size.values[0])


def fits(grid: Grid, source: Source, size: Variable, sel: Mapping[str, Choice]) -> bool:
    with suppress(InputError):
        return bool(align(grid, read_grid(source, size, size.dims, sel)[0], partial=True))
    return False


def on_grid(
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
