"""One variable of one source: which dimensions hold samples, and which of those are wanted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble import conventions
from ensketch.ensemble.aligning import align
from ensketch.ensemble.conventions import SAMPLE_ROLES, role_of
from ensketch.ensemble.grid import Grid, chosen_positions, coordinate, read_grid
from ensketch.ensemble.options import Options
from ensketch.ensemble.packing import is_missing, packing_of
from ensketch.ensemble.selection import select_times
from ensketch.ensemble.times import Clock, read_clock
from ensketch.graphs.matrix import Piece
from ensketch_storage.chunked import ChunkedArray, Index, as_index
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable


@dataclass(frozen=True, eq=False)
class Axis:
    """The wanted samples along one dimension, or the one value of a scalar coordinate."""

    name: str
    role: str | None
    positions: NDArray[np.intp]
    labels: xr.Variable | None
    clock: Clock | None = None
    """For the axis along which samples follow one another in time."""
    stored: Clock | None = None
    """All of the source's times, wanted or not."""

    @property
    def values(self) -> NDArray[Any]:
        return self.positions if self.labels is None else self.labels.values

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, keep: NDArray[np.intp]) -> "Axis":
        labels = None if self.labels is None else self.labels[keep]
        clock = self.clock and self.clock[keep]
        return replace(self, positions=self.positions[keep], labels=labels, clock=clock)


@dataclass(frozen=True, eq=False)
class Part:
    source: Source
    variable: Variable
    outer: tuple[Axis, ...]
    """Each combination of these is one run of samples."""
    step: Axis
    """The axis that runs along each run. It has no name where each source is one sample."""
    grid: Grid
    cells: dict[str, Index]
    sparse: bool

    @cached_property
    def array(self) -> ChunkedArray:
        array = self.variable.open()
        fill = np.array(array.fill or 0, array.dtype).item()
        reads_as_missing = array.fill is not None and is_missing(fill, self.variable)
        return replace(array, allow_absent=self.sparse or reads_as_missing)

    def piece(self, reference: Grid, steps: NDArray[np.intp], rows: NDArray[np.int64]) -> Piece:
        """The samples at `steps`, on the reference's grid. `rows` has one for each, in C order."""
        dims = self.variable.dims
        index = {dim: at for dim, at in self.cells.items() if dim not in self.grid.dims}
        axes = [axis for axis in (*self.outer, self.step[steps]) if axis.name in dims]
        index |= {axis.name: as_index(axis.positions) for axis in axes}
        shape = [len(at) for at in index.values()]
        for dim, order in align(reference, self.grid).values():
            own = self.cells[dim]
            index[dim] = (
                own
                if isinstance(order, range) and order == range(len(own))
                else as_index(np.asarray(own)[order])
            )
        packing = packing_of(self.variable)
        return Piece(
            self.array,
            tuple(map(dims.index, index)),
            tuple(index.values()),
            rows.reshape(shape),
            packing,
        )


def read_part(
    source: Source, name: str, options: Options, alone: bool, known: Sequence[str] | None = None
) -> Part:
    """`alone`: no other source holds this variable. `known`: its sample dimensions, if settled."""
    variable = source.variables[name]
    if variable.dtype.kind not in "biuf":
        raise InputError(f"{name} in {source.name} holds {variable.dtype}, not real numbers.")
    if not all(variable.shape) or len(set(variable.dims)) < len(variable.dims):
        shape = ", ".join(
            f"{dim}: {size}" for dim, size in zip(variable.dims, variable.shape, strict=True)
        )
        raise InputError(f"{name} in {source.name} is empty or repeats a dimension ({shape}).")
    dims = list(_sample_dims(source, variable, options, alone) if known is None else known)
    features = [dim for dim in variable.dims if dim not in dims]
    grid, cells = read_grid(source, variable, features, options.sel)
    if not grid.dims:
        raise _no_features(source, variable)

    roles = {dim: role_of(dim, source) for dim in dims}
    if not options.sample_dims:
        dims.sort(key=lambda dim: roles[dim] != "member")
    scalars = {
        role: key
        for key, each in source.variables.items()
        if not each.dims and (role := role_of(key, source)) and role not in roles.values()
    }
    timed = [dim for role in ("time", "init", "lead") for dim in dims if roles[dim] == role]
    step = timed[-1] if timed else scalars.get("time", dims[-1] if dims else "")
    outer = [scalars["member"]] if "member" in scalars else []
    outer += [dim for dim in dims if dim != step]
    outer += [scalars["init"]] if "init" in scalars and roles.get(step) == "lead" else []
    axes = [_axis(source, variable, dim, options, dim == step) for dim in (*outer, step)]
    return Part(source, variable, tuple(axes[:-1]), axes[-1], grid, cells, options.sparse)


