"""Zarr chunks, fetched and decoded one by one.

Zarr's own read path allocates and copies every chunk several times, and on some versions it reads
an absent or truncated chunk as numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage import codecs
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading

_NO_CHUNK = 2**64 - 1
_BYTE_CODECS = ("zstd", "blosc", "gzip", "crc32c", "zlib", "lz4", "bz2", "lzma", "shuffle")


@dataclass(frozen=True)
class Shards:
    counts: tuple[int, ...]
    index_at_end: bool
    index_checked: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrArray(ChunkedArray):
    home: Any
    """A Location, or the `zarr.StorePath` of a store that has none."""
    key_prefix: str = "c/"
    key_separator: str = "/"
    chain: tuple[codecs.Codec, ...] = ()
    order: tuple[int, ...] | None = None
    shards: Shards | None = None
    library: Any = None
    """The `zarr.Array`, where its codecs are ones that only Zarr can undo."""

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> NDArray[Any] | None:
        try:
            data = self._stored(chunk, into, reading)
            if data is None:
                return None
            if self.library is not None:
                box = (slice(n * c, (n + 1) * c) for n, c in zip(chunk, self.chunks, strict=True))
                return np.asarray(self.library[tuple(box)])
            values = codecs.decode(data, self.chain, into).view(self.dtype)
        except _CORRUPTION as error:
            raise self.damaged(chunk, error) from None
        if self.order is None:
            return values.reshape(self.chunks)
        stored = values.reshape([self.chunks[axis] for axis in self.order])
        return stored.transpose(np.argsort(self.order).tolist())

    @property
    def codec_names(self) -> Sequence[str | None]:
        return [codec["id"] for codec in self.chain] if self.library is None else [None]

    def stamp(self) -> str | None:
        if not isinstance(self.home, Location):
            return None
        return sha256(str(self.home.stamps()).encode()).hexdigest()

    def key(self, chunk: tuple[int, ...]) -> str:
        return self.key_prefix + self.key_separator.join(map(str, chunk))

    def _stored(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Bytes | None:
        if self.shards is None:
            return self._fetch(self.key(chunk), 0, None, reading)
        shard, inner = zip(*map(divmod, chunk, self.shards.counts), strict=True)
        key = self.key(shard)
        index = reading.keep((self.name, key), lambda: self._shard_index(key, reading))
        if index is None or index[inner][0] == _NO_CHUNK:
            return None
        start, size = index[inner].tolist()
        return self._fetch(key, start, size, reading)

    def _shard_index(self, key: str, reading: Reading) -> NDArray[np.uint64] | None:
        assert self.shards
        size = 16 * prod(self.shards.counts) + 4 * self.shards.index_checked
        data = self._fetch(key, -size if self.shards.index_at_end else 0, size, reading)
        if data is None:
            return None
        data = codecs.strip_checksum(data) if self.shards.index_checked else data
        return data.copy().view("<u8").reshape(*self.shards.counts, 2)

    def _fetch(self, key: str, start: int, size: int | None, reading: Reading) -> Bytes | None:
        if isinstance(self.home, Location):
            try:
                return reading.fetch(self.home / key, start, size)
            except FileNotFoundError:
                return None

        from zarr.abc.store import RangeByteRequest, SuffixByteRequest
        from zarr.core.sync import sync

        span: Any = None
        if size is not None:
            span = SuffixByteRequest(size) if start < 0 else RangeByteRequest(start, start + size)
        found = sync((self.home / key).get(byte_range=span))
        return None if found is None else np.frombuffer(found.as_numpy_array(), np.uint8)


# A failed fetch is an OSError, and says nothing about the bytes.
_CORRUPTION = tuple(error for error in codecs.DECODING_ERRORS if error is not OSError)


def chunk_reader(array: Any, home: Any, name: str) -> ZarrArray:
    """The reader for a `zarr.Array` whose chunks lie under `home`."""
    metadata = array.metadata.to_dict()
    reader = ZarrArray(
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        chunks=array.chunks,
        fill=array.fill_value,
        home=home,
    )
    if metadata["zarr_format"] == 2:
        steps = [*(metadata["filters"] or ()), metadata["compressor"]]
        return replace(
            reader,
            key_prefix="",
            key_separator=metadata["dimension_separator"],
            chain=tuple(step for step in steps[::-1] if step),
            order=tuple(range(array.ndim))[::-1] if metadata["order"] == "F" else None,
        )
    encoding = array.metadata.chunk_key_encoding
    prefix = f"c{encoding.separator}" if encoding.name == "default" else ""
    reader = replace(reader, key_prefix=prefix, key_separator=encoding.separator)
    steps = metadata["codecs"]
    if [step["name"] for step in steps] == ["sharding_indexed"]:
        sharding = steps[0]["configuration"]
        steps = sharding["codecs"]
        shards = Shards(
            counts=tuple(s // c for s, c in zip(array.shards, array.chunks, strict=True)),
            index_at_end=sharding["index_location"] == "end",
            index_checked=any(step["name"] == "crc32c" for step in sharding["index_codecs"]),
        )
        reader = replace(reader, shards=shards)
    return _with_codecs(reader, steps) or replace(reader, library=array)


def _with_codecs(reader: ZarrArray, steps: Any) -> ZarrArray | None:
    for step in steps:
        name, settings = step["name"].removeprefix("numcodecs."), step.get("configuration", {})
        if name == "transpose" and reader.order is None:
            reader = replace(reader, order=tuple(settings["order"]))
        elif name == "bytes":
            big = settings.get("endian") == "big"
            reader = replace(reader, dtype=reader.dtype.newbyteorder(">" if big else "<"))
        elif name in _BYTE_CODECS:
            needed = {} if name in ("blosc", "zstd") else settings  # those two describe themselves
            reader = replace(reader, chain=({**needed, "id": name}, *reader.chain))
        elif name != "bitround":  # which only loses bits on the way in
            return None
    return reader
