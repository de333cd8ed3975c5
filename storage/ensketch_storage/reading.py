"""What one task keeps between reads: buffers, open files and shard indexes."""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.hanging import awaiting, moved
from ensketch_storage.location import Location

T = TypeVar("T")
Bytes = NDArray[np.uint8]

_MOST_OPEN = 32
_STEP_BYTES = 4_000_000  # read at once, so that a slow read shows signs of life


class Reading(ExitStack):
    def __init__(self, buffers: dict[str, Bytes] | None = None) -> None:
        """`buffers` is for memory that an earlier task has left, and a later one may have."""
        super().__init__()
        self.absent: set[str] = set()
        self._buffers = {} if buffers is None else buffers
        self._kept: dict[Hashable, object] = {}

    def buffer(self, purpose: str, size: int) -> Bytes:
        """Reused memory: fresh pages would cost about as much as decoding into them."""
        if len(self._buffers.get(purpose, ())) < size or purpose not in self._buffers:
            self._buffers.pop(purpose, None)
            self._buffers[purpose] = np.empty(size + size // 16, np.uint8)
        return self._buffers[purpose][:size]

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned for this key, made on first use."""
        if key not in self._kept:
            if len(self._kept) == _MOST_OPEN:
                self.close()
                self._kept.clear()
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def fetch(
        self, file: Location, start: int = 0, size: int | None = None, into: Bytes | None = None
    ) -> Bytes:
        """Bytes of a file, fewer than asked for if it ends early. A negative start is its tail."""
        if not file.local:
            stop = None if size is None or start < 0 else start + size
            return np.frombuffer(file.read(start or None, stop), np.uint8)
        with awaiting(file.path), open(file.path, "rb") as stream:  # noqa: PTH123
            length = os.fstat(stream.fileno()).st_size
            start = stream.seek(max(0, length + start) if start < 0 else start)
            size = max(0, length - start) if size is None else min(size, length)
            target = self.buffer("fetched", size) if into is None else into
            done = 0
            while count := stream.readinto(target[done : done + _STEP_BYTES].data):
                done += count
                moved()
            return target[:done]
