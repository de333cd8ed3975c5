"""A sketch's large arrays. Workers import this, so it needs neither xarray nor Zarr."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.claim import Permit
from ensketch_storage.codecs import as_chunk, strip_checksum
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading

_CHECKSUM_BYTES = 4
_CHUNK = re.compile(r"c/(\d+)/0")
_REPAIR = "run the same projection again to repair it"


def _file(array: Location, number: int) -> Location:
    return array / f"c/{number}/0"


@dataclass(frozen=True, eq=False, kw_only=True)
class SketchArray(ChunkedArray):
    """A stored matrix in chunks of whole rows, each of which ends in its checksum."""

    home: Location
    checksums: NDArray[np.uint32] | None = None
    """What those checksums must be: another sketch's chunks are sound too."""

    @classmethod
    def at(
        cls, home: Location, shape: tuple[int, ...], dtype: np.dtype[np.floating], height: int
    ) -> Self:
        dtype, chunks = dtype.newbyteorder("<"), (height, shape[1])
        return cls(name=str(home), shape=shape, dtype=dtype, chunks=chunks, home=home)

    @property
    def n_chunks(self) -> int:
        return -(-self.shape[0] // self.chunks[0])

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> NDArray[np.floating]:
        try:
            data = reading.fetch(_file(self.home, chunk[0]))
            values = strip_checksum(data).view(self.dtype).reshape(self.chunks)
        except FileNotFoundError:
            raise self._absent(chunk[0]) from None
        except ValueError as error:
            raise self.damaged(chunk, error) from None
        self._require_own(chunk[0], int.from_bytes(data[-_CHECKSUM_BYTES:].data, "little"))
        return values

    def pinned(self) -> Self:
        """The array tied to the chunks that are there now. Raises if any is not its own."""
        found = self.stored_checksums(range(self.n_chunks))
        for number, checksum in enumerate(found.tolist()):
            self._require_own(number, checksum)
        return replace(self, checksums=found)

    def stored_checksums(self, numbers: Iterable[int]) -> NDArray[np.uint32]:
        """What these chunks end in. Raises if any is absent."""
        sizes, files = self.home.stamps(), []
        for number in numbers:
            if sizes.get(f"c/{number}/0", [0])[0] != self.decoding_bytes + _CHECKSUM_BYTES:
                raise self._absent(number)
            files.append(_file(self.home, number).path)
        start = self.decoding_bytes
        with self.home.reaching():
            ends = self.home.fs.cat_ranges(files, start, start + _CHECKSUM_BYTES)
            for failed in (end for end in ends if isinstance(end, Exception)):
                raise failed
        return np.frombuffer(b"".join(end[-_CHECKSUM_BYTES:] for end in ends), "<u4")

    def take_over(self, waiting: Location) -> None:
        """Copy in the chunks of this array that wait elsewhere, and drop any beyond its end."""
        for key in filter(_CHUNK.fullmatch, waiting.stamps()):
            if self.home.local:  # a link cannot replace a file
                Path((self.home / key).path).unlink(missing_ok=True)
            (waiting / key).duplicate(self.home / key)
        for found in filter(None, map(_CHUNK.fullmatch, self.home.stamps())):
            if int(found[1]) >= self.n_chunks:
                (self.home / found[0]).remove()

    def _absent(self, number: int) -> DamagedError:
        return DamagedError(f"Chunk {number} of {self.name} is absent or truncated; {_REPAIR}.")

    def _require_own(self, number: int, checksum: int) -> None:
        if self.checksums is not None and self.checksums[number] != checksum:
            raise DamagedError(
                f"Chunk {number} of {self.name} is not this sketch's. If the store was replaced "
                f"or appended to, open it again; if it is half copied or corrupt, {_REPAIR}."
            )


@dataclass(frozen=True)
class ChunkWriter:
    """Writes the chunks of a `SketchArray`, each by one task, in the bytes that Zarr would."""

    array: Location
    height: int
    permit: Permit

    def __call__(self, number: int, values: NDArray[np.floating]) -> None:
        if len(values) < self.height:
            values = np.pad(values, ((0, self.height - len(values)), (0, 0)))
        chunk = as_chunk(values)
        self.permit.require()
        _file(self.array, number).write(*chunk)

    def adopt(self, number: int, file: Location) -> None:
        """Take a file that is a whole chunk already."""
        self.permit.require()
        file.duplicate(_file(self.array, number))

    def reader(self, shape: tuple[int, ...], dtype: np.dtype[np.floating]) -> SketchArray:
        return SketchArray.at(self.array, shape, dtype, self.height)
