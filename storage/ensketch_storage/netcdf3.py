"""The header of a classic NetCDF file (CDF-1, 2 and 5), which says where each value lies.

The NetCDF library hides those offsets, reads a truncated file as zeros, and takes one thread only.
"""

from dataclasses import replace
from math import prod
from typing import IO, NamedTuple

import numpy as np

from ensketch_storage.array_types import DType
from ensketch_storage.contiguous import ContiguousArray, c_strides, contiguous_variable
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.source import Source, plain_attribute

_TYPES = dict(
    enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], 1)
)


class _Entry(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, object]
    dtype: DType
    offset: int


class _Header:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.size = stream, size
        version = self.take(4)[3]
        self.count_width = 8 if version == 5 else 4
        self.offset_width = 4 if version == 1 else 8

    def take(self, size: int) -> bytes:
        if self.stream.tell() + size > self.size:
            raise EOFError
        return self.stream.read(size + -size % 4)[:size]

    def number(self, width: int | None = None) -> int:
        return int.from_bytes(self.take(width or self.count_width))

    def name(self) -> str:
        return self.take(self.number()).decode(errors="replace")

    def entries(self) -> range:
        self.take(4)
        return range(self.number())

    def dtype(self) -> DType:
        return np.dtype(_TYPES[self.number(4)])

    def attributes(self) -> dict[str, object]:
        attrs = {}
        for _ in self.entries():
            name, dtype = self.name(), self.dtype()
            data = self.take(self.number() * dtype.itemsize)
            attrs[name] = plain_attribute(data if dtype.kind == "S" else np.frombuffer(data, dtype))
        return attrs


def open_netcdf3(file: Location) -> Source:
    size = file.size()
    with file.open(block_size=1 << 16) as stream:
        try:
            header = _Header(stream, size)
            records = header.number()
            dims = [(header.name(), header.number()) for _ in header.entries()]
            attrs = header.attributes()
            entries = [_entry(header, dims) for _ in header.entries()]
        except (EOFError, LookupError):
            raise DamagedError(f"{file} has a truncated or corrupt NetCDF header.") from None

    # Variables along the unlimited dimension (length 0 here) are interleaved record by record.
    slabs = [prod(e.shape[1:]) * e.dtype.itemsize for e in entries if e.shape[:1] == (0,)]
    record_size = slabs[0] if len(slabs) == 1 else sum(slab + -slab % 4 for slab in slabs)
    variables = {}
    for name, names, shape, own, dtype, offset in entries:
        strides = c_strides(shape, dtype)
        if shape[:1] == (0,):
            shape, strides = (records, *shape[1:]), (record_size, *strides[1:])
        array = ContiguousArray.at(file, name, shape, dtype, offset, strides).require(size)
        variable = contiguous_variable(name, names, own, array)
        variables[name] = replace(variable, default_fill=True)
    return Source(str(file), variables, attrs, file)


def _entry(header: _Header, dims: list[tuple[str, int]]) -> _Entry:
    name = header.name()
    own = [dims[header.number()] for _ in range(header.number())]
    attrs, dtype = header.attributes(), header.dtype()
    header.number()  # the variable's size, which overflows in large files
    names, shape = tuple(dim for dim, _ in own), tuple(length for _, length in own)
    return _Entry(name, names, shape, attrs, dtype, header.number(header.offset_width))
