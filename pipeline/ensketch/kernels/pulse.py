"""How a long task says how far it is, and learns that nobody waits for it any more."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from threading import local


@dataclass(eq=False)
class _Task:
    work: str
    size: int
    done: int = 0


_here = local()
_running: set[_Task] = set()
_called_off: set[str] = set()


@contextmanager
def task_of(work: str, size: int) -> Iterator[None]:
    """Run the block as a task of this work, which is worth `size` of its progress."""
    outer, _here.task = getattr(_here, "task", None), (task := _Task(work, size))
    _running.add(task)
    try:
        pulse()
        yield
    finally:
        _running.discard(task)
        _here.task = outer


def pulse(more: int = 0, reached: int | None = None) -> None:
    """Note that the task has done `more` bytes, or `reached` so many. Raises if called off."""
    if task := getattr(_here, "task", None):
        task.done = min(task.size, task.done + more if reached is None else reached)
        if task.work in _called_off:
            raise CancelledError


def done_so_far(work: str) -> int:
    """What this process's unfinished tasks of that work have done."""
    return sum(task.done for task in _running.copy() if task.work == work)


def call_off(work: str) -> None:
    _called_off.add(work)
