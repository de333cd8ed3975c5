"""Waits that overlap: calls on threads of their own, and results that such threads share."""

import atexit
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Generic, TypeVar
from uuid import uuid4

from ensketch_storage.array_types import Array
from ensketch_storage.hanging import leave_behind

T = TypeVar("T")
U = TypeVar("U")

MOST_THREADS = 96  # of the whole process, and so its requests in flight
_ABREAST = 32
_INDEX_BYTES, _FEWEST_INDEXES = 16_000_000, 4
_NAME, _PARTING_SECONDS = "ensketch-background", 3
_free_threads = threading.Semaphore(MOST_THREADS)


class Call(Generic[T]):
    """A call that is made once: on another thread after `start`, or else by `result`."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._outcome: tuple[T] | Exception | None = None

    def start(self, free: threading.Semaphore = _free_threads) -> bool:
        """Whether a thread was free to begin it. Unlike a pool's, it may hang and Python exit."""
        if not free.acquire(blocking=False):
            return False
        try:
            threading.Thread(None, self._run_and_leave, _NAME, [free], daemon=True).start()
        except RuntimeError:  # the system allows no more
            free.release()
            return False
        return True

    def result(self) -> T:
        """What the call returned. Raises what it raised."""
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = (self._function(),)
                except Exception as error:
                    self._outcome = error
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome[0]

    def _run_and_leave(self, free: threading.Semaphore) -> None:
        with suppress(Exception):  # whoever asks for the result gets it
            self.result()
        free.release()


@atexit.register
def _let_threads_end() -> None:
    """Python would freeze them where they are, and then wait for good if one has h5py's lock."""
    threads = [each for each in threading.enumerate() if each.name == _NAME]
    end = time.monotonic() + _PARTING_SECONDS
    for each in threads:
        leave_behind(each)
    for each in threads:
        with suppress(RuntimeError):  # it is only just starting
            each.join(max(0, end - time.monotonic()))


def offered(free: threading.Semaphore, function: Callable[[], T]) -> Callable[[], T]:
    """Start the call if one of the `free` threads is there for it. Returns its `result`."""
    (call := Call(function)).start(free)
    return call.result


def side_by_side(function: Callable[[T], U], items: Iterable[T], waits: bool = True) -> list[U]:
    """`function` of each item: many at a time if it `waits`. Raises the earliest item's error."""
    if not waits:
        return list(map(function, items))
    calls = [Call(partial(function, item)) for item in items]
    for call in calls[1:_ABREAST]:
        call.start()
    results = []
    for number, call in enumerate(calls):
        results.append(call.result())
        for later in calls[number + _ABREAST : number + _ABREAST + 1]:
            later.start()
    return results


class Indexes:
    """Tables of where chunks lie, each read once by the tasks of a pass in one process."""

    def __init__(self, token: str = "") -> None:
        self._token = token or uuid4().hex
        self._lock, self._bytes = threading.Lock(), 0
        self._calls: dict[Hashable, Call[Array | None]] = {}
        self._sizes: dict[Hashable, int] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _copy_of, (self._token,)

    def get(self, key: Hashable, read: Callable[[], Array | None]) -> Array | None:
        """What `read` returned for this key. The oldest tables make room for new ones."""
        with self._lock:
            call = self._calls.setdefault(key, Call(read))
        try:
            table = call.result()
        except Exception:
            self._calls.pop(key, None)  # a task that is tried again asks again
            raise
        with self._lock:
            if key not in self._sizes:
                self._sizes[key] = 1000 + (0 if table is None else table.nbytes)
                self._bytes += self._sizes[key]
            while self._bytes > _INDEX_BYTES and len(self._sizes) > _FEWEST_INDEXES:
                self._bytes -= self._sizes.pop(oldest := next(iter(self._sizes)))
                self._calls.pop(oldest, None)
        return table


@lru_cache(maxsize=1)
def _copy_of(token: str) -> Indexes:
    return Indexes(token)
