"""Arrays stored in chunks, read straight into the caller's memory."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from operator import methodcaller

import numpy as np

from ensketch_storage.ahead import Index as Index
from ensketch_storage.array_types import Array, DType
from ensketch_storage.background import Indexes, side_by_side
from ensketch_storage.errors import DamagedError
from ensketch_storage.hanging import awaiting, unless_hung
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.spans import ByteRange, File


def as_index(positions: Array) -> Index:
    """A range where the positions are evenly spaced, since ranges are read without a gather."""
    if len(positions):
        step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
        if step and (np.diff(positions) == step).all():
            return range(int(positions[0]), int(positions[-1]) + step, step)
    return positions.astype(np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChunkedArray:
    name: str
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...]
    fill: float | np.generic | None = None
    """What the format says that an absent chunk holds."""
    allow_absent: bool = False

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array | None:
        """The chunk's values, in the memory of `into` where that saves a copy. None if absent."""
        raise NotImplementedError

    def stamp(self) -> str | None:
        """Text that changes when the values do, found without decoding them; None if unknowable."""
        raise NotImplementedError

    @property
    def grain(self) -> tuple[int, ...]:
        """The smallest box that is worth reading alone."""
        return self.chunks

    @property
    def decoding_bytes(self) -> int:
        return prod(self.chunks) * self.dtype.itemsize

    @property
    def fetching_bytes(self) -> int:
        """About the most that one chunk takes in its file."""
        return self.decoding_bytes

    @property
    def codec_names(self) -> Sequence[str | None]:
        return ()

    def chunk_of(self, axis: int, position: int) -> int:
        return position // self.chunks[axis]

    def start_of(self, axis: int, chunk: int) -> int:
        return chunk * self.chunks[axis]

    def holder_of(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        """The chunk of this array that a stored chunk goes into, where the two differ."""
        return stored

    @property
    def remote(self) -> bool:
        """Whether its chunks come by requests, each of which takes a while."""
        return False

    def file_of(self, chunk: tuple[int, ...]) -> File | None:
        """Where the chunk lies, if it is a range of bytes that `span_of` can find."""
        return None

    def span_of(self, chunk: tuple[int, ...], indexes: Indexes) -> ByteRange | None:
        """The chunk's bytes in its file, or None if an index lacks it. Any thread may ask."""
        raise NotImplementedError

    def stored(
        self, chunk: tuple[int, ...], reading: Reading, into: Bytes | None = None
    ) -> Bytes | None:
        """The bytes of `span_of`, perhaps in `into` if they fill it. None if there is no span."""
        if reading.ahead.holds(self, chunk):
            return reading.ahead.take()
        span = self.span_of(chunk, reading.indexes)
        if span is None:
            return None
        return reading.fetch(*span, into if into is not None and span.size == len(into) else None)

    def chunks_in(self, index: Sequence[Index]) -> Iterator[tuple[int, ...]]:
        """The chunks that `read` decodes for these indexes, in its order."""
        ascending = (
            part[:: 1 if part.step > 0 else -1] if isinstance(part, range) else np.sort(part)
            for part in index
        )
        spans = map(self._spans, range(len(index)), ascending)
        return product(*([chunk for chunk, _, _ in own] for own in spans))

    def read(self, index: Sequence[Index], out: Array, reading: Reading) -> None:
        """Fill `out` with the outer product of the indexes, decoding each chunk once."""
        index = list(index)
        for axis, positions in enumerate(index):
            if isinstance(positions, range) and positions.step < 0:
                index[axis], out = positions[::-1], np.flip(out, axis)
            elif not isinstance(positions, range) and (np.diff(positions) < 0).any():
                index[axis], ordered = as_index(np.sort(positions)), np.empty_like(out)
                self.read(index, ordered, reading)
                out[...] = ordered.take(np.argsort(np.argsort(positions)), axis)
                return
        reading.ahead.begin(self, index)
        for spans in product(*(self._spans(axis, part) for axis, part in enumerate(index))):
            chunk, source, target = zip(*spans, strict=True) if spans else ((), (), ())
            reading.ahead.reach(self, chunk)
            self._read_chunk(chunk, source, out[(*target, ...)], reading)

    def load(self) -> Array:
        """All values, in this machine's byte order."""
        out = np.empty(self.shape, self.dtype.newbyteorder("="))
        with Reading() as reading:
            self.read([range(size) for size in self.shape], out, reading)
        return out

    def _spans(self, axis: int, positions: Index) -> Iterator[tuple[int, slice | Array, slice]]:
        """Each chunk that ascending positions touch, with their place in it and in the output."""
        done = 0
        while done < len(positions):
            chunk = self.chunk_of(axis, int(positions[done]))
            start = self.start_of(axis, chunk)
            end = bisect_left(positions, self.start_of(axis, chunk + 1), done)
            part = positions[done:end]
            if isinstance(part, range):
                within = slice(part[0] - start, part[-1] - start + 1, part.step)
                yield chunk, within, slice(done, end)
            else:
                yield chunk, part - start, slice(done, end)
            done = end

    def _read_chunk(
        self,
        chunk: tuple[int, ...],
        source: tuple[slice | Array, ...],
        out: Array,
        reading: Reading,
    ) -> None:
        whole = out.shape == self.chunks and out.dtype == self.dtype and out.flags.c_contiguous
        into = (
            out.reshape(-1).view(np.uint8)
            if whole
            else reading.buffer("chunk", self.decoding_bytes)
        )
        with awaiting(self.name):
            values = self.decode(chunk, into, reading)
        if values is None:
            if not self.allow_absent and self.fill != self.fill:
                raise DamagedError(f"Chunk {chunk} of {self.name} is absent.")
            if not self.allow_absent:
                raise DamagedError(
                    f"Chunk {chunk} of {self.name} is absent and would read as {self.fill or 0}; "
                    "if the data is sparse on purpose, pass sparse=True (--sparse)."
                )
            reading.absent.add(f"{self.name} {','.join(map(str, chunk))}")
            out[...] = self.fill or 0
        elif not (whole and values.flags.c_contiguous and np.may_share_memory(values, out)):
            box = tuple(s if isinstance(s, slice) else slice(None) for s in source)
            values = values[box or ...]
            for axis, positions in enumerate(source):
                if not isinstance(positions, slice):
                    values = values.take(positions, axis)
            _copy(values, out)

    def damaged(self, chunk: tuple[int, ...], cause: object) -> DamagedError:
        return DamagedError(f"Chunk {chunk} of {self.name} is truncated or corrupt ({cause}).")


def stamps_of(arrays: Sequence[ChunkedArray]) -> list[str | None]:
    """The stamp of each. Remote ones are asked side by side."""
    remote = any(array.remote for array in arrays)
    return unless_hung(lambda: side_by_side(methodcaller("stamp"), arrays, remote))


def absent_chunks(notes: Iterable[str]) -> dict[str, list[tuple[int, ...]]]:
    """From what `read` leaves in `Reading.absent`: the chunks, in order, for each array's name."""
    found: dict[str, list[tuple[int, ...]]] = {}
    for note in notes:
        name, _, numbers = note.rpartition(" ")
        found.setdefault(name, []).append(tuple(map(int, filter(None, numbers.split(",")))))
    return {name: sorted(chunks) for name, chunks in found.items()}


def _copy(values: Array, out: Array) -> None:
    """`out[...] = values`. The short rows of a small tile move faster as single items."""
    same_rows = values.dtype == out.dtype and values.strides[-1:] == out.strides[-1:]
    if same_rows and out.ndim > 1 and out.strides[-1] == out.itemsize and out.shape[-1] < 256:
        row = np.dtype((np.void, out.shape[-1] * out.itemsize))
        values, out = values.view(row), out.view(row)
    out[...] = values
