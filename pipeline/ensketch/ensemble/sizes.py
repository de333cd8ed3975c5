"""The cells' areas or volumes, where a file holds them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ensketch.ensemble.aligning import align
from ensketch.ensemble.conventions import SAMPLE_ROLES, plain_values, role_of
from ensketch.ensemble.geometry.sphere import Floats
from ensketch.ensemble.grid import Grid, read_grid
from ensketch.ensemble.measures import is_area, is_volume, may_be_size, staggering
from ensketch.ensemble.options import Choice
from ensketch.ensemble.parts import Part
from ensketch.ensemble.positions import values_at
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of a part that `sel` chose, and the whole grid that they were chosen from."""

    part: Part
    sel: Mapping[str, Choice]

    @cached_property
    def whole(self) -> Grid:
        part = self.part
        if self.sel.keys().isdisjoint(part.cells):
            return part.grid
        return read_grid(part.source, part.variable, list(part.cells), {})[0]

    def chosen(self, values: xr.Variable) -> xr.Variable:
        """Values on some of the whole grid's dimensions, at the chosen cells."""
        index = {d: np.asarray(self.part.cells[d]) for d in self.sel if d in values.dims}
        return values.isel(
            {d: at if d in self.part.grid.dims else at[0] for d, at in index.items()}
        )

    def values_of(self, variable: Variable, source: Source) -> Floats:
        """A variable on the chosen cells or on all, shaped to broadcast over the chosen ones."""
        grid = self.part.grid
        try:
            values = self._aligned(grid, variable, source, self.sel)
        except InputError:
            if self.whole is grid:
                raise
            values = self.chosen(self._aligned(self.whole, variable, source, {}))
        return grid.spread(values).astype(np.float64)

    def _aligned(
        self, grid: Grid, variable: Variable, source: Source, sel: Mapping[str, Choice]
    ) -> xr.Variable:
        own, index = read_grid(source, variable, variable.dims, sel)
        if source is self.part.source:  # the same dimensions, though it may name another latitude
            own = replace(own, coords={})
        matches = align(grid, own, partial=True)
        values = plain_values(variable)[np.ix_(*index.values())].reshape(own.shape)
        picked = xr.Variable(own.dims, values).isel(
            {dim: np.asarray(at) for dim, at in matches.values()}
        )
        picked = picked.transpose(*(theirs for theirs, _ in matches.values()))
        return xr.Variable(tuple(matches), picked.values)


def stored_sizes(cells: Cells, sources: Sequence[Source]) -> dict[str, Floats]:
    """The likeliest areas or volumes in `sources` that fit the cells, by name.

    There are several only if nothing but their units speaks for them.
    """
    part = cells.part
    declared = part.variable.linked("cell_measures")
    for named, group in _candidates(part, sources, declared):
        found = {}
        for home, size in group:
            ours = set(size.dims) <= part.cells.keys()
            if home is part.source and not ours:
                continue
            # Unless the data names it, one in another file may be another grid's.
            with suppress(*(() if ours and size.name in declared else (InputError,))):
                values = cells.values_of(size, home)
                if named and (size.name in declared or (values > 0).any()):
                    return {size.name: values}
                if (values > 0).any() and not (values < 0).any():
                    found[size.name] = values
        if found:
            return found
    return {}


def _candidates(
    part: Part, sources: Sequence[Source], declared: Sequence[str]
) -> list[tuple[bool, list[tuple[Source, Variable]]]]:
    """Groups of falling likelihood, each with whether its variables are named as sizes."""
    latitude = part.grid.named("latitude")
    points = next((staggering(n) for n, c in part.grid.coords.items() if c is latitude), "t")
    ranked: dict[tuple[int, ...], list[tuple[Source, Variable]]] = {}
    for home in sources:
        for each in home.variables.values():
            named = each.name in declared or is_area(each) or is_volume(each)
            if each is part.variable or each.dtype.kind not in "iuf":
                continue
            if not (named or may_be_size(each)):
                continue
            # A layer's volume follows the sea's surface, by little.
            size = at_first_sample(each, part, home, each.name in declared or is_volume(each))
            varying = any(role_of(d, home) in SAMPLE_ROLES for d in {*size.dims} - {*part.cells})
            profile = not named and all(role_of(dim, home) == "level" for dim in size.dims)
            if size.dims and not (varying or profile):
                rank = not named, each.name not in declared, -len(size.dims)
                ties = home is not part.source, staggering(each.name) != points
                ranked.setdefault((*rank, *ties), []).append((home, size))
    return [(not rank[0], ranked[rank]) for rank in sorted(ranked)]


def at_first_sample(variable: Variable, part: Part, source: Source, drifting: bool) -> Variable:
    """The variable without its sample dimensions, which xarray adds when it joins files.

    If its first and last sample differ it is returned whole, unless it may be `drifting`.
    """
    sizes = variable.sizes
    sampled = (
        dim for dim in sizes if dim in part.variable.dims or role_of(dim, source) in SAMPLE_ROLES
    )
    outer = set(sampled) - part.cells.keys()
    own = {dim: size for dim, size in sizes.items() if dim not in outer}
    if not (outer and own and all(variable.shape)):
        return variable
    first, last = (
        values_at(variable, [range(n)[end] if d in outer else range(n) for d, n in sizes.items()])
        for end in (slice(1), slice(-1, None))
    )
    if not (drifting or np.array_equal(first, last, equal_nan=True)):
        return variable
    return variable.holding(first.reshape(tuple(own.values())), tuple(own))
