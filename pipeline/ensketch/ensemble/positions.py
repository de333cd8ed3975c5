"""Latitudes and longitudes that are stored again at every time step, as WRF stores them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from ensketch.ensemble.conventions import role_of
from ensketch.graphs.runtime import compute
from ensketch_storage.objects import DaskArray
from ensketch_storage.reading import Reading
from ensketch_storage.source import Source, Variable


def held_still(source: Source, dims: Sequence[str]) -> Source:
    """The source with one step of each such coordinate on `dims`, if it ends where it began."""
    still = {}
    for name, each in source.variables.items():
        if not (
            len(each.dims) > 1
            and each.dtype.kind in "iuf"
            and each.dims[0] not in dims
            and set(each.dims[1:]) <= set(dims)
            and role_of(name, source) in ("lat", "lon")
            and role_of(each.dims[0], source) == "time"
        ):
            continue
        ends = _first_and_last(each)
        if np.array_equal(ends[0], ends[-1], equal_nan=True):
            still[name] = replace(each, dims=each.dims[1:], shape=each.shape[1:], load=ends[0].copy)
    return replace(source, variables={**source.variables, **still})


def _first_and_last(variable: Variable) -> NDArray[Any]:
    """All steps would be as large as the data."""
    steps, *cells = variable.shape
    index = [range(0, steps, max(1, steps - 1)), *map(range, cells)]
    array = replace(variable.open(), allow_absent=True)
    if isinstance(array, DaskArray):
        keys = array.keys(index)
        blocks = compute(*(Delayed(key, array.graph) for key in keys))
        array = replace(array, blocks=dict(zip(keys, blocks, strict=True)))
    ends = np.empty([len(each) for each in index], variable.dtype)
    with Reading() as reading:
        array.read(index, ends, reading)
    return ends
