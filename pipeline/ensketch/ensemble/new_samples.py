"""New samples, put on the grid of data that was opened before."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble import conventions
from ensketch.ensemble.assembling import assembled
from ensketch.ensemble.field import Field, split_cells
from ensketch.ensemble.gathering import newest_with_labels
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.nesting import in_group
from ensketch.ensemble.opening import holders_of
from ensketch.ensemble.options import AS_GIVEN, Options
from ensketch.ensemble.parts import Part, read_part, sharing_coordinates
from ensketch.ensemble.remapping import Tracer, before_remapping, stored_choices
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.holders import paths_in
from ensketch_storage.source import Source


def conform(
    new: object,
    fields: Sequence[Field],
    trained: Options,
    storage_options: dict[str, object] | None,
    as_stamped: bool = False,
) -> Ensemble:
    """An ensemble of `new` on the cells of `fields`, which were opened with `trained`.

    With `as_stamped`, means keep their stamps, wherever in their intervals those lie.
    """
    if isinstance(new, Ensemble):
        options = replace(new.options, anomaly=[], base_period=None, standardize=False)
        sources = new.sources
    else:
        sources = open_sources(_labelled(new, fields), storage_options)
        sources = [in_group(each, trained.var) for each in sources]
        one_object = len(sources) == 1 and sources[0].location is None
        options = Options(
            duplicates=AS_GIVEN if one_object else trained.duplicates, sparse=trained.sparse
        )
    sources = [_instantaneous(each) if as_stamped else each for each in sources]
    fill_value = sorted({*(options.fill_value or ()), *(trained.fill_value or ())}) or None
    options = replace(
        options, fill_value=fill_value, valid_range=options.valid_range or trained.valid_range
    )
    options = replace(_with_steps(options, trained, fields), anomaly_by=trained.anomaly_by)
    pattern = trained.members if trained.anomaly_by and not options.members else None
    if isinstance(pattern, str) and all(re.search(pattern, each.name) for each in sources):
        options = replace(options, members=pattern)  # so that members find their climatologies
    stored = before_remapping(options)
    parts = []
    for field in fields:
        name = _stored_name(field.name, sources) if len(fields) == 1 else field.name
        own = (_part(each, name, field, stored, trained) for each in holders_of(name, sources))
        parts.append(sharing_coordinates(own))
    parts, options, _ = newest_with_labels(sources, parts, options, as_listed=False)
    used = {part.source for own in parts for part in own}
    others = [each for each in sources if each not in used]
    return assembled(fields, parts, options, Tracer(others), new=True)


def _stored_name(name: str, sources: Sequence[Source]) -> str:
    """`name`, unless the sources lack it and offer just one other variable."""
    if any(name in each.variables for each in sources):
        return name
    offered = {own for each in sources for own in conventions.data_variables(each)}
    return offered.pop() if len(offered) == 1 else name


def _with_steps(options: Options, trained: Options, fields: Sequence[Field]) -> Options:
    """The options with the sketch's season, means, grid, units and stand-in, or else their own."""
    converting = options.units or trained.units
    return replace(
        options,
        season=trained.season or options.season,
        average=trained.average or options.average,
        grid=trained.grid or options.grid,
        units={each.name: each.attrs.get("units", "") for each in fields} if converting else None,
        missing=options.missing if trained.stand_in is None else trained.missing,
    )


def _instantaneous(source: Source) -> Source:
    marked = {
        name: replace(each, attrs={**each.attrs, "cell_methods": "time: point"})
        for name, each in source.variables.items()
    }
    return replace(source, variables=marked)


def _part(source: Source, name: str, field: Field, options: Options, trained: Options) -> Part:
    """Whatever is not the field's grid, or a level that was chosen from it, holds samples."""
    variable, grid = source.variables[name], field.grid
    sizes = grid.sizes
    own = variable.sizes
    others = [dim for dim in own if dim not in sizes and dim not in grid.coords]
    named = [
        dim
        for dim in others
        if conventions.role_of(dim, source) in conventions.SAMPLE_ROLES
        or dim in trained.sample_dims
    ]
    # The last of the remaining dimensions may be the grid's own under other names.
    unknown = [dim for dim in others if dim not in named and dim not in trained.sel]
    sampled = named + unknown[: max(0, len(unknown) - len(sizes.keys() - own.keys()))]
    chosen = trained.sel
    if options.grid:
        roles = ((conventions.role_of(key, source), each) for key, each in source.variables.items())
        across = {dim for role, each in roles if role in ("lat", "lon") for dim in each.dims}
        sampled = [dim for dim in sampled if dim in named or dim not in across]
        chosen = stored_choices(chosen)
    cells = {
        dim: chosen[dim]
        for dim in own.keys() & chosen.keys()
        if dim not in sampled and own[dim] != sizes.get(dim)
    }
    return read_part(source, name, replace(options, sel=options.sel | cells), False, sampled)


def _labelled(new: object, fields: Sequence[Field]) -> object:
    """A plain array, of flattened samples or of maps, as a Dataset on the fields' dimensions."""
    if paths := paths_in(new):
        return paths
    if isinstance(new, list | tuple) and new and isinstance(new[0], int | float | list | tuple):
        new = np.asarray(new)
    if isinstance(new, xr.DataArray | xr.Dataset) or not hasattr(new, "shape"):
        return new
    values = cast(Array, new) if hasattr(new, "dask") else np.asanyarray(new)
    d, shape = sum(field.grid.size for field in fields), fields[0].grid.shape
    if len(fields) == 1 and values.shape[-len(shape) :] == shape:
        maps = [values.reshape(-1, *shape)]
    elif values.ndim in (1, 2) and values.shape[-1] == d:
        maps = split_cells(fields, values.reshape(-1, d))
    else:
        raise InputError(
            f"New samples must have {d} features or the shape {shape}, not {values.shape}."
        )
    return [
        xr.DataArray(part, dims=("sample", *field.grid.dims), name=field.name)
        for field, part in zip(fields, maps, strict=True)
    ]
