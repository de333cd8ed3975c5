"""Zarr chunks, decoded one by one.

Zarr's own read path allocates and copies every chunk several times, and on some versions it reads
an absent or truncated chunk as numbers.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import accumulate, product, takewhile
from math import prod
from typing import TYPE_CHECKING, Self

import numpy as np

from ensketch_storage import codecs
from ensketch_storage.array_types import Array
from ensketch_storage.background import Indexes
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.spans import ByteRange, File
from ensketch_storage.zarr_encoding import Document, Encoding, encoding_v2, encoding_v3
from ensketch_storage.zarr_objects import StoredObject

if TYPE_CHECKING:
    from zarr.storage import StorePath
    from zarr.types import AnyArray

_NO_CHUNK = 2**64 - 1
_INDEX_CODECS = {"transpose", "bytes", "crc32c"}  # those that leave the index's length known


@dataclass(frozen=True)
class Cuts:
    """One axis in pieces: all of the size `most`, or with these edges."""

    most: int
    edges: tuple[int, ...] = ()

    @classmethod
    def of(cls, stated: int | Sequence[int | Sequence[int]]) -> Self:
        """From one size, or from a list of sizes and of [size, how often]."""
        if isinstance(stated, int):
            return cls(stated)
        runs = ((each, 1) if isinstance(each, int) else each for each in stated)
        sizes = [size for size, count in runs for _ in range(count)]
        return cls(max(sizes), (0, *accumulate(sizes)))

    def number(self, position: int) -> int:
        return bisect_right(self.edges, position) - 1 if self.edges else position // self.most

    def start(self, number: int) -> int:
        return self.edges[number] if self.edges else number * self.most

    def size(self, number: int) -> int:
        return self.start(number + 1) - self.start(number)


@dataclass(frozen=True)
class Shards:
    cuts: tuple[Cuts, ...]
    index: Encoding
    index_at_end: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrArray(ChunkedArray):
    home: "Location | StorePath"
    """Where its chunks lie. A store object may have no Location."""
    cuts: tuple[Cuts, ...]
    encoding: Encoding
    key_prefix: str
    key_separator: str
    shards: Shards | None = None

    def chunk_of(self, axis: int, position: int) -> int:
        return self.cuts[axis].number(position)

    def start_of(self, axis: int, chunk: int) -> int:
        return self.cuts[axis].start(chunk)

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array | None:
        data = self.stored(chunk, reading)
        if data is None:
            return None
        shape = tuple(map(Cuts.size, self.cuts, chunk))
        try:
            values = self.encoding.decode(data, shape, into, reading)
            if self.allow_absent or not (other := self.encoding.with_other_fill):
                return values
            inside = tuple(map(slice, np.subtract(self.shape, self._corner(chunk))))
            again = other.decode(data, shape, into, reading)
            return values if values[inside].tobytes() == again[inside].tobytes() else None
        except codecs.DECODING_ERRORS as error:
            raise self.damaged(chunk, error) from None

    @property
    def codec_names(self) -> Sequence[str | None]:
        foreign = [None] * (self.encoding.foreign is not None)
        return [*(codec["id"] for codec in self.encoding.chain), *foreign]

    def stamp(self) -> str | None:
        if not isinstance(self.home, Location) or self.home.on_web:  # no listing shows a change
            return None
        # A chunk of whole fields lies alone in folders of its own, which are slow to list.
        cuts = (self.shards.cuts if self.shards else self.cuts)[::-1]
        last = (own.number(size - 1) for own, size in zip(cuts, self.shape[::-1], strict=True))
        alone = "/".join(takewhile("0".__eq__, map(str, last)))
        return sha256(str(self.home.stamps(alone)).encode()).hexdigest()

    def all_chunks(self) -> Iterator[tuple[int, ...]]:
        counts = (self.chunk_of(axis, size - 1) + 1 for axis, size in enumerate(self.shape))
        return product(*map(range, counts))

    @property
    def remote(self) -> bool:
        if isinstance(self.home, Location):
            return not self.home.local
        from zarr.storage import MemoryStore

        return type(self.home.store) is not MemoryStore

    def stored(
        self, chunk: tuple[int, ...], reading: Reading, into: Bytes | None = None
    ) -> Bytes | None:
        """The chunk's bytes, or None if it is absent."""
        try:
            return super().stored(chunk, reading, into)
        except FileNotFoundError:
            return None

    def file_of(self, chunk: tuple[int, ...]) -> File | None:
        return self._file(chunk) if isinstance(self.home, Location) or self.remote else None

    def span_of(self, chunk: tuple[int, ...], indexes: Indexes) -> ByteRange | None:
        file = self._file(chunk)
        if self.shards is None:
            return ByteRange(file)
        cuts, corner = self.shards.cuts, self._corner(chunk)
        shard = tuple(map(Cuts.number, cuts, corner))
        key = (file if isinstance(file, Location) else self), shard
        index = indexes.get(key, partial(self._shard_index, shard, chunk))
        if index is None:
            return None
        starts = map(Cuts.start, cuts, shard)
        within = ((at - s) // n for at, s, n in zip(corner, starts, self.chunks, strict=True))
        start, size = index[tuple(within)].tolist()
        return None if start == _NO_CHUNK else ByteRange(file, start, size)

    def _file(self, chunk: tuple[int, ...]) -> File:
        if self.shards:
            chunk = tuple(map(Cuts.number, self.shards.cuts, self._corner(chunk)))
        key = self.key_prefix + self.key_separator.join(map(str, chunk))
        if isinstance(self.home, Location):
            return self.home / key
        return StoredObject(self.home, key, self.name)

    def _corner(self, chunk: tuple[int, ...]) -> list[int]:
        return list(map(Cuts.start, self.cuts, chunk))

    def _shard_index(self, shard: tuple[int, ...], chunk: tuple[int, ...]) -> Array | None:
        assert self.shards
        sizes = map(Cuts.size, self.shards.cuts, shard)
        shape = (*(size // own for size, own in zip(sizes, self.chunks, strict=True)), 2)
        into = np.empty(8 * prod(shape), np.uint8)
        size = len(into) + 4 * len(self.shards.index.chain)
        start, reading = -size if self.shards.index_at_end else 0, Reading()
        try:
            data = reading.fetch(self._file(chunk), start, size)
        except FileNotFoundError:
            return None
        try:
            return self.shards.index.decode(data, shape, into, reading)
        except codecs.DECODING_ERRORS as error:
            raise self.damaged(chunk, error) from None


def chunk_reader(
    array: "AnyArray", home: "Location | StorePath", name: str, grid: Document | None = None
) -> ZarrArray:
    """The reader for a `zarr.Array` whose chunks lie under `home`, in `grid` if not in its own."""
    metadata: Document = array.metadata.to_dict()
    shards = None
    if array.metadata.zarr_format == 2:
        cuts, encoding = tuple(map(Cuts.of, array.chunks)), encoding_v2(metadata, array.dtype)
        prefix, separator = "", metadata["dimension_separator"]
    else:
        keys = metadata["chunk_key_encoding"]
        separator = keys["configuration"]["separator"]
        prefix = f"c{separator}" * (keys["name"] == "default")
        cuts, steps = grid_cuts(grid or metadata["chunk_grid"]), metadata["codecs"]
        if [step["name"] for step in steps] == ["sharding_indexed"]:
            inner = steps[0]["configuration"]
            if shards := _shards(inner, cuts):
                cuts, steps = tuple(map(Cuts.of, inner["chunk_shape"])), inner["codecs"]
        encoding = encoding_v3(metadata, array.dtype, steps)
    return ZarrArray(
        name=name,
        shape=array.shape,
        dtype=encoding.dtype,
        chunks=tuple(each.most for each in cuts),
        fill=array.fill_value,
        home=home,
        cuts=cuts,
        encoding=encoding,
        key_prefix=prefix,
        key_separator=separator,
        shards=shards,
    )


def grid_cuts(grid: Document) -> tuple[Cuts, ...]:
    """The pieces of a regular or a rectilinear chunk grid."""
    key = "chunk_shape" if grid["name"] == "regular" else "chunk_shapes"
    return tuple(map(Cuts.of, grid["configuration"][key]))


def _shards(settings: Document, cuts: tuple[Cuts, ...]) -> Shards | None:
    """None if we cannot read their index, so that each shard goes to Zarr whole."""
    steps = settings["index_codecs"]
    if not {step["name"] for step in steps} <= _INDEX_CODECS:
        return None
    index = encoding_v3({}, np.dtype(np.uint64), steps)
    return None if index.foreign else Shards(cuts, index, settings["index_location"] == "end")
