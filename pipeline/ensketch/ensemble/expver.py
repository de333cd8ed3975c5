"""ERA5's final and preliminary data, which come side by side along `expver`, as one series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ensketch.array_types import Array
from ensketch.ensemble.conventions import plain_values
from ensketch.ensemble.packing import packing_of
from ensketch_storage.chunked import ChunkedArray, Index
from ensketch_storage.objects import DaskArray, MemoryArray, from_array
from ensketch_storage.reading import Reading
from ensketch_storage.source import Source, Variable

if TYPE_CHECKING:
    import dask.array as da

T = TypeVar("T")
EXPVER = "expver"


def merged_versions(variable: Variable, source: Source) -> Variable:
    """`variable` without `expver`: each value is that of the lowest version that has one."""
    axis = variable.dims.index(EXPVER)
    labels = source.variables.get(EXPVER)
    order = np.argsort(plain_values(labels)) if labels else np.arange(variable.shape[axis])
    packing = packing_of(variable)
    markers = np.array([*packing.fills, *packing.guesses])
    return replace(
        variable,
        dims=_without(variable.dims, axis),
        shape=_without(variable.shape, axis),
        open=partial(_merged, variable.open, axis, tuple(order.tolist()), markers),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Merged(ChunkedArray):
    """A stored array's versions, merged as they are read."""

    whole: ChunkedArray
    axis: int
    order: tuple[int, ...]
    markers: Array

    @property
    def grain(self) -> tuple[int, ...]:
        return _without(self.whole.grain, self.axis)

    @property
    def decoding_bytes(self) -> int:
        return self.whole.decoding_bytes

    @property
    def codec_names(self) -> Sequence[str | None]:
        return self.whole.codec_names

    @property
    def remote(self) -> bool:
        return self.whole.remote

    def holder_of(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        return _without(stored, self.axis)

    def stamp(self) -> str | None:
        return self.whole.stamp()

    def read(self, index: Sequence[Index], out: Array, reading: Reading) -> None:
        shape = (*out.shape[: self.axis], len(self.order), *out.shape[self.axis :])
        versions = np.empty(shape, self.dtype)
        every = [*index[: self.axis], range(len(self.order)), *index[self.axis :]]
        replace(self.whole, allow_absent=self.allow_absent).read(every, versions, reading)
        out[...] = _first_present(versions, self.axis, self.order, self.markers)


def _merged(
    opened: Callable[[], ChunkedArray], axis: int, order: tuple[int, ...], markers: Array
) -> ChunkedArray:
    whole = opened()
    values: Array | da.Array
    if isinstance(whole, MemoryArray):
        values = whole.values
    elif isinstance(whole, DaskArray):
        from dask.array.core import Array as Lazy

        chunks = tuple(tuple(np.diff(edges).tolist()) for edges in whole.edges)
        values = Lazy(whole.graph, whole.layer, chunks, whole.dtype)
    else:
        return _Merged(
            name=whole.name,
            shape=_without(whole.shape, axis),
            dtype=whole.dtype,
            chunks=_without(whole.chunks, axis),
            fill=whole.fill,
            whole=whole,
            axis=axis,
            order=order,
            markers=markers,
        )
    merged = from_array(_first_present(values, axis, order, markers), whole.name)
    return merged.variables["data"].open()


def _first_present(
    values: "Array | da.Array", axis: int, order: Sequence[int], markers: Array
) -> Array:
    """Each value from the first version in `order` that has one. Lazy for a Dask array."""
    if values.dtype.kind == "f":
        markers = markers[np.abs(markers) <= np.finfo(values.dtype).max].astype(values.dtype)
    merged, *others = (values[(slice(None),) * axis + (at,)] for at in order)
    for other in others:
        merged = np.where(np.isnan(merged) | np.isin(merged, markers), other, merged)
    return merged


def _without(items: tuple[T, ...], axis: int) -> tuple[T, ...]:
    return items[:axis] + items[axis + 1 :]
