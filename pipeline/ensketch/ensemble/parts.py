"""One variable of one source: which dimensions hold samples, and which of those are wanted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.matrix import Piece
from ensketch.engine.overlap import Overlap
from ensketch.ensemble.aligning import align
from ensketch.ensemble.conventions import plain_values, role_of
from ensketch.ensemble.dating import dates_along, sample_clock
from ensketch.ensemble.dimensions import as_option, roles_of, sample_dims
from ensketch.ensemble.expver import EXPVER, merged_versions
from ensketch.ensemble.forecasts import MARKS
from ensketch.ensemble.grid import STANDARD_NAMES, Grid, chosen_positions, coordinate, read_grid
from ensketch.ensemble.options import Options
from ensketch.ensemble.packing import packing_of, stands_for_none
from ensketch.ensemble.selection import select_times
from ensketch.ensemble.times import Clock, date_objects
from ensketch_storage.chunked import ChunkedArray, Index, as_index
from ensketch_storage.errors import InputError, MisfitError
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
    def values(self) -> Array:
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
    conversion: tuple[float, float] = (1, 0)
    """The scale and offset that give other units."""
    overlap: Overlap | None = None
    across: tuple[str, ...] = ()
    """The dimensions that `overlap` remaps."""

    @cached_property
    def array(self) -> ChunkedArray:
        array = self.variable.open()
        fill = np.array(array.fill or 0, array.dtype)
        reads_as_missing = array.fill is not None and bool(stands_for_none(fill, self.variable))
        return replace(array, allow_absent=self.sparse or reads_as_missing)

    def piece(self, reference: Grid, steps: NDArray[np.intp], rows: NDArray[np.int64]) -> Piece:
        """The samples at `steps`, on the reference's grid. `rows` has one for each, in C order."""
        dims = self.variable.dims
        index = {dim: at for dim, at in self.cells.items() if dim not in self.grid.dims}
        axes = [axis for axis in (*self.outer, self.step[steps]) if axis.name in dims]
        index |= {axis.name: as_index(axis.positions) for axis in axes}
        shape = [len(at) for at in index.values()]
        for dim, order in self._aligned(reference).values():
            own = self.cells[dim]
            same = isinstance(order, range) and order == range(len(own))
            index[dim] = own if same else as_index(np.asarray(own)[order])
        index |= {dim: self.cells[dim] for dim in self.across}
        stored_axes, packing = tuple(map(dims.index, index)), packing_of(self.variable)
        scale, offset = self.conversion
        packing = replace(
            packing, scale=scale * packing.scale, offset=scale * packing.offset + offset
        )
        piece = Piece(self.array, stored_axes, tuple(index.values()), rows.reshape(shape), packing)
        return self.overlap.applied_to(piece) if self.overlap else piece

    def _aligned(self, reference: Grid) -> dict[str, tuple[str, Index]]:
        if self.overlap:
            levels = reference.without(reference.dims[-len(self.overlap.shape) :])
            return align(levels, self.grid.without(self.across))
        if reference.coords is self.grid.coords:
            return {dim: (dim, range(size)) for dim, size in reference.sizes.items()}
        try:
            return align(reference, self.grid)
        except InputError as error:
            maps = [each.places() for each in (reference, self.grid)]
            if min(map(len, maps)) < 2 or all(map(np.array_equal, *maps)):
                raise
            raise MisfitError(
                str(error),
                " To remap them to one, pass a spacing or a file as grid= (--grid); new "
                "samples go on a sketch's grid with open_ensemble(new, grid=sketch).",
            ) from None


def read_part(
    source: Source,
    name: str,
    options: Options,
    alone: bool,
    known: Sequence[str] | None = None,
    before: Part | None = None,
) -> Part:
    """`alone`: no other source holds this variable. `known`: its sample dimensions, if settled.

    `before` is another source's part for the same options, whose grid may serve again.
    """
    variable = source.variables[name]
    if variable.dtype.kind not in "biuf":
        raise InputError(f"{name} in {source.name} holds {variable.dtype}, not real numbers.")
    if not all(variable.shape) or len(set(variable.dims)) < len(variable.dims):
        shape = ", ".join(map("{}: {}".format, variable.dims, variable.shape))
        raise InputError(f"{name} in {source.name} is empty or repeats a dimension ({shape}).")
    if _has_versions(variable, options, alone, known):
        variable = merged_versions(variable, source)
    roles = roles_of(source, variable)
    if known is None:
        known = sample_dims(source, variable, roles, options.sample_dims, alone)
    dims = [dim for dim in known if dim in roles]
    features = [dim for dim in variable.dims if dim not in dims]
    if before and _same_axes(before, source, variable, features):
        grid, cells = replace(before.grid, origin=source.name), before.cells
    else:
        grid, cells = read_grid(source, variable, features, options.sel)
    if not grid.dims:
        raise _no_features(source, variable)

    roles = {dim: roles[dim] for dim in dims}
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
    if roles.get(step) == "lead" and "init" in scalars:
        outer.append(scalars["init"])
    elif roles.get(step) == "lead" and "init" not in roles.values() and "time" in scalars:
        outer.append(scalars["time"])
    if roles.get(step) == "init" and "lead" in scalars and _is_later(source, scalars["lead"]):
        outer.append(scalars["lead"])
    roles |= {name: role for role, name in scalars.items()}
    axes = [
        _axis(source, variable, dim, roles.get(dim), options, dim == step) for dim in (*outer, step)
    ]
    return Part(source, variable, tuple(axes[:-1]), axes[-1], grid, cells, options.sparse)


