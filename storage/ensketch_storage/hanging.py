"""Give up on a read that hangs, as on a frozen file system, where no system call times out.

A read is taken to hang when neither it nor any other read of this process has moved for the whole
time allowed. So slow reads do not fail, nor do those that wait their turn behind slow ones.
"""

import contextvars
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import TypeVar

from ensketch_storage.errors import InputError

T = TypeVar("T")

_VARIABLE, _USUAL_SECONDS = "ENSKETCH_READ_TIMEOUT", 600
_LOOKS = 20  # counted, not timed, so that a job that was suspended is not taken to hang

_awaited: dict[int | None, str | None] = {}  # by thread
_moves = 0
_own = threading.local()
_left_behind = weakref.WeakSet[threading.Thread]()


class HungReadError(OSError):
    """A file has given no answer for the time allowed."""


class awaiting:
    """Say which file this thread waits for. None is for a wait that has its own time limit."""

    def __init__(self, file: str | None) -> None:
        self._file, self._thread = file, threading.get_ident()

    def __enter__(self) -> None:
        if threading.current_thread() in _left_behind:
            raise CancelledError
        self._outer, _awaited[self._thread] = _awaited.get(self._thread), self._file

    def __exit__(self, *_: object) -> None:
        moved()
        _awaited[self._thread] = self._outer


def moved() -> None:
    """Note that a read has made progress."""
    global _moves
    _moves += 1


def leave_behind(thread: threading.Thread) -> None:
    """Nobody waits for this thread any more, so its next read raises."""
    _left_behind.add(thread)


def seconds_allowed() -> float:
    """How long reads may stand still."""
    given = os.environ.get(_VARIABLE) or str(_USUAL_SECONDS)
    if not given.replace(".", "", 1).isdecimal() or not 0 < float(given) < 1e9:
        raise InputError(f"{_VARIABLE} must be a positive number of seconds, not {given!r}.")
    return float(given)


def watch(done: threading.Event, seconds: float, thread: int | None = None) -> None:
    """Return when `done` is set. Raise HungReadError if first that thread, or any, hangs."""
    seen, still = None, 0
    while not done.wait(seconds / _LOOKS):
        files = [_awaited.get(thread)] if thread else list(_awaited.values())
        now = next(filter(None, files), None), _moves
        seen, still = now, still + 1 if now[0] and now == seen else 0
        if still == _LOOKS:
            raise HungReadError(
                f"{now[0]} has not answered for {seconds:g} s: its file system may be frozen. "
                f"If it is only slow, as from tape, set {_VARIABLE} to more seconds."
            )


def unless_hung(call: Callable[[], T]) -> T:
    """`call()`, made on another thread. After a hang or a Stop, that ends at its next read."""
    seconds, done, result = seconds_allowed(), threading.Event(), Future[T]()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            result.set_result(context.run(call))
        except BaseException as error:
            result.set_exception(error)
        done.set()

    stand_in = vars(_own).pop("stand_in", None)
    if not (stand_in and stand_in.thread.is_alive()):  # a fork has no threads
        stand_in = _StandIn()
    stand_in.calls.put(work)
    try:
        watch(done, seconds, stand_in.thread.ident)
    except BaseException:
        leave_behind(stand_in.thread)
        raise
    _own.stand_in = stand_in  # a new thread for each call would spread memory over more arenas
    return result.result()


class _StandIn:
    """A thread that ends with this object and, unlike a pool's, does not hold up Python's exit."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=_serve, args=[self.calls], daemon=True)
        self.thread.start()
        weakref.finalize(self, self.calls.put, None)


def _serve(calls: "SimpleQueue[Callable[[], None] | None]") -> None:
    while call := calls.get():
        call()
        del call  # and with it the task's data
