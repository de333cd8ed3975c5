"""Where tasks run: on a scheduler that the user has chosen, or on threads of this process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, cast

import dask.base
import dask.threaded
from dask.typing import SchedulerGetCallable

if TYPE_CHECKING:
    from distributed import Client, Worker

_on_driver = ContextVar("on_driver", default=False)


def chosen_scheduler() -> SchedulerGetCallable | None:
    """The Dask scheduler that the user has set, or None if tasks run on our own threads."""
    # Dask would import `distributed` just to say that there is no client.
    possible = "distributed" in sys.modules or dask.config.get("scheduler", None)
    # A task that waited for other tasks could hold the very thread that they need.
    here = _on_driver.get() or enclosing_worker()
    scheduler = dask.base.get_scheduler() if possible and not here else None
    return None if scheduler is dask.threaded.get else scheduler


def enclosing_worker() -> "Worker | None":
    """The `distributed` worker in whose task this is called, or None."""
    with suppress(KeyError, AttributeError, ValueError):
        return cast("Worker", sys.modules["distributed"].get_worker())
    return None


def active_client() -> "Client | None":
    """The `distributed` client that Dask would compute on, or None."""
    return getattr(chosen_scheduler(), "__self__", None)


@contextmanager
def on_driver(wanted: bool = True) -> Iterator[None]:
    """Compute on this process's threads: what is in its memory is not worth sending back out."""
    token = _on_driver.set(wanted or _on_driver.get())
    try:
        yield
    finally:
        _on_driver.reset(token)
