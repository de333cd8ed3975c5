"""Fetch the chunks that a task will read next, while it works on the present one.

Remote chunks wait in memory, within a limit. Local ones wait in the system's cache, and are asked
for only while the disk is in use, so that files which are in the cache already cost nothing more.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.background import Call, Indexes
from ensketch_storage.hanging import awaiting
from ensketch_storage.location import Location
from ensketch_storage.spans import ByteRange, Bytes, File, disk_is_busy, draw_into_cache, fetched

Index = range | NDArray[np.int64]
"""Positions along one axis, in the order wanted."""
Chunk = tuple[int, ...]

USUAL_BYTES = 16_000_000  # for a reader that states no limit
_GROUP_BYTES = 8_000_000  # neighbours are joined up to this size
_AMPLE_BYTES = 48_000_000  # keeps a core busy where a request takes 50 ms
_MOST_GROUPS = 32
_FEW_CHUNKS = 3  # for these, to read a whole index may cost more than it saves


class Stored(Protocol):
    """What a `ChunkedArray` tells about its chunks before they are read."""

    @property
    def remote(self) -> bool: ...

    @property
    def decoding_bytes(self) -> int: ...

    @property
    def fetching_bytes(self) -> int: ...

    def chunks_in(self, index: Sequence[Index]) -> Iterator[Chunk]: ...

    def file_of(self, chunk: Chunk) -> File | None: ...

    def span_of(self, chunk: Chunk, indexes: Indexes) -> ByteRange | None: ...


Read = tuple[Stored, Sequence[Index]]


def ample_bytes(array: Stored) -> int:
    """How far it pays to read ahead of a task, in decoded bytes."""
    return max(_AMPLE_BYTES, 2 * array.decoding_bytes)


class _Group:
    """Consecutive chunks of one array, which are fetched together."""

    def __init__(self, array: Stored, chunks: list[Chunk], indexes: Indexes) -> None:
        self.array, self.chunks, self.taken, self.started = array, chunks, 0, False
        self.file = array.file_of(chunks[0])
        self.size = len(chunks) * array.fetching_bytes if self.file else 0
        self.call = Call(partial(_fetch, array, chunks, indexes))


def _fetch(array: Stored, chunks: list[Chunk], indexes: Indexes) -> dict[int, Bytes]:
    spans = [array.span_of(chunk, indexes) for chunk in chunks]
    if array.remote:
        return fetched(spans)
    draw_into_cache(spans)
    return {}


class ReadAhead:
    """Follows one task's reads. The remote chunks that it holds stay within `limit` bytes."""

    def __init__(self, limit: int, indexes: Indexes) -> None:
        self._limit, self._indexes = limit, indexes
        self._reads: Callable[[], Iterable[Read]] | None = None
        self._begun = 0  # of those reads
        self._queue: deque[_Group] = deque()
        self._later: Iterator[_Group] = iter(())  # those after the queue's
        self._present: _Group | None = None  # that of the chunk reached

    def expect(self, reads: Callable[[], Iterable[Read]], remote: bool) -> None:
        """Begin to fetch for `reads()`, which lists those to come. Does not wait."""
        self._reads, self._begun = reads, 0
        self._drop()
        if remote or disk_is_busy():
            self._follow(reads())

    def _drop(self) -> None:
        """Forget what was fetched. Requests in flight end by themselves."""
        self._queue.clear()
        self._later, self._present = iter(()), None

    def begin(self, array: Stored, index: Sequence[Index]) -> None:
        """A read begins. If it is not the one that was fetched for, fetching starts from it."""
        self._begun += 1
        if not (self._queue or array.remote or (self._reads and disk_is_busy())):
            return
        first = list(islice(array.chunks_in(index), _FEW_CHUNKS + 1))
        if not first or self._is_next(array, first[0]):
            return
        self._drop()
        if self._reads:
            self._follow(chain([(array, index)], islice(self._reads(), self._begun, None)))
        elif len(first) > _FEW_CHUNKS:
            self._follow([(array, index)])

    def reach(self, array: Stored, chunk: Chunk) -> None:
        """The read has come to this chunk, and needs no earlier one any more."""
        self._present = None
        if self._is_next(array, chunk):
            self._present = group = self._queue[0]
            group.taken += 1
            if group.taken == len(group.chunks):
                self._queue.popleft()
            self._fill()

    def holds(self, array: Stored, chunk: Chunk) -> bool:
        """Whether `take` is the way to this chunk's bytes."""
        group = self._present
        if not (group and group.file and array.remote):
            return False
        return group.array is array and group.chunks[group.taken - 1] == chunk

    def take(self) -> Bytes | None:
        """The bytes of the chunk reached, once they have come. None if an index lacks it."""
        group = self._present
        assert group and group.file
        with awaiting(None if isinstance(group.file, Location) else group.file.path):
            return group.call.result().get(group.taken - 1)

    def _is_next(self, array: Stored, chunk: Chunk) -> bool:
        group = self._queue[0] if self._queue else None
        return group is not None and group.array is array and group.chunks[group.taken] == chunk

    def _follow(self, reads: Iterable[Read]) -> None:
        self._later = _groups(reads, self._limit, self._indexes)
        self._fill()

    def _fill(self) -> None:
        """Start groups while they fit. The queue ends in one that waits for room or a thread."""
        queue = self._queue
        while True:
            if not queue or queue[-1].started:
                if not (group := next(self._later, None)):
                    return
                queue.append(group)
            last, held = queue[-1], {*queue, *filter(None, [self._present])}
            room = self._limit if last.array.remote else 2 * ample_bytes(last.array)
            if len(queue) > _MOST_GROUPS or sum(each.size for each in held) > room:
                return
            if last.file and not last.call.start():  # other tasks have all threads, for now
                return
            last.started = True


def _groups(reads: Iterable[Read], limit: int, indexes: Indexes) -> Iterator[_Group]:
    """The chunks of the reads, in order. A remote group lies in one file."""
    owner: Stored | None = None
    home: File | None = None
    chunks: list[Chunk] = []
    for array, index in reads:
        most = min(_GROUP_BYTES, limit // 4) if array.remote else _GROUP_BYTES
        for chunk in array.chunks_in(index):
            file = array.file_of(chunk) if array.remote else None
            full = (len(chunks) + 1) * array.fetching_bytes > most
            if owner and (full or owner is not array or file != home):
                yield _Group(owner, chunks, indexes)
                chunks = []
            owner, home = array, file
            chunks.append(chunk)
    if owner:
        yield _Group(owner, chunks, indexes)
