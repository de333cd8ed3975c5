"""Open an HDF5 file. h5py holds one lock for all files, so it should wait for few requests."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, cast

import h5py

from ensketch_storage.background import Call
from ensketch_storage.errors import DamagedError
from ensketch_storage.hanging import awaiting
from ensketch_storage.location import Location

_HEAD_BYTES, _PAGE_BYTES = 1 << 18, 1 << 16
_MOST_PAGES = 128
_NODE = struct.Struct("<5sBH16x")  # of a chunk index: its signature, its level, its children


@contextmanager
def opened(file: Location, stream: IO[bytes] | None = None) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        try:
            root = h5py.File(
                h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY)
                if file.local
                else stack.enter_context(stream or file.open())
            )
        except OSError as error:
            if error.errno or not str(error).startswith("Unable to"):  # the storage, not the bytes
                raise
            raise DamagedError(f"{file} is truncated or corrupt ({error}).") from None
        yield stack.enter_context(root)


@contextmanager
def described(file: Location, ndim: int | None = None) -> Iterator[h5py.File]:
    """The file, opened to read metadata: perhaps the chunk index of an array of `ndim` axes."""
    stream = None if file.local else cast("IO[bytes]", _Pages(file, ndim))
    with awaiting(file.path if file.local else None), opened(file, stream) as root:
        try:
            yield root
        except (OSError, KeyError, RuntimeError) as error:
            if str(error).startswith("Cannot reach "):
                raise
            raise DamagedError(f"{file} is truncated or corrupt ({error}).") from None


class _Pages(io.RawIOBase):
    """A remote file for small, scattered reads. Its ends are fetched before h5py takes its lock."""

    def __init__(self, file: Location, ndim: int | None) -> None:
        self._file, self._ndim, self._at = file, ndim, 0
        self._pages: dict[range, Call[bytes]] = {}
        ends = Call(partial(file.read, 0, _HEAD_BYTES)), Call(partial(file.read, -_PAGE_BYTES))
        for each in ends:
            each.start()
        self._size = file.size()
        head, tail = (each.result() for each in ends)
        for start, data in (0, head), (self._size - len(tail), tail):
            self._pages[range(start, start + len(data))] = Call(partial(bytes, data))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, stop = self._at, min(self._size, self._at + size)
        if stop <= start:
            return b""
        page = self._page(start, stop) or self._ask(start, stop + self._reach())
        self._pages[page] = answer = self._pages.pop(page)  # now the last to be dropped
        data = answer.result()[start - page.start : stop - page.start]
        self._at += len(data)
        self._ask_for_children(data)
        return data

    def readinto(self, target: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(target))
        memoryview(target).cast("B")[: len(data)] = data
        return len(data)

    def _reach(self) -> int:
        """How far to read on: farther with each request, as for an axis in many small chunks."""
        return _PAGE_BYTES << min(6, len(self._pages) // 2) if self._ndim is None else _PAGE_BYTES

    def _page(self, start: int, stop: int) -> range | None:
        return next((p for p in reversed(self._pages) if start in p and stop <= p.stop), None)

    def _ask(self, start: int, stop: int) -> range:
        while sum(map(len, self._pages)) > _MOST_PAGES * _PAGE_BYTES:
            del self._pages[next(iter(self._pages))]
        self._pages[page := range(start, stop)] = Call(partial(self._file.read, start, stop))
        return page

    def _ask_for_children(self, node: bytes) -> None:
        """HDF5 would visit the nodes below this one a request at a time. This is only a guess."""
        if self._ndim is None or len(node) < _NODE.size:
            return
        signature, level, count = _NODE.unpack_from(node)
        step = 8 * (self._ndim + 3)  # a key, then an address
        for end in range(_NODE.size + step, len(node) + 1, step)[: count if level else 0]:
            start = int.from_bytes(node[end - 8 : end], "little")
            if signature == b"TREE\1" and not self._page(start, start + len(node)):
                self._pages[self._ask(start, start + len(node))].start()