def read_parts(sources: Sequence[Source], name: str, options: Options) -> list[Part]:
    """The part of each source that holds this variable."""

    def each_part() -> Iterator[Part]:
        part = None
        for source in sources:
            yield (part := read_part(source, name, options, len(sources) == 1, before=part))

    return sharing_coordinates(each_part())


def _same_axes(part: Part, source: Source, variable: Variable, features: Sequence[str]) -> bool:
    """Whether both files have one plain grid of latitudes by longitudes, stored alike."""
    theirs, linked = part.source.variables, variable.linked("coordinates")
    coords = part.grid.coords
    axes = {coords[dim].attrs.get("standard_name") for dim in part.grid.dims if dim in coords}
    return (
        bool(source.location and part.source.location)
        and axes >= {*STANDARD_NAMES.values()}
        and (list(part.cells), part.variable.linked("coordinates")) == (features, linked)
        and all(variable.sizes[dim] == part.variable.sizes[dim] for dim in features)
        and theirs.keys() == source.variables.keys()
        and all(
            _stored_alike(theirs[name], source.variables[name], name in part.grid.coords)
            for name in theirs.keys() & {*features, *linked}
        )
    )


def _stored_alike(a: Variable, b: Variable, values_too: bool) -> bool:
    def same(x: object, y: object) -> bool:
        if isinstance(x, np.ndarray | np.generic) and isinstance(y, np.ndarray | np.generic):
            return (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())
        return type(x) is type(y) and x == y

    return (
        (a.dims, a.dtype, a.attrs.keys()) == (b.dims, b.dtype, b.attrs.keys())
        and all(same(value, b.attrs[key]) for key, value in a.attrs.items())
        and (not values_too or same(a.values, b.values))
    )


def sharing_coordinates(parts: Iterable[Part]) -> list[Part]:
    """The parts, with one copy of what repeats: a curvilinear grid takes megabytes in each file."""
    shared: list[Part] = []
    for part in parts:
        known = shared[-1].grid.coords if shared else {}
        coords = {}
        for name, own in part.grid.coords.items():
            if own.ndim and name not in own.dims and own.identical(known.get(name)):
                coords[name] = known[name]
        if coords:
            part = replace(part, grid=replace(part.grid, coords={**part.grid.coords, **coords}))
        shared.append(part)
    return shared


def _has_versions(
    variable: Variable, options: Options, alone: bool, known: Sequence[str] | None
) -> bool:
    """Whether it has ERA5's `expver`, and no choice has made that a dimension like any other."""
    if EXPVER not in variable.dims or EXPVER in (*options.sel, *options.sample_dims):
        return False
    if known is not None:
        return EXPVER in known
    return not alone or variable.sizes[EXPVER] > 1


def _no_features(source: Source, variable: Variable) -> InputError:
    dims = ", ".join(variable.dims)
    others = [dim for dim in variable.dims if role_of(dim, source) != "time"]
    advice = "a matrix of samples × features is needed"
    if 0 < len(others) < len(variable.dims):
        advice = f"to compare whole time series, pass {as_option(others)}"
    return InputError(
        f"{variable.name} in {source.name} has no dimension left for features ({dims}); {advice}."
    )


def _axis(
    source: Source, variable: Variable, name: str, role: str | None, options: Options, step: bool
) -> Axis:
    size = variable.sizes.get(name, 1)
    own, clock = source.variables.get(name), None
    if role in ("time", "init") and name in variable.dims:
        own = dates_along(source, variable, name) or own
    if own and own.dims and own.shape[0] != size and name in variable.dims:
        raise InputError(f"{name} in {source.name} has {own.shape[0]} values for {size} samples.")
    if own and role in ("time", "init"):
        clock = sample_clock(source, own, options.var or [variable.name])
    labels = sample_labels(source, own.name, role, clock) if own and not (clock and step) else None
    axis = Axis(name, role, np.arange(size), labels, *[clock if step else None] * 2)
    timed = "time" in (role, role_of(name, source))
    wanted = options.sel.get(name, options.sel.get("time") if timed else None)
    if wanted is None or name == "member":  # members are chosen once their labels are known
        return axis
    at = (
        select_times(clock, wanted, name) if clock else chosen_positions(source, name, size, wanted)
    )
    return axis[np.sort(at)]


def sample_labels(source: Source, name: str, role: str | None, clock: Clock | None) -> xr.Variable:
    """A coordinate of samples, marked if it is a forecast's start, lead or date."""
    labels = coordinate(source, name)
    values, attrs = np.atleast_1d(labels.values), dict(labels.attrs)
    if clock and clock.calendar:
        values, attrs = date_objects(clock), {}
    if role in MARKS:
        attrs["standard_name"] = MARKS[role]
    return xr.Variable("sample", values, attrs)


def _is_later(source: Source, lead: str) -> bool:
    return bool(plain_values(source.variables[lead]).astype(bool))
