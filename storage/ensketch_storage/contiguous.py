"""Uncompressed arrays at a known place in a file: NetCDF3, plain HDF5 and .npy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Self

import numpy as np

from ensketch_storage.array_types import Array, DType
from ensketch_storage.background import Indexes
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.source import Source, Variable, plain_dims
from ensketch_storage.spans import ByteRange

_READ_BYTES = 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class ContiguousArray(ChunkedArray):
    """Its chunks are ranges of bytes of a convenient size."""

    file: Location
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def at(
        cls,
        file: Location,
        name: str,
        shape: tuple[int, ...],
        dtype: DType,
        offset: int,
        strides: tuple[int, ...] | None = None,
    ) -> Self:
        strides = strides or c_strides(shape, dtype)
        return cls(
            name=f"{name} in {file}",
            shape=shape,
            dtype=dtype,
            chunks=slab_shape(shape, strides, _READ_BYTES),
            file=file,
            offset=offset,
            strides=strides,
        )

    def _extent(self, shape: Sequence[int]) -> int:
        last = sum((size - 1) * stride for size, stride in zip(shape, self.strides, strict=True))
        return int(last + self.dtype.itemsize) if all(shape) else 0

    def require(self, file_size: int) -> Self:
        needed = self.offset + self._extent(self.shape)
        if all(self.shape) and file_size < needed:
            raise DamagedError(f"{self.file} is truncated: it has {file_size} of {needed} bytes.")
        return self

    @property
    def remote(self) -> bool:
        return not self.file.local

    @property
    def fetching_bytes(self) -> int:
        return self._extent(self.chunks)  # with any other variables between its records

    def file_of(self, chunk: tuple[int, ...]) -> Location:
        return self.file

    def span_of(self, chunk: tuple[int, ...], indexes: Indexes) -> ByteRange:
        steps = zip(chunk, self.chunks, self.strides, strict=True)
        return ByteRange(
            self.file, self.offset + sum(map(prod, steps)), self._extent(self._box(chunk))
        )

    def _box(self, chunk: tuple[int, ...]) -> list[int]:
        axes = zip(chunk, self.chunks, self.shape, strict=True)
        return [min(most, size - number * most) for number, most, size in axes]

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array:
        shape, data = self._box(chunk), self.stored(chunk, reading, into)
        if data is None or len(data) < self._extent(shape):
            raise self.damaged(chunk, "the file ends early")
        return np.ndarray(shape, self.dtype, data, strides=self.strides)

    def stamp(self) -> str:
        return str(self.file.stamps())


def slab_shape(shape: tuple[int, ...], strides: tuple[int, ...], most: int) -> tuple[int, ...]:
    """The largest box whose values lie within about `most` bytes of one another."""
    pairs = zip(shape, strides, strict=True)
    return tuple(max(1, min(size, most // max(1, stride))) for size, stride in pairs)


def c_strides(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def contiguous_variable(
    name: str, dims: tuple[str, ...], attrs: dict[str, object], array: ContiguousArray
) -> Variable:
    return Variable(name, dims, array.shape, array.dtype, attrs, array.load, lambda: array)


def open_npy(file: Location) -> Source:
    with file.open(block_size=1 << 16) as stream:
        try:
            version = np.lib.format.read_magic(stream)
            headers = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
            shape, fortran, dtype = headers[version != (1, 0)](stream)
        except ValueError as error:
            raise InputError(f"{file} has no valid .npy header ({error}).") from None
        place = partial(ContiguousArray.at, file, "data", shape, dtype, stream.tell())
    array = place(c_strides(shape[::-1], dtype)[::-1] if fortran else None)
    array.require(file.size())
    variable = contiguous_variable("data", plain_dims(len(shape)), {}, array)
    return Source(str(file), {"data": variable}, location=file)
