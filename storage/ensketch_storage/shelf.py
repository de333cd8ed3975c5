"""Work in progress: the arrays that one stage's tasks leave for the next.

Each task fills one crate. On disk that is one file of checksummed arrays with an index at its end,
so a rerun can tell a finished task from one that was cut short or damaged.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.codecs import checksum
from ensketch_storage.location import Location
from ensketch_storage.reading import Reading

Key = tuple[str | int, ...]
_TRAILER = np.dtype("<u8")  # two of them: the index's length and its checksum


class SpoiledError(OSError):
    """Work in progress was damaged after it was written."""


@dataclass(frozen=True, slots=True)
class Parcel:
    key: Key
    contents: Mapping[str, Any]
    """The arrays themselves or, with a file, (offset, dtype, shape, checksum) of each."""
    file: Location | None = None

    def load(self) -> Mapping[str, NDArray[Any]]:
        """The arrays, which must not be written to."""
        if self.file is None:
            return self.contents
        arrays = {}
        for name, (offset, dtype, shape, expected) in self.contents.items():
            size = np.dtype(dtype).itemsize * prod(shape)
            data = Reading().fetch(self.file, offset, size) if size else np.empty(0, np.uint8)
            if len(data) != size or checksum(data) != expected:
                raise SpoiledError(f"{self.file} is damaged; run the command again to redo it.")
            arrays[name] = data.view(dtype).reshape(shape)
        return arrays


@dataclass
class Crate:
    file: Location | None = None
    stream: IO[bytes] | None = None
    parcels: list[Parcel] = field(default_factory=list)

    def put(self, key: Key, **arrays: NDArray[Any]) -> None:
        contents: dict[str, Any] = dict(arrays)
        if self.stream is not None:
            for name, array in arrays.items():
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                contents[name] = self.stream.tell(), array.dtype.str, array.shape, checksum(data)
                self.stream.write(data.data)
        self.parcels.append(Parcel(key, contents, self.file))


@dataclass(frozen=True)
class Shelf:
    """Crates in a folder or, with none, in memory."""

    folder: Location | None = None

    def __truediv__(self, name: str) -> "Shelf":
        return Shelf(self.folder and self.folder / name)

    @contextmanager
    def crate(self, name: str) -> Iterator[Crate]:
        if self.folder is None:
            yield Crate()
            return
        with (self.folder / name).writing() as stream:
            crate = Crate(self.folder / name, stream)
            yield crate
            index = json.dumps([[parcel.key, parcel.contents] for parcel in crate.parcels]).encode()
            stream.write(index + np.array([len(index), checksum(index)], _TRAILER).tobytes())

    def intact(self, name: str) -> list[Parcel] | None:
        """The parcels of a crate, if it was finished and every byte of it still checks."""
        if self.folder is None:
            return None
        file, tail = self.folder / name, 2 * _TRAILER.itemsize
        try:
            size, expected = Reading().fetch(file, -tail, tail).view(_TRAILER).tolist()
            index = Reading().fetch(file, -tail - size, tail + size)[:-tail]
            if checksum(index) != expected:
                return None
            parcels = [Parcel(tuple(key), at, file) for key, at in json.loads(index.tobytes())]
            for parcel in parcels:
                parcel.load()
        except (FileNotFoundError, SpoiledError, ValueError):
            return None
        return parcels
