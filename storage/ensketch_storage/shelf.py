"""Work in progress: the arrays that one stage's tasks leave for the next.

Each task fills one crate. On disk that is one file of checksummed arrays with an index at its end,
so a rerun can tell a finished task from one that was cut short or damaged. An array that may become
a chunk of the sketch as it is gets a file of its own beside the crate.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.claim import Permit
from ensketch_storage.codecs import as_chunk, checksum
from ensketch_storage.location import Location
from ensketch_storage.reading import Reading

Key = tuple[str | int, ...]
_TRAILER = np.dtype("<u8")  # two of them: the index's length and its checksum
_ALIGNMENT = 8  # the arrays of a parcel are read into one buffer
_CHUNK_END = "checksum"


class SpoiledError(OSError):
    """Work in progress was damaged after it was written."""


@dataclass(frozen=True, slots=True)
class Parcel:
    key: Key
    contents: Mapping[str, Any]
    """The arrays themselves or, with a file, (offset, dtype, shape, checksum) of each."""
    file: Location | None = None

    @property
    def is_chunk(self) -> bool:
        return _CHUNK_END in self.contents

    def load(self) -> Mapping[str, NDArray[Any]]:
        """The arrays, which must not be written to."""
        if self.file is None:
            return self.contents
        spans = {
            name: (offset, np.dtype(dtype).itemsize * prod(shape))
            for name, (offset, dtype, shape, _) in self.contents.items()
        }
        start = min(offset for offset, _ in spans.values())
        stop = max(offset + size for offset, size in spans.values())
        stored = Reading().fetch(self.file, start, stop - start)
        arrays = {}
        for name, (offset, size) in spans.items():
            _, dtype, shape, expected = self.contents[name]
            data = stored[offset - start :][:size]
            if len(data) != size or checksum(data) != expected:
                raise SpoiledError(f"{self.file} is damaged; run the command again to redo it.")
            arrays[name] = data.view(dtype).reshape(shape)
        return arrays


@dataclass
class Crate:
    file: Location | None = None
    stream: IO[bytes] | None = None
    permit: Permit | None = None
    parcels: list[Parcel] = field(default_factory=list)

    def put(self, key: Key, **arrays: NDArray[Any]) -> None:
        contents: dict[str, Any] = dict(arrays)
        if self.stream is not None:
            if self.permit and self.permit.token.local:  # an upload shows only when it is finished
                self.permit.require()
            for name, array in arrays.items():
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                contents[name] = self.stream.tell(), array.dtype.str, array.shape, checksum(data)
                self.stream.writelines([data.data, bytes(-len(data) % _ALIGNMENT)])
        self.parcels.append(Parcel(key, contents, self.file))

    def put_chunk(self, key: Key, values: NDArray[Any]) -> None:
        assert self.file and self.permit
        data, end = as_chunk(values)
        self.permit.require()
        file = _beside(self.file, len(self.parcels))
        file.write(data, end)
        contents = {
            "values": (0, values.dtype.newbyteorder("<").str, values.shape, end.view("<u4").item()),
            _CHUNK_END: (len(data), end.dtype.str, end.shape, checksum(end)),
        }
        self.parcels.append(Parcel(key, contents, file))


def _beside(crate: Location, number: int) -> Location:
    return replace(crate, path=f"{crate.path}.{number}")


@dataclass(frozen=True)
class Shelf:
    """Crates in a folder or, with none, in memory."""

    folder: Location | None = None
    permit: Permit | None = None
    """By default, crates may be written for as long as the folder is there."""

    @property
    def _permit(self) -> Permit | None:
        return self.permit or (Permit(self.folder) if self.folder else None)

    def __truediv__(self, name: str) -> "Shelf":
        return Shelf(self.folder and self.folder / name, self._permit)

    @contextmanager
    def crate(self, name: str) -> Iterator[Crate]:
        if self.folder is None or (permit := self._permit) is None:
            yield Crate()
            return
        permit.require()
        with (self.folder / name).writing() as stream:
            crate = Crate(self.folder / name, stream, permit)
            yield crate
            permit.require()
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
            for number, parcel in enumerate(parcels):
                if parcel.is_chunk:
                    parcels[number] = replace(parcel, file=_beside(file, number))
                parcels[number].load()
        except (FileNotFoundError, SpoiledError, ValueError):
            return None
        return parcels
