"""Kerchunk references: Zarr metadata, with chunks that are ranges of bytes in other files."""

import asyncio
import base64
import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import cast

from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.reference import LazyReferenceMapper, ReferenceFileSystem
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.holders import are_references
from ensketch_storage.location import Location
from ensketch_storage.source import Source
from ensketch_storage.zarr_source import open_zarr

References = Mapping[str, str | bytes | tuple[str] | tuple[str, int, int]]
"""For each key of the store: its content, or a URL with perhaps an offset and a size."""
Document = dict[str, object]

_METADATA = (".zarray", ".zgroup", ".zattrs", "zarr.json")


class ReferenceStore(MemoryStore):
    """Holds the metadata, and fetches the chunks. A worker reads the references for itself."""

    def __init__(self, origin: Location | Document, options: dict[str, object] | None) -> None:
        self.origin, self.options = origin, options
        if isinstance(origin, Location):
            self.references = _stored(origin, str(origin.stamps()))
        else:
            self.references = _expanded(origin, "The dict")
        keys = getattr(self.references, "zmetadata", self.references)  # Parquet is read lazily
        buffer = default_buffer_prototype().buffer
        metadata = {k: buffer.from_bytes(self._content(k)) for k in keys if k.endswith(_METADATA)}
        super().__init__(metadata, read_only=True)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.origin, self.options)

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        if key.endswith((*_METADATA, ".zmetadata")):
            return await super().get(key, prototype, byte_range)
        try:
            data = await asyncio.to_thread(self._content, key)  # our reader cuts out any range
        except KeyError:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    def _content(self, key: str) -> bytes:
        found = self.references[key]
        if isinstance(found, str | bytes):
            data = found.encode() if isinstance(found, str) else found
            return base64.b64decode(data[7:]) if data.startswith(b"base64:") else data
        file = Location.of(found[0], self.options)
        try:
            if len(found) == 1:
                return file.read()
            data = file.read(int(found[1]), int(found[1] + found[2]))
        except FileNotFoundError:  # which a reader of Zarr might take for an absent chunk
            raise InputError(f"The references point to {file}, which does not exist.") from None
        if len(data) < found[2]:
            raise DamagedError(f"{file} ends before the chunk {key} that the references name.")
        return data


def open_references(origin: Location | Document, options: dict[str, object] | None) -> Source:
    """Open a JSON file, a folder of Parquet files or a dict. `options` reach the data as well."""
    return open_zarr(
        ReferenceStore(origin, options), origin if isinstance(origin, Location) else None
    )


@lru_cache(maxsize=8)
def _stored(file: Location, version: str) -> References:
    """The references in a file. They are kept until its `version` changes."""
    if file.name.endswith((".parq", ".parquet")):
        engines = [name for name in ("pyarrow", "fastparquet") if find_spec(name)]
        if not engines:
            raise InputError(f"To read the references in {file}, install pyarrow.")
        return cast(References, LazyReferenceMapper(file.path, file.fs, engine=engines[0]))
    try:
        return _expanded(json.loads(file.read()), str(file))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedError(f"{file} is truncated, or is not JSON ({error}).") from None


def _expanded(document: Document, name: str) -> References:
    """The references with their templates filled in."""
    if not are_references(document):
        raise InputError(f"{name} holds no kerchunk references.")
    # Told of a file system, fsspec makes none of its own for the URLs.
    system = ReferenceFileSystem(
        document,
        fs=LocalFileSystem(),
        simple_templates="gen" not in document,
        skip_instance_cache=True,
    )
    return cast(References, system.references)
