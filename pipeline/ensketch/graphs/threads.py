"""A pool of this process's threads, with one BLAS thread for each while it lasts."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from ensketch.graphs.budget import local_threads

_limiting = Lock()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, seen only once loaded)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def own_threads() -> Iterator[ThreadPoolExecutor]:
    with ExitStack() as stack:
        # The limit is the whole process's: a call that overlaps another would put back its 1.
        with _limiting:
            if any(library.num_threads != 1 for library in _blas().lib_controllers):
                stack.enter_context(_blas().limit(limits=1))
        yield stack.enter_context(ThreadPoolExecutor(local_threads()))
