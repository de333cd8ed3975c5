"""From the stored bytes of one Zarr chunk to its values. Codecs that we do not know go to Zarr."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ensketch_storage import codecs
from ensketch_storage.array_types import Array, DType
from ensketch_storage.reading import Bytes, Reading

Document = Mapping[str, Any]
"""Zarr metadata, or a part of it."""

_BYTE_CODECS = ("zstd", "blosc", "gzip", "crc32c", "zlib", "lz4", "bz2", "lzma", "shuffle")


@dataclass(frozen=True, eq=False)
class Encoding:
    dtype: DType
    chain: tuple[codecs.Codec, ...] = ()
    """Codecs from bytes to bytes, in the order to undo them."""
    order: tuple[int, ...] | None = None
    foreign: Document | None = None
    """The metadata of an array whose codecs, which only Zarr can undo, come after the chain."""

    @cached_property
    def with_other_fill(self) -> "Encoding | None":
        """Zarr fills the absent chunks of a shard silently; a second fill shows where they are."""
        metadata = self.foreign or {}
        sharded = any(step["name"] == "sharding_indexed" for step in metadata.get("codecs", ()))
        if not (sharded and self.dtype.kind in "iuf"):
            return None
        return replace(self, foreign={**metadata, "fill_value": int(metadata["fill_value"] != 1)})

    def decode(self, data: Bytes, shape: tuple[int, ...], into: Bytes, reading: Reading) -> Array:
        """The chunk's values, perhaps in the memory of `into`, which must hold them."""
        into = into[: prod(shape) * self.dtype.itemsize]
        if self.foreign is not None:
            for codec in self.chain:  # ours notice truncation where Zarr's may not
                data = codecs.undo(codec, data, into, last=False)
            return self._by_zarr(self.foreign, data, shape, reading)
        values = codecs.undo_all(data, self.chain, into).view(self.dtype)
        if self.order is None:
            return values.reshape(shape)
        stored = values.reshape([shape[axis] for axis in self.order])
        return stored.transpose(np.argsort(self.order).tolist())

    def _by_zarr(
        self, metadata: Document, data: Bytes, shape: tuple[int, ...], reading: Reading
    ) -> Array:
        """Zarr reads the bytes as the only chunk of an array in memory."""
        import zarr
        from zarr.abc.buffer import Buffer
        from zarr.buffer import cpu
        from zarr.storage import MemoryStore, StorePath
        from zarr.types import AnyArray

        def make() -> tuple[dict[str, Buffer], AnyArray]:
            layout: Document = {"chunks": shape, "dimension_separator": "."}
            if metadata["zarr_format"] == 3:
                layout = {"chunk_grid": regular_grid(shape), "chunk_key_encoding": {"name": "v2"}}
            files: dict[str, Buffer] = {}
            document = {**metadata, **layout, "shape": shape, "attributes": {}}
            return files, zarr.Array.from_dict(StorePath(MemoryStore(files)), document)

        files, array = reading.keep((self, shape), make)
        key = ".".join("0" * len(shape))
        files[key] = cpu.Buffer.from_bytes(data.tobytes())
        try:
            return np.asarray(array[...])
        finally:
            del files[key]


def regular_grid(sizes: Sequence[int]) -> Document:
    return {"name": "regular", "configuration": {"chunk_shape": list(sizes)}}


def encoding_v2(metadata: Document, dtype: DType) -> Encoding:
    steps = [step for step in (*(metadata["filters"] or ()), metadata["compressor"]) if step]
    chain = []
    while steps and steps[-1]["id"] in _BYTE_CODECS:
        chain.append(steps.pop())
    if steps:
        foreign = {**metadata, "filters": steps, "compressor": None}
        return Encoding(dtype, tuple(chain), foreign=foreign)
    order = tuple(range(len(metadata["shape"])))[::-1] if metadata["order"] == "F" else None
    return Encoding(dtype, tuple(chain), order)


def encoding_v3(metadata: Document, dtype: DType, steps: Sequence[Document]) -> Encoding:
    """The encoding by `steps`, which are the array's own codecs or those within its shards."""
    steps, chain = list(steps), []
    while (name := steps[-1]["name"].removeprefix("numcodecs.")) in _BYTE_CODECS:
        settings = steps.pop().get("configuration", {})
        needed = {} if name in ("blosc", "zstd") else settings  # those two describe themselves
        chain.append({**needed, "id": name})
    ours = Encoding(dtype, tuple(chain))
    for step in steps:
        name, settings = step["name"].removeprefix("numcodecs."), step.get("configuration", {})
        if name == "transpose" and ours.order is None:
            ours = replace(ours, order=tuple(settings["order"]))
        elif name == "bytes":
            big = settings.get("endian") == "big"
            ours = replace(ours, dtype=dtype.newbyteorder(">" if big else "<"))
        elif name != "bitround":  # which only loses bits on the way in
            return Encoding(dtype, tuple(chain), foreign={**metadata, "codecs": steps})
    return ours
