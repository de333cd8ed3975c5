"""Progress of a pass: a bar in terminals and notebooks, an occasional line in batch logs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import timedelta
from html import escape
from importlib import import_module
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 30.0
_REDRAW_SECONDS = 0.25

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


def meter(
    label: str, total: int, under_way: Callable[[], int] = int
) -> AbstractContextManager[Advance]:
    """Yield a function to call with the bytes just finished. `under_way` gives those begun."""

    def status(done: int, seconds: float) -> str:
        rate = done / max(seconds, 1e-6)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        return f"{format_size(done)} of {format_size(total)}, {format_size(rate)}/s, {left} left"

    return _advancing(_Bar(label, total, status, under_way), tell_the_end=bool(total))


def counter(label: str, unit: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Like `meter`, for tasks or passes. These may be many and brief, so short work stays quiet."""

    def status(done: int, seconds: float) -> str:
        of = f" of {total:,}" if total else ""
        return f"{done:,}{of} {unit} in {timedelta(seconds=round(seconds))}"

    return _advancing(_Bar(label, total, status))


def busy(label: str) -> AbstractContextManager[Advance]:
    """Show that long work goes on, also between its passes."""
    return _advancing(_Bar(label, None, lambda _, seconds: str(timedelta(seconds=round(seconds)))))


def tell(text: str) -> None:
    """Say something that stays, wherever progress would be shown."""
    if _shown.get() is not False:
        _display(bool(_shown.get())).tell(text)


@dataclass
class _Bar:
    label: str
    total: int | None
    status: Callable[[int, float], str]
    under_way: Callable[[], int] = int
    done: int = 0
    start: float = field(default_factory=time.monotonic)

    def advance(self, amount: int) -> None:
        self.done += amount


class _Board:
    """Draws the innermost of nested bars. It has a thread, since the caller's waits or computes."""

    def __init__(self, logged: bool) -> None:
        self.bars: list[_Bar] = []
        self._logged, self._closed, self._drawing = logged, Event(), Lock()
        self._display: _Display | None = None
        self._thread = Thread(target=copy_context().run, args=[self._tick], daemon=True)
        self._thread.start()

    def _tick(self) -> None:
        wait = _QUIET_SECONDS
        while not self._closed.wait(wait):
            for bar in self.bars[-1:]:
                wait = self.draw(bar, bar.under_way)

    def draw(self, bar: _Bar, under_way: Callable[[], int] = int) -> float:
        """Returns the seconds until it is worth drawing again."""
        done = min(bar.done + under_way(), bar.total or sys.maxsize)
        with self._drawing:
            self._display = self._display or _display(self._logged)
            if not self._closed.is_set():
                self._display.draw(bar, done, bar.status(done, time.monotonic() - bar.start))
            return self._display.interval

    def close(self) -> None:
        self._closed.set()
        with self._drawing:
            if self._display:
                self._display.close()


_board: ContextVar[_Board | None] = ContextVar("board", default=None)


@contextmanager
def _advancing(bar: _Bar, tell_the_end: bool = False) -> Iterator[Advance]:
    shown = _shown.get()
    if shown is False:
        yield bar.advance
        return
    with ExitStack() as stack:
        board = _board.get() or stack.enter_context(closing(_Board(bool(shown))))
        stack.callback(_board.reset, _board.set(board))
        board.bars.append(bar)
        stack.callback(board.bars.remove, bar)  # not always the last: analyses take turns
        yield bar.advance
        if shown and tell_the_end:
            board.draw(bar)


class _Display(Protocol):
    interval: float

    def draw(self, bar: _Bar, done: int, status: str) -> None: ...

    def tell(self, text: str) -> None: ...

    def close(self) -> None: ...


def _display(logged: bool) -> _Display:
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter:
        return _NotebookBar()
    return _TerminalBar(console) if console.is_terminal else _Log(logged)


class _TerminalBar:
    interval = _REDRAW_SECONDS

    def __init__(self, console: "Console") -> None:
        from rich.progress import BarColumn, Progress

        columns = "{task.description}", BarColumn(), "{task.fields[status]}"
        self.rich = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self.shown: _Bar | None = None

    def draw(self, bar: _Bar, done: int, status: str) -> None:
        if bar is not self.shown:
            for task in self.rich.task_ids:
                self.rich.remove_task(task)
            self.shown, self.task = bar, self.rich.add_task(bar.label, total=bar.total, status="")
            self.rich.start()
        self.rich.update(self.task, completed=done, status=status)

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.shown:
            self.rich.stop()


class _NotebookBar:
    """Plain HTML: rich's bar would need ipywidgets, in the kernel and in the browser."""

    interval = _REDRAW_SECONDS

    def __init__(self) -> None:
        self.display, self.handle = import_module("IPython.display").display, None

    def draw(self, bar: _Bar, done: int, status: str) -> None:
        share = f' value="{done}" max="{bar.total}"' if bar.total else ""
        html = f"{escape(bar.label)} <progress{share}></progress> {status}"
        shown = {"text/plain": f"{bar.label}: {status}", "text/html": html}
        if self.handle:
            self.handle.update(shown, raw=True)
        self.handle = self.handle or self.display(shown, raw=True, display_id=True)

    def tell(self, text: str) -> None:
        self.display({"text/plain": text}, raw=True)  # stderr would be shown as an error

    def close(self) -> None:
        if self.handle:
            self.handle.update({"text/plain": "", "text/html": ""}, raw=True)


class _Log:
    interval = _LOG_EVERY_SECONDS

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted

    def draw(self, bar: _Bar, done: int, status: str) -> None:
        self.tell(f"{bar.label}: {status}")

    def tell(self, text: str) -> None:
        if self.wanted:
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Its lines stay."""
