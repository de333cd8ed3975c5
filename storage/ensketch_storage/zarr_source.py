"""The variables of a Zarr v2 or v3 group, or a bare array."""

import asyncio
import base64
import json
import struct
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore
from zarr.types import AnyArray

from ensketch_storage.array_types import Array
from ensketch_storage.background import side_by_side
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.hanging import awaiting
from ensketch_storage.location import Location
from ensketch_storage.reading import Reading
from ensketch_storage.source import EAGER_VALUES, Source, Variable, plain_dims
from ensketch_storage.zarr_chunks import Cuts, ZarrArray, chunk_reader, grid_cuts
from ensketch_storage.zarr_encoding import Document, regular_grid

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_Answers = list[Buffer | BaseException | None]
_TRUE_GRID = "_ensketch_chunk_grid"


class _Readable(WrapperStore[Store]):
    """A store whose metadata every version of Zarr can open."""

    _at_root: asyncio.Future[_Answers] | _Answers | None = None

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if not key.endswith(_METADATA):
            return await super().get(key, prototype, byte_range)
        if key not in _METADATA:
            return await self._document(key, prototype)
        if self._at_root is None:  # Zarr would ask for these in three rounds
            asks = (self._document(name, prototype) for name in _METADATA)
            self._at_root = asyncio.gather(*asks, return_exceptions=True)
        if isinstance(self._at_root, asyncio.Future):
            self._at_root = await self._at_root
        if isinstance(found := self._at_root[_METADATA.index(key)], BaseException):
            raise found
        return found

    async def _document(self, key: str, prototype: BufferPrototype) -> Buffer | None:
        try:
            found = await super().get(key, prototype)
        except Exception as error:
            # Zarr tries all of these names, and a server that hides its listing forbids the absent.
            if getattr(error, "status", None) == 403:
                return None
            raise
        if found is None or b'"rectilinear"' not in found.to_bytes():
            return found
        document = json.loads(found.to_bytes(), object_hook=_as_regular)
        return prototype.buffer.from_bytes(json.dumps(document).encode())


def _as_regular(part: Document) -> Document:
    """Zarr refuses rectilinear chunks, or wants a global switch; we read the chunks ourselves."""
    grid = part.get("chunk_grid")
    if not isinstance(grid, dict) or grid.get("name") != "rectilinear":
        return part
    regular = regular_grid([cuts.most for cuts in grid_cuts(grid)])
    attrs = {**part.get("attributes", {}), _TRUE_GRID: grid}
    return {**part, "chunk_grid": regular, "attributes": attrs}


def open_zarr(
    item: Location | Store | zarr.Group | AnyArray, origin: Location | None = None
) -> Source:
    """Open a Location, or a store, group or array of the zarr package.

    `origin` is a file from which such an object can be made again.
    """
    location = item if isinstance(item, Location) else None
    name = str(location or origin or "the Zarr store")
    try:
        with location.reaching() if location else nullcontext():
            node = item if isinstance(item, zarr.Array | zarr.Group) else _open(item)
            if location is None and type(node.store) is LocalStore:
                location = Location.of(node.store.root / node.path)
            return _source(
                node, location, Source(str(location or name), {}, location=location or origin)
            )
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
        raise DamagedError(f"{name} has no readable Zarr metadata ({error}).") from None


def _source(
    node: zarr.Group | AnyArray, place: Location | None, whole: Source, path: str = ""
) -> Source:
    """The array or group at `path` within `whole`, which lies at `place` if anywhere."""
    members = dict(sorted(node.members())) if isinstance(node, zarr.Group) else {"": node}
    variables = {}
    for key, array in members.items():
        if isinstance(array, zarr.Array):
            name = key.rstrip("/") or "data"  # a web listing ends folders in a slash
            home = array.store_path if place is None else place / name if key else place
            variables[name] = _variable(name, array, home, f"{path}{name} in {whole.name}")
    if place and not place.local:
        variables = dict(zip(variables, side_by_side(_with_axis, variables.values()), strict=True))
    inner = {key.rstrip("/"): v for key, v in members.items() if isinstance(v, zarr.Group)}

    def groups() -> dict[str, Source]:
        found = {}
        for key, group in inner.items():
            own = found[path + key] = _source(group, place and place / key, whole, f"{path}{key}/")
            found |= own.groups() if own.groups else {}
        return found

    return replace(
        whole, variables=variables, attrs=dict(node.attrs), groups=groups if inner else None
    )


