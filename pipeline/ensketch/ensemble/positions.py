"""Latitudes and longitudes that are stored again for each time step or member, as WRF's are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from ensketch.array_types import Array
from ensketch.engine.runtime import compute
from ensketch.ensemble.conventions import SAMPLE_ROLES, role_of
from ensketch_storage.chunked import Index
from ensketch_storage.objects import DaskArray
from ensketch_storage.reading import Reading
from ensketch_storage.source import Source, Variable

_ROUNDING = 0.01  # degrees


def held_still(source: Source, dims: Sequence[str]) -> Source:
    """The source with those positions on `dims` alone, where the first and last sample agree."""
    still = {}
    for name, each in _positions(source).items():
        outer = [dim for dim in each.dims if dim not in dims]
        if 0 < len(outer) < len(each.dims) and all(
            role_of(dim, source) in SAMPLE_ROLES for dim in outer
        ):
            ends = _ends(each, outer)
            if all(np.array_equal(ends[0], end, equal_nan=True) for end in ends[1:]):
                own = tuple(dim for dim in each.dims if dim in dims)
                still[name] = each.holding(ends[0], own)
    return replace(source, variables={**source.variables, **still})


def moves_along(source: Source, dim: str) -> bool:
    """Whether latitude or longitude differs between the two ends of a dimension."""
    for each in _positions(source).values():
        if dim in each.dims:
            steps = [d for d in each.dims if d != dim and role_of(d, source) == "time"]
            ends = each.values if each.dims == (dim,) else _ends(each, [*steps, dim])[:2]
            if (np.abs(ends.astype(float) - ends[0]) > _ROUNDING).any():
                return True
    return False


def _positions(source: Source) -> dict[str, Variable]:
    return {
        name: each
        for name, each in source.variables.items()
        if each.dims
        and each.dims != (name,)
        and each.dtype.kind in "iuf"
        and role_of(name, source) in ("lat", "lon")
    }


def _ends(variable: Variable, dims: Sequence[str]) -> Array:
    """Its values at each corner of `dims`, stacked. All steps would be as large as the data."""
    sizes = variable.sizes.items()
    index = [range(0, size, max(1, size - 1) if dim in dims else 1) for dim, size in sizes]
    ends = values_at(variable, index)
    ends = np.moveaxis(ends, [variable.dims.index(dim) for dim in dims], range(len(dims)))
    return ends.reshape(-1, *ends.shape[len(dims) :])


def values_at(variable: Variable, index: Sequence[Index]) -> Array:
    """The stored numbers at these positions along each axis, read without the others."""
    array = replace(variable.open(), allow_absent=True)
    if isinstance(array, DaskArray):
        keys = array.keys(index)
        blocks = compute(*(Delayed(key, array.graph) for key in keys))
        array = replace(array, blocks=dict(zip(keys, blocks, strict=True)))
    values = np.empty([len(each) for each in index], variable.dtype)
    with Reading() as reading:
        array.read(index, values, reading)
    return values