def sharing_coordinates(parts: Iterable[Part]) -> list[Part]:
    """The parts, with one copy of what repeats: a curvilinear grid takes megabytes in each file."""
    shared: list[Part] = []
    for part in parts:
        known = shared[-1].grid.coords if shared else {}
        coords = dict(part.grid.coords)
        for name, own in part.grid.coords.items():
            if own.ndim and name not in own.dims and own.identical(known.get(name)):
                coords[name] = known[name]
        shared.append(replace(part, grid=replace(part.grid, coords=coords)))
    return shared


def _sample_dims(source: Source, variable: Variable, options: Options, alone: bool) -> list[str]:
    dims = variable.dims
    roles = {dim: role_of(dim, source) for dim in dims}
    if options.sample_dims:
        found = []
        for wanted in options.sample_dims:
            alike = [dim for dim in dims if roles[dim] == wanted and dim not in options.sample_dims]
            found += [wanted] if wanted in dims else alike
            in_files = wanted == "member" or (
                wanted in source.variables and not source.variables[wanted].dims
            )
            if not (wanted in dims or alike or in_files):
                raise InputError(
                    f"{variable.name} in {source.name} has no dimension {wanted!r}; "
                    f"it has {', '.join(dims)}."
                )
        return found
    if found := [dim for dim in dims if roles[dim] in SAMPLE_ROLES]:
        return found
    if roles[dims[0]] is None and ((alone and len(dims) == 2) or dims[0] == "dim_0"):
        return [dims[0]]
    if len(dims) > 2 and roles[dims[0]] is None:
        raise InputError(
            f"Cannot tell which dimensions of {variable.name} in {source.name} hold samples "
            f"({', '.join(dims)}); name them, as in {_as_option(dims[:1])}."
        )
    return []


def _no_features(source: Source, variable: Variable) -> InputError:
    dims = ", ".join(variable.dims)
    others = [dim for dim in variable.dims if role_of(dim, source) != "time"]
    advice = "a matrix of samples × features is needed"
    if 0 < len(others) < len(variable.dims):
        advice = f"to compare whole time series, pass {_as_option(others)}"
    return InputError(
        f"{variable.name} in {source.name} has no dimension left for features ({dims}); {advice}."
    )


def _as_option(dims: Sequence[str]) -> str:
    return f'sample_dims="{",".join(dims)}" (--sample-dims {",".join(dims)})'


def _axis(source: Source, variable: Variable, name: str, options: Options, step: bool) -> Axis:
    size = variable.shape[variable.dims.index(name)] if name in variable.dims else 1
    role, own = role_of(name, source), source.variables.get(name)
    if role == "time" and step and not (own and conventions.holds_dates(own)):
        # WRF and NEMO count their steps, and keep the dates in a coordinate beside them.
        beside = (source.variables.get(key) for key in conventions.linked(variable, "coordinates"))
        dated = (
            each
            for each in beside
            if each and each.dims == (name,) and conventions.holds_dates(each)
        )
        own = next(dated, own)
    if own and own.dims and own.shape[0] != size:
        raise InputError(f"{name} in {source.name} has {own.shape[0]} values for {size} samples.")
    clock = read_clock(own, source.name) if own and step and role in ("time", "init") else None
    labels = None
    if own and not clock:
        labels = coordinate(source, name)
        labels = xr.Variable("sample", np.atleast_1d(labels.values), labels.attrs)
    axis = Axis(name, role, np.arange(size), labels, clock, clock)
    wanted = options.sel.get(name, options.sel.get("time") if role == "time" else None)
    if wanted is None or name == "member":  # members are chosen once their labels are known
        return axis
    return axis[
        np.sort(
            select_times(clock, wanted, name)
            if clock
            else chosen_positions(source, name, size, wanted)
        )
    ]
