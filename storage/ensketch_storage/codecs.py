"""Undo a chunk's compression, checking the lengths that the codecs themselves do not."""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import deflate
import google_crc32c
import numpy as np

from ensketch_loops.compiling import compiled, lanes_of
from ensketch_loops.values import Row, Table, vectors
from ensketch_storage.array_types import Array
from ensketch_storage.reading import Bytes

Codec = Mapping[str, Any]
"""A numcodecs configuration."""

DECODING_ERRORS = (
    *(ValueError, RuntimeError, OSError, EOFError, IndexError),
    *(struct.error, zlib.error, deflate.DeflateError),
)
_UNWRITTEN = 0xA5  # seldom the last byte of a chunk, which is then just decoded again
_COSTS = {"blosc": 0.2, "lz4": 0.2, "shuffle": 0.2, "crc32c": 0.05, "fletcher32": 0.2}


def decoding_cost(names: Iterable[str | None]) -> float:
    """Rough nanoseconds for each byte that these codecs give."""
    return 0.1 + sum(_COSTS.get(name or "", 0.8) for name in names)


def checksum(data: bytes | Array) -> int:
    return int(google_crc32c.value(np.frombuffer(data, np.uint8)))


def as_chunk(values: Array) -> tuple[Bytes, Bytes]:
    """The bytes of an uncompressed Zarr chunk: little-endian values, then their CRC-32C."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    return data, np.array([checksum(data)], "<u4").view(np.uint8)


def strip_checksum(data: Bytes) -> Bytes:
    if len(data) < 4 or checksum(data[:-4]) != int.from_bytes(data[-4:].data, "little"):
        raise ValueError("its checksum does not match")
    return data[:-4]


def undo_all(data: Bytes, codecs: Sequence[Codec], into: Bytes) -> Bytes:
    """Apply the codecs in order. The result has the length of `into`, and may be `into`."""
    for number, codec in enumerate(codecs, 1):
        data = undo(codec, data, into, last=number == len(codecs))
    if len(data) != len(into):
        raise ValueError(f"{len(data)} bytes where {len(into)} belong")
    return data


def undo(codec: Codec, data: Bytes, into: Bytes, last: bool) -> Bytes:
    """One codec undone. The `last` one's result has the length of `into`, and may be `into`."""
    name = codec["id"]
    if name == "crc32c" and codec.get("location", "end") == "end":
        return strip_checksum(data)
    if name == "zlib":  # libdeflate is several times faster than zlib; filters may widen values
        return np.frombuffer(deflate.zlib_decompress(data, 8 * len(into) + 64), np.uint8)
    if name == "gzip":
        return np.frombuffer(deflate.gzip_decompress(data), np.uint8)
    if name == "shuffle":  # numcodecs would hold the GIL, and refuse a checksum's odd bytes
        out = into if len(data) == len(into) and last else np.empty_like(data)
        return _unshuffled(data, max(1, codec.get("elementsize", 4)), out)
    if name == "blosc":  # reads past the end of a short buffer without complaint
        size, _, compressed = struct.unpack("<3I", data[4:16].data)
        if compressed != len(data) or (last and size != len(into)):
            raise ValueError("its Blosc header does not match its length")

    import numcodecs

    decoder = numcodecs.get_codec(dict(codec))
    if last and name in ("blosc", "zstd"):
        into[-1] = _UNWRITTEN  # numcodecs does not say how far it filled the buffer
        decoder.decode(data, into)
        if into[-1] != _UNWRITTEN:
            return into
    decoded = numcodecs.compat.ensure_contiguous_ndarray(decoder.decode(data))
    return np.frombuffer(decoded, np.uint8)


def _unshuffled(data: Bytes, width: int, out: Bytes) -> Bytes:
    """`out`, filled from `data`, which has all first bytes of the values, then all second ones."""
    end = len(data) - len(data) % width
    planes, out[end:] = data[:end].reshape(width, -1), data[end:]
    if width in (2, 4, 8):
        values = out[:end].view(f"<u{width}")
        _join_planes(planes, values, lanes=lanes_of(values.dtype))
    else:
        out[:end].reshape(-1, width)[...] = planes.T
    return out


@compiled
def _join_planes(planes: Table, values: Row, lanes: int) -> None:
    own = [planes[byte] for byte in range(values.dtype.itemsize)]
    for at in vectors(values.size, lanes):
        parts = (plane[at].widened(values.dtype) * 256**byte for byte, plane in enumerate(own))
        values[at] = reduce(or_, parts)
