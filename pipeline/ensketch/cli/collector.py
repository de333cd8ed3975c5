"""Keep the garbage collector away from imported modules, in the command's own process.

They are some 300,000 objects that live to the end. Searching them, as they load and again at exit,
takes a quarter of a short run.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_paused = False


@contextmanager
def paused() -> Iterator[None]:
    """Collect nothing before `resume`. Only for a process that ends with the block."""
    global _paused
    _paused = True
    gc.disable()
    try:
        yield
    finally:
        resume()
        gc.freeze()


def is_paused() -> bool:
    """True until a command's work begins, and only if the process is that command's own."""
    return _paused


def resume() -> None:
    """Call between a command's imports and its work, whose garbage may hold large arrays."""
    global _paused
    if _paused:
        _paused = False
        gc.freeze()
        gc.enable()
