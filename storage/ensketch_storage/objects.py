"""Sources that are Python objects: NumPy, Dask and xarray."""

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import numpy as np

from ensketch_storage.array_types import Array
from ensketch_storage.chunked import ChunkedArray, Index
from ensketch_storage.codecs import checksum
from ensketch_storage.location import Location
from ensketch_storage.netcdf3 import open_netcdf3
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.source import LINKS, Source, Variable, plain_dims

if TYPE_CHECKING:
    import xarray as xr
    from dask.typing import Graph

BlockKey = tuple[str | int, ...]

_PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned")
_START_YEAR = "dcpp_init_year"  # intake-esm gives it, empty, to runs that are no forecasts


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryArray(ChunkedArray):
    """One chunk that costs nothing to decode. It may hold just the box that a task needs."""

    values: Array
    corner: tuple[int, ...]

    @property
    def grain(self) -> tuple[int, ...]:
        sizes = zip(self.shape, self.values.strides, strict=True)
        return tuple(max(1, min(size, 1024 // max(1, abs(stride)))) for size, stride in sizes)

    @property
    def decoding_bytes(self) -> int:
        return 0

    def start_of(self, axis: int, chunk: int) -> int:
        return self.shape[axis] if chunk else self.corner[axis]

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array:
        return self.values

    def narrowed(self, index: Sequence[Index]) -> Self:
        box = tuple(slice(low, high + 1) for low, high in map(_bounds, index))
        return replace(self, values=self.values[box], corner=tuple(part.start for part in box))

    def stamp(self) -> str:
        parts = np.array_split(self.values, max(1, self.values.nbytes >> 24))
        return str([checksum(np.ascontiguousarray(part)) for part in parts])


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskArray(ChunkedArray):
    """Its chunks come from other tasks, and are handed to the one that reads them."""

    edges: tuple[tuple[int, ...], ...]
    layer: str
    graph: "Graph" = field(default_factory=dict)
    blocks: Mapping[BlockKey, Array] = field(default_factory=dict)

    def chunk_of(self, axis: int, position: int) -> int:
        return bisect_right(self.edges[axis], position) - 1

    def start_of(self, axis: int, chunk: int) -> int:
        return self.edges[axis][chunk]

    def keys(self, index: Sequence[Index]) -> list[BlockKey]:
        numbers = [
            np.unique(np.searchsorted(edges, positions, "right") - 1).tolist()
            for edges, positions in zip(self.edges, index, strict=True)
        ]
        return list(product([self.layer], *numbers))

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array:
        return _dense(self.blocks[(self.layer, *chunk)])

    def stamp(self) -> None:
        return None


def _bounds(positions: Index) -> tuple[int, int]:
    ends = np.array([positions[0], positions[-1]]) if isinstance(positions, range) else positions
    return int(ends.min()), int(ends.max())


def _dense(values: Array) -> Array:
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    return np.asarray(values)


def in_memory(name: str, values: Array) -> MemoryArray:
    shape, corner = values.shape, (0,) * values.ndim
    return MemoryArray(
        name=name, shape=shape, dtype=values.dtype, chunks=shape, values=values, corner=corner
    )


def _reader(name: str, data: Any) -> ChunkedArray:
    if not hasattr(data, "dask"):
        return in_memory(name, _dense(data))
    return DaskArray(
        name=name,
        shape=data.shape,
        dtype=data.dtype,
        chunks=data.chunksize,
        edges=tuple((0, *accumulate(sizes)) for sizes in data.chunks),
        layer=data.name,
        graph=dict(data.__dask_optimize__(data.__dask_graph__(), data.__dask_keys__())),
    )


def from_array(data: Any, name: str) -> Source:
    if hasattr(data, "dask") and np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    dims, load, reader = plain_dims(data.ndim), partial(_dense, data), partial(_reader, name, data)
    return Source(name, {"data": Variable("data", dims, data.shape, data.dtype, {}, load, reader)})


def is_xarray(item: object) -> "TypeGuard[xr.DataArray | xr.Dataset]":
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(item, xarray.DataArray | xarray.Dataset)


def from_xarray(item: "xr.DataArray | xr.Dataset", name: str) -> Source:
    import xarray as xr

    if isinstance(item, xr.DataArray):
        item = item.to_dataset(name="data" if item.name in (None, *item.coords) else item.name)
    if item.sizes.get(_START_YEAR) == 1 and item[_START_YEAR].isnull().all():
        item = item.squeeze(_START_YEAR, drop=True)
    variables = {}
    for key, variable in item.variables.items():
        attrs = {link: variable.encoding[link] for link in LINKS if link in variable.encoding}
        attrs |= variable.attrs
        if "bounds" in attrs and variable.encoding.keys() & {"source", "chunks"}:
            # A DataArray leaves them behind and, if it is from Zarr, does not say where.
            attrs["bounds_file"] = variable.encoding.get("source", item.encoding.get("source", ""))
        if key in item.data_vars:
            attrs["coordinates"] = " ".join(
                [attrs.get("coordinates") or "", *map(str, item[key].coords)]
            )
        doubt = ""
        if "compressors" in variable.encoding:  # from Zarr, whose default fill xarray masks
            if np.all(attrs.get("_FillValue") == 0):
                del attrs["_FillValue"]
            elif np.all(variable.encoding.get("_FillValue") == 0):
                doubt = (
                    f"xarray reads the zeros of {key} as missing, because its Zarr store has the "
                    "fill value 0; pass the store's path, or open it with mask_and_scale=False."
                )
        variables[str(key)] = Variable(
            str(key),
            tuple(map(str, variable.dims)),
            variable.shape,
            variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object),
            attrs,
            variable.to_numpy,
            partial(_xarray_reader, f"{key} in {name}", variable),
            doubt,
            encoding={key: variable.encoding[key] for key in _PACKING if key in variable.encoding},
        )
    return Source(name, variables, item.attrs)


def _xarray_reader(name: str, variable: "xr.Variable") -> ChunkedArray:
    path = Path(variable.encoding.get("source", ""))
    if path.is_file() and (file := Location.of(path)).read(0, 3) == b"CDF":
        open_netcdf3(file)  # raises if it is truncated, where xarray would give zeros
    if variable.chunks is None and _on_disk(variable):  # do not load it whole
        from dask.array.core import normalize_chunks

        stored = variable.encoding.get("preferred_chunks", {})
        sizes = [min(size, stored.get(dim, size)) for dim, size in variable.sizes.items()]
        previous = tuple(sizes) if stored else (1, *sizes[1:])
        chunks = normalize_chunks("auto", variable.shape, 32_000_000, variable.dtype, previous)
        variable = variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
    return _reader(name, variable.data)


def _on_disk(variable: "xr.Variable") -> bool:
    """Whether it is still unread: then two reads of one value do not share their memory."""
    if not (variable.size and variable.ndim):
        return False
    first = (slice(1),) * variable.ndim
    return not np.may_share_memory(variable[first].values, variable[first].values)