def _with_axis(variable: Variable) -> Variable:
    """The variable with its values at hand, if it is a short axis, which is sure to be read."""
    if variable.dims == (variable.name,) and variable.shape[0] <= EAGER_VALUES:
        with suppress(Exception):  # raised again if the values are wanted
            return variable.holding(variable.load(), variable.dims)
    return variable


def _open(item: Location | Store) -> zarr.Group | AnyArray:
    if isinstance(item, Location):
        store = (
            LocalStore(item.path, read_only=True)
            if item.local
            else FsspecStore.from_mapper(item.fs.get_mapper(item.path), read_only=True)
        )
        node = zarr.open(_Readable(store), mode="r")
    else:
        node = zarr.open(item, mode="r")
    if isinstance(node, zarr.Array):
        return node
    # Consolidated metadata can be stale, so it serves only where a store cannot be listed.
    consolidated = node.metadata.consolidated_metadata
    if not (consolidated or (isinstance(item, Location) and item.on_web)):
        return node
    with suppress(Exception):  # each kind of store has its own way of refusing a listing
        fresh = zarr.open_group(node.store_path, mode="r", use_consolidated=False)
        if next(fresh.keys(), None):
            return fresh
    if not consolidated:
        raise InputError(
            f"{item} cannot be listed and has no consolidated metadata; add that with "
            "zarr.consolidate_metadata, or download the store."
        )
    return node


def _variable(name: str, array: AnyArray, home: Location | StorePath, full_name: str) -> Variable:
    attrs: dict[str, Any] = dict(array.attrs)
    reader = partial(chunk_reader, array, home, full_name, attrs.pop(_TRUE_GRID, None))
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    if array.metadata.zarr_format == 2:
        # xarray keeps _FillValue as the fill value, but a zero there is just Zarr's default.
        # Only at the very end of a packed range is a zero a fill and not a value.
        extreme = array.dtype.kind == "u" and attrs.get("add_offset") and array.fill_value == 0
        if extreme or (array.fill_value and array.dtype.kind in "iuf"):
            attrs.setdefault("_FillValue", array.fill_value)
    elif isinstance(attrs.get("_FillValue"), str) and len(attrs["_FillValue"]) == 12:
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
    local = isinstance(home, Location) and home.local
    return Variable(
        name,
        tuple(dims) if dims and all(dims) else plain_dims(array.ndim),
        array.shape,
        array.dtype,
        attrs,
        partial(_load, array, reader, full_name, list(dims or ()) == [name], local),
        reader,
    )


def _load(
    array: AnyArray, reader: Callable[[], ZarrArray], name: str, axis: bool, local: bool
) -> Array:
    try:
        with awaiting(name if local else None):
            values = _assembled(reader()) if _TRUE_GRID in array.attrs else np.asarray(array[...])
    except InputError:
        raise
    except (ValueError, RuntimeError) as error:
        raise DamagedError(f"{name} is truncated or corrupt ({error}).") from None
    if axis and values.dtype.kind in "iuf":
        suspect = np.isnan(values).any() or (values == (array.fill_value or 0)).sum() > 1
        chunks = (own := reader()).all_chunks() if suspect else ()
        if any(own.stored(chunk, Reading()) is None for chunk in chunks):
            raise DamagedError(f"A chunk of {name} is absent.")
    return values


def _assembled(array: ZarrArray) -> Array:
    """All values, of any type, with the fill where chunks are absent."""
    values, reading = np.full(array.shape, array.fill, array.dtype), Reading()
    for chunk in array.all_chunks():
        found = array.decode(chunk, reading.buffer("chunk", array.decoding_bytes), reading)
        if found is not None:
            rest = values[tuple(slice(at, None) for at in map(Cuts.start, array.cuts, chunk))]
            box = tuple(map(slice, np.minimum(rest.shape, found.shape)))
            rest[box] = found[box]
    return values
