"""A pool of this process's threads, with one BLAS thread for each while it lasts."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from ensketch.engine.budget import local_threads


def _blas() -> ThreadpoolController:
    """SciPy has a BLAS of its own, which is seen only once it is loaded."""
    return _loaded_blas("scipy.linalg" in sys.modules)


@cache
def _loaded_blas(with_scipy: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """The limit is the whole process's, so it lasts until the last of overlapping calls ends."""

    def __init__(self) -> None:
        self._lock, self._calls, self._limit = Lock(), 0, ExitStack()
        self._held: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls or self._held is not _blas():
                self._held = _blas()
                # threadpoolctl lets only the thread that set a limit lift it.
                holder = self._limit.enter_context(ThreadPoolExecutor(1))
                limit = holder.submit(self._held.limit, limits=1).result()
                self._limit.callback(holder.submit, limit.restore_original_limits)
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.close()


_one_blas_thread = _OneBlasThread()


@contextmanager
def own_threads() -> Iterator[ThreadPoolExecutor]:
    """The pool. Any BLAS that is to be held must have been imported before."""
    # The second limit is for a BLAS that keeps one for each thread.
    with _one_blas_thread, _blas().limit(limits=1), ThreadPoolExecutor(local_threads()) as pool:
        yield pool
