"""Ranges of bytes in files: fetched in few requests, or drawn into the system's cache."""

import os
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.background import side_by_side

Bytes = NDArray[np.uint8]

_GAP_BYTES = 64_000  # to read so many unwanted bytes is cheaper than another request
_BUSY_BLOCKS, _BUSY_SECONDS = 2000, 1.0  # a megabyte, in blocks of 512 bytes
_last_busy = 0, -_BUSY_SECONDS


class File(Protocol):
    """A `Location`, or an object in one of Zarr's stores."""

    @property
    def local(self) -> bool: ...

    @property
    def path(self) -> str: ...

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The bytes from `start` up to `stop`. A negative start is the file's tail."""


class ByteRange(NamedTuple):
    file: File
    start: int = 0
    """If negative, counted from the end."""
    size: int | None = None
    """None for all that follows."""

    def read(self) -> Bytes:
        """Its bytes, or fewer if the file ends early."""
        stop = None if self.size is None or self.start < 0 else self.start + self.size
        return np.frombuffer(self.file.read(self.start or None, stop), np.uint8)


def joined(spans: Sequence[ByteRange | None]) -> list[tuple[ByteRange, list[int]]]:
    """Fewer spans that cover these, each with the numbers of those within it."""
    runs: list[tuple[ByteRange, list[int]]] = []
    wanted = 0  # of the last run's bytes, and at least half of them
    known = [(number, span) for number, span in enumerate(spans) if span]
    for number, span in sorted(known, key=lambda each: (each[1].file.path, each[1].start)):
        last, wanted = runs[-1][0] if runs else None, wanted + (span.size or 0)
        if last and last.size and span.size and last.file == span.file:
            size = max(last.size, span.start + span.size - last.start)
            if size <= min(last.size + _GAP_BYTES + span.size, 2 * wanted):
                runs[-1][1].append(number)
                runs[-1] = last._replace(size=size), runs[-1][1]
                continue
        runs.append((span, [number]))
        wanted = span.size or 0
    return runs


def fetched(spans: Sequence[ByteRange | None]) -> dict[int, Bytes]:
    """The bytes of each span that is not None, by its number. The requests run side by side."""
    runs, found = joined(spans), {}
    answers = side_by_side(ByteRange.read, [run for run, _ in runs])
    for (run, numbers), data in zip(runs, answers, strict=True):
        for number in numbers:
            span = spans[number]
            assert span
            found[number] = data[span.start - run.start :][: span.size]
    return found


def draw_into_cache(spans: Sequence[ByteRange | None]) -> None:
    """Have the system read these parts of local files, without copying them to this process."""
    with open(os.devnull, "wb", 0) as nowhere:  # noqa: PTH123
        for (file, start, size), _ in joined(spans):
            with open(file.path, "rb", 0) as stream:  # noqa: PTH123
                # posix_fadvise would stop after the device's largest request, about a megabyte.
                os.sendfile(nowhere.fileno(), stream.fileno(), start, size or 1 << 30)


def disk_is_busy() -> bool:
    """Whether this process has just read much that was not in the cache. Known on Linux only."""
    if sys.platform != "linux":
        return False
    import resource

    global _last_busy
    blocks, now = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.monotonic()
    if abs(blocks - _last_busy[0]) > _BUSY_BLOCKS:
        _last_busy = blocks, now
    return now - _last_busy[1] < _BUSY_SECONDS
