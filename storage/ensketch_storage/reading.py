"""What one task keeps between reads: buffers, open files, indexes and chunks fetched ahead."""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import TypeVar, cast

import numpy as np

from ensketch_storage.ahead import USUAL_BYTES, ReadAhead
from ensketch_storage.background import Indexes
from ensketch_storage.hanging import awaiting, moved
from ensketch_storage.spans import ByteRange, File
from ensketch_storage.spans import Bytes as Bytes

T = TypeVar("T")

_MOST_OPEN = 32
_STEP_BYTES = 4_000_000  # read at once, so that a slow read shows signs of life


class Reading(ExitStack):
    def __init__(self, ahead: int = USUAL_BYTES, indexes: Indexes | None = None) -> None:
        """`ahead` is the memory for remote chunks that are fetched before they are needed."""
        super().__init__()
        self.indexes = indexes or Indexes()
        self.ahead = ReadAhead(ahead, self.indexes)
        self.absent: set[str] = set()
        self.buffers: dict[str, Bytes] = {}
        """A task may put here what an earlier one has left."""
        self._kept: dict[Hashable, object] = {}

    def buffer(self, purpose: str, size: int) -> Bytes:
        """Reused memory: fresh pages would cost about as much as decoding into them."""
        if len(self.buffers.get(purpose, ())) < size or purpose not in self.buffers:
            self.buffers.pop(purpose, None)
            self.buffers[purpose] = np.empty(size + size // 16, np.uint8)
        return self.buffers[purpose][:size]

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned for this key, made on first use."""
        if key not in self._kept:
            if len(self._kept) == _MOST_OPEN:
                self.close()
                self._kept.clear()
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def fetch(
        self, file: File, start: int = 0, size: int | None = None, into: Bytes | None = None
    ) -> Bytes:
        """Bytes of a file, fewer than asked for if it ends early. A negative start is its tail."""
        if not file.local:
            return ByteRange(file, start, size).read()
        with awaiting(file.path), open(file.path, "rb", buffering=0) as stream:  # noqa: PTH123
            length = os.fstat(stream.fileno()).st_size
            if start:
                start = stream.seek(max(0, length + start) if start < 0 else start)
            size = max(0, length - start) if size is None else min(size, length)
            target = self.buffer("fetched", size) if into is None else into
            done = 0
            while len(rest := target[done:]) and (
                count := stream.readinto(rest[:_STEP_BYTES].data)
            ):
                done += count
                moved()
            return target[:done]
