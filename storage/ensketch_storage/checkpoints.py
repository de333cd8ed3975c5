"""Work in progress: the arrays that one stage's tasks leave for the next.

Each task writes one checkpoint. On disk that is one file of checksummed arrays with an index at its
end, so a rerun can tell a finished task from one that was cut short or damaged. An array that may
become a chunk of the sketch as it is gets a file of its own beside the checkpoint.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.claim import Permit
from ensketch_storage.codecs import as_chunk, checksum
from ensketch_storage.location import Location
from ensketch_storage.reading import Reading

Key = tuple[str | int, ...]
Arrays = Mapping[str, NDArray[Any]]
_TRAILER = np.dtype("<u8")  # two of them: the index's length and its checksum
_ALIGNMENT = 8  # the arrays of an entry are read into one buffer
_CHUNK_END = "checksum"


class SpoiledError(OSError):
    """Work in progress was damaged after it was written."""


class _Extent(NamedTuple):
    """Where in a file an array lies."""

    offset: int
    dtype: str
    shape: Sequence[int]
    checksum: int

    @property
    def end(self) -> int:
        return self.offset + np.dtype(self.dtype).itemsize * prod(self.shape)


@dataclass(frozen=True, slots=True)
class Entry:
    """Named arrays under one key of a checkpoint: in memory, or at `extents` of a file."""

    key: Key
    arrays: Arrays = field(default_factory=dict)
    file: Location | None = None
    extents: Mapping[str, _Extent] = field(default_factory=dict)

    @property
    def is_chunk(self) -> bool:
        return _CHUNK_END in self.extents

    def load(self) -> Arrays:
        """The arrays, which must not be written to."""
        if self.file is None:
            return self.arrays
        start = min(each.offset for each in self.extents.values())
        stop = max(each.end for each in self.extents.values())
        stored, arrays = Reading().fetch(self.file, start, stop - start), {}
        for name, at in self.extents.items():
            data = stored[at.offset - start : at.end - start]
            if len(data) != at.end - at.offset or checksum(data) != at.checksum:
                raise SpoiledError(f"{self.file} is damaged; run the command again to redo it.")
            arrays[name] = data.view(at.dtype).reshape(at.shape)
        return arrays


@dataclass
class Checkpoint:
    """What one task leaves, while it is being written."""

    file: Location | None = None
    stream: IO[bytes] | None = None
    permit: Permit | None = None
    entries: list[Entry] = field(default_factory=list)

    def put(self, key: Key, **arrays: NDArray[np.generic]) -> None:
        if self.stream is None:
            self.entries.append(Entry(key, arrays))
            return
        if self.permit and self.permit.token.local:  # an upload shows only when it is finished
            self.permit.require()
        extents = {}
        for name, array in arrays.items():
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            offset = self.stream.tell()
            extents[name] = _Extent(offset, array.dtype.str, array.shape, checksum(data))
            self.stream.writelines([data.data, bytes(-len(data) % _ALIGNMENT)])
        self.entries.append(Entry(key, file=self.file, extents=extents))

    def put_chunk(self, key: Key, values: NDArray[np.generic]) -> None:
        """Write the values as a file that a store can take for a chunk."""
        assert self.file and self.permit
        data, end = as_chunk(values)
        self.permit.require()
        file, dtype = _beside(self.file, len(self.entries)), values.dtype.newbyteorder("<")
        file.write(data, end)
        extents = {
            "values": _Extent(0, dtype.str, values.shape, end.view("<u4").item()),
            _CHUNK_END: _Extent(len(data), end.dtype.str, end.shape, checksum(end)),
        }
        self.entries.append(Entry(key, file=file, extents=extents))


def _beside(checkpoint: Location, number: int) -> Location:
    return replace(checkpoint, path=f"{checkpoint.path}.{number}")


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one stage, in a folder or, with none, in memory."""

    folder: Location | None = None
    permit: Permit | None = None
    """By default, they may be written for as long as the folder is there."""

    @property
    def _permit(self) -> Permit | None:
        return self.permit or (Permit(self.folder) if self.folder else None)

    def __truediv__(self, name: str) -> Self:
        return replace(self, folder=self.folder and self.folder / name, permit=self._permit)

    @contextmanager
    def writing(self, name: str) -> Iterator[Checkpoint]:
        if self.folder is None or (permit := self._permit) is None:
            yield Checkpoint()
            return
        permit.require()
        with (self.folder / name).writing() as stream:
            checkpoint = Checkpoint(self.folder / name, stream, permit)
            yield checkpoint
            permit.require()
            index = json.dumps([[each.key, each.extents] for each in checkpoint.entries]).encode()
            stream.write(index + np.array([len(index), checksum(index)], _TRAILER).tobytes())

    def names(self) -> list[str]:
        """The files in the folder, unchecked."""
        return self.folder.children() if self.folder else []

    def intact(self, name: str) -> list[Entry] | None:
        """The entries of a checkpoint, if it was finished and every byte of it still checks."""
        if self.folder is None:
            return None
        file, tail, entries = self.folder / name, 2 * _TRAILER.itemsize, []
        try:
            size, expected = Reading().fetch(file, -tail, tail).view(_TRAILER).tolist()
            index = Reading().fetch(file, -tail - size, tail + size)[:-tail]
            if checksum(index) != expected:
                return None
            for number, (key, listed) in enumerate(json.loads(index.tobytes())):
                extents = {array: _Extent(*at) for array, at in listed.items()}
                home = _beside(file, number) if _CHUNK_END in extents else file
                entries.append(Entry(tuple(key), file=home, extents=extents))
                entries[-1].load()
        except (FileNotFoundError, SpoiledError, ValueError):
            return None
        return entries
