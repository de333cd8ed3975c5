"""The variables of a Zarr v2 or v3 group, or a bare array."""

import base64
import struct
from functools import partial
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import FsspecStore, LocalStore

from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.source import Source, Variable, plain_dims
from ensketch_storage.zarr_chunks import chunk_reader


def open_zarr(item: Any) -> Source:
    """Open a Location, or a store, group or array of the zarr package."""
    location = item if isinstance(item, Location) else None
    name = str(location or "the Zarr store")
    try:
        node = item if isinstance(item, zarr.Array | zarr.Group) else _open(item)
        arrays = dict(sorted(node.arrays())) if isinstance(node, zarr.Group) else {"": node}
    except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
        raise DamagedError(f"{name} has no readable Zarr metadata ({error}).") from None
    if location is None and type(node.store) is LocalStore:
        location = Location.of(node.store.root / node.path)
        name = str(location)
    variables = {}
    for key, array in arrays.items():
        home = array.store_path if location is None else location / key if key else location
        variables[key or "data"] = _variable(key or "data", array, home, name)
    return Source(name, variables, dict(node.attrs), location)


def _open(item: Any) -> Any:
    if isinstance(item, Location):
        item = item.path if item.local else FsspecStore.from_mapper(item.fs.get_mapper(item.path))
    # Consolidated metadata can be stale, so it serves only where a store cannot be listed.
    node = zarr.open(item, mode="r")
    if isinstance(node, zarr.Group) and node.metadata.consolidated_metadata:
        fresh = zarr.open_group(item, mode="r", use_consolidated=False)
        return fresh if next(fresh.array_keys(), None) else node
    return node


def _variable(name: str, array: Any, home: Any, source: str) -> Variable:
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    if array.metadata.zarr_format == 2:
        # xarray keeps _FillValue as the fill value, but a zero there is just Zarr's default.
        # Only at the very end of a packed range is a zero a fill and not a value.
        extreme = array.dtype.kind == "u" and attrs.get("add_offset") and array.fill_value == 0
        if extreme or (array.fill_value and array.dtype.kind in "iuf"):
            attrs.setdefault("_FillValue", array.fill_value)
    elif isinstance(attrs.get("_FillValue"), str) and len(attrs["_FillValue"]) == 12:
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
    return Variable(
        name,
        tuple(dims) if dims and all(dims) else plain_dims(array.ndim),
        array.shape,
        array.dtype,
        attrs,
        partial(_load, array, f"{name} in {source}", axis=list(dims or ()) == [name]),
        partial(chunk_reader, array, home, f"{name} in {source}"),
    )


def _load(array: Any, name: str, axis: bool) -> NDArray[Any]:
    try:
        values = np.asarray(array[...])
    except (ValueError, RuntimeError) as error:
        raise DamagedError(f"{name} is truncated or corrupt ({error}).") from None
    if values.ndim == 1 and values.dtype.kind in "iuf":
        suspect = np.isnan(values).any() or (values == (array.fill_value or 0)).sum() > 1
        if suspect and axis and array.nchunks_initialized < array.nchunks:
            raise DamagedError(f"A chunk of {name} is absent.")
    return values
