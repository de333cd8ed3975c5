"""Progress of a pass: a bar in terminals and notebooks, an occasional line in batch logs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from html import escape
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 30.0
_REDRAW_SECONDS = 0.1

Advance = Callable[[int], None]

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


@contextmanager
def meter(label: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with the bytes just finished. A total of zero shows nothing."""

    def status(done: int, seconds: float) -> str:
        rate = done / max(seconds, 1e-6)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        return f"{format_size(done)} of {format_size(total)}, {format_size(rate)}/s, {left} left"

    quiet = 0 if _shown.get() else _QUIET_SECONDS
    with _advancing(label, total, status, quiet) as advance:
        yield advance if total else lambda size: None


def counter(label: str, unit: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Like `meter`, for tasks or passes. These may be many and brief, so short work stays quiet."""

    def status(done: int, seconds: float) -> str:
        of = f" of {total:,}" if total else ""
        return f"{done:,}{of} {unit} in {timedelta(seconds=round(seconds))}"

    return _advancing(label, total, status, _QUIET_SECONDS)


@contextmanager
def _advancing(
    label: str, total: int | None, status: Callable[[int, float], str], quiet: float
) -> Iterator[Advance]:
    """The display opens at the first advance after `quiet` seconds."""
    shown, start, done = _shown.get(), time.monotonic(), 0
    display, drawn = None, start - _REDRAW_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, display, drawn
        done, now = done + amount, time.monotonic()
        if shown is False or now - start < quiet:
            return
        display = display or stack.enter_context(closing(_display(label, total, bool(shown))))
        if now - drawn >= display.interval or (amount and done == total):
            display.draw(done, status(done, now - start))
            drawn = now

    with ExitStack() as stack:
        yield advance


class _Display(Protocol):
    interval: float

    def draw(self, done: int, status: str) -> None: ...

    def close(self) -> None: ...


def _display(label: str, total: int | None, logged: bool) -> _Display:
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter:
        return _NotebookBar(label, total)
    return _TerminalBar(label, total, console) if console.is_terminal else _Log(label, logged)


class _TerminalBar:
    interval = _REDRAW_SECONDS

    def __init__(self, label: str, total: int | None, console: "Console") -> None:
        from rich.progress import BarColumn, Progress

        columns = "{task.description}", BarColumn(), "{task.fields[status]}"
        self.bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self.task = self.bar.add_task(label, total=total, status="")
        self.bar.start()

    def draw(self, done: int, status: str) -> None:
        self.bar.update(self.task, completed=done, status=status)

    def close(self) -> None:
        self.bar.stop()


class _NotebookBar:
    """Plain HTML: rich's bar would need ipywidgets, in the kernel and in the browser."""

    interval = _REDRAW_SECONDS

    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.total = label, total
        display = import_module("IPython.display").display
        self.handle = display({"text/plain": label}, raw=True, display_id=True)

    def draw(self, done: int, status: str) -> None:
        share = f' value="{done}" max="{self.total}"' if self.total else ""
        bar = f"{escape(self.label)} <progress{share}></progress> {status}"
        self.handle.update({"text/plain": f"{self.label}: {status}", "text/html": bar}, raw=True)

    def close(self) -> None:
        self.handle.update({"text/plain": "", "text/html": ""}, raw=True)


class _Log:
    interval = _LOG_EVERY_SECONDS

    def __init__(self, label: str, wanted: bool) -> None:
        self.label, self.wanted = label, wanted

    def draw(self, done: int, status: str) -> None:
        if self.wanted:
            print(f"{self.label}: {status}", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Its lines stay."""
