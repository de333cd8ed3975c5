"""Progress of a pass: a bar in terminals and notebooks, an occasional line in batch logs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 30.0

_shown: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(shown: bool | None) -> Iterator[None]:
    """True: always. False: never. None: for long work in a terminal or a notebook."""
    token = _shown.set(_shown.get() if shown is None else shown)
    try:
        yield
    finally:
        _shown.reset(token)


def format_size(size: float) -> str:
    """Decimal units, as `memory=` reads them."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= 0.9995 * scale:
            return f"{size / scale:.3g} {unit}"
    return f"{size:.0f} B"


class _Meter:
    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done = label, total, 0
        self.start = self.logged = time.monotonic()
        self.shown = _shown.get()
        self.bar: Any = None

    def advance(self, size: int) -> None:
        self.done += size
        now = time.monotonic()
        if self.shown is False or (self.shown is None and now - self.start < _QUIET_SECONDS):
            return
        self.bar = self.bar or self._open_bar()
        rate = self.done / max(now - self.start, 1e-6)
        left = timedelta(seconds=round((self.total - self.done) / rate)) if rate else "?"
        status = (
            f"{format_size(self.done)} of {format_size(self.total)}, "
            f"{format_size(rate)}/s, {left} left"
        )
        self.bar.update(self.bar.task_ids[0], completed=self.done, status=status)
        due = now - self.logged > _LOG_EVERY_SECONDS or (size and self.done == self.total)
        if self.bar.disable and self.shown and due:
            self.bar.console.print(f"{self.label}: {status}", highlight=False, markup=False)
            self.logged = now

    def _open_bar(self) -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        console = Console(stderr=True)
        bar = Progress(
            "{task.description}",
            BarColumn(),
            "{task.fields[status]}",
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        bar.add_task(self.label, total=self.total, status="")
        bar.start()
        return bar


@contextmanager
def meter(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the bytes just finished. A total of zero shows nothing."""
    state = _Meter(label, total)
    try:
        yield state.advance if total else lambda size: None
    finally:
        if state.bar and not state.bar.disable:
            state.bar.stop()
