"""Settings of the whole process that make a run quicker. Only for one that ends with the run.

Each stage frees large arrays and the next asks for others. Fresh pages for all of them would take a
tenth of the time, so they come from one heap, which keeps what is freed.
"""

import gc
import sys

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # glibc's numbers for them
_SWITCH_SECONDS = 2e-4
_YOUNG_OBJECTS = 20_000


def before_any_thread() -> None:
    """Have all threads share one heap, and take short turns."""
    _set_malloc(_ARENA_MAX, 1)
    # Or a task would wait 5 ms after each NumPy call for the thread that draws the figures.
    sys.setswitchinterval(_SWITCH_SECONDS)


def reuse_freed_memory() -> None:
    """Keep large arrays' memory for later ones, if the budget in force has plenty to spare."""
    from ensketch.engine.memory import FREED_MEMORY
    from ensketch.engine.scheduler import on_driver

    with on_driver():
        if FREED_MEMORY.holds(FREED_MEMORY.most):
            _set_malloc(_MMAP_MAX, 0)
            _set_malloc(_TRIM_THRESHOLD, int(FREED_MEMORY.most))
            gc.set_threshold(_YOUNG_OBJECTS)  # figures make so many that it would run all the time


def _set_malloc(parameter: int, value: int) -> None:
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(parameter, value)
