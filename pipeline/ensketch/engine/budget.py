"""How many threads and how much memory a computation may use."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.config
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from ensketch import checks
from ensketch.aliases import Memory
from ensketch.engine.scheduler import active_client, enclosing_worker
from ensketch_clusters.job_memory import job_memory
from ensketch_storage.errors import InputError

_IDLE_WORKER = 170_000_000  # a worker process with NumPy, SciPy and Zarr imported
_USABLE = 0.75  # of a machine's free memory, or of a worker's limit: Dask pauses one at 80%


@dataclass(frozen=True)
class _Limits:
    workers: int | None = None
    memory: int | None = None
    reserved: int | None = None


_limits: ContextVar[_Limits | None] = ContextVar("limits", default=None)


@dataclass(frozen=True)
class Budget:
    """Tasks that run at once, the bytes they and this process may hold, and those held already."""

    threads: int
    memory: int
    held: int
    remote: bool = False

    @property
    def free(self) -> int:
        return max(0, self.memory - self.held)

    @property
    def fewest_threads(self) -> int:
        """The fewest tasks that run at once: 1 here, but all on a cluster, which we cannot slow."""
        return self.threads if self.remote else 1


@contextmanager
def limits(workers: int | None = None, memory: Memory = None) -> Iterator[None]:
    """Bound everything computed inside the block. None keeps the enclosing bound."""
    workers = None if workers is None else checks.whole_number("workers", workers, 1)
    outer = _in_force()
    token = _limits.set(
        _Limits(workers or outer.workers, _bytes(memory) or outer.memory, outer.reserved)
    )
    try:
        yield
    finally:
        _limits.reset(token)


def _in_force() -> _Limits:
    return _limits.get() or _Limits()


def reserve(size: int, workers: int | None) -> None:
    """Set bytes aside, and perhaps lower `workers`, until the enclosing `limits` block ends."""
    if outer := _limits.get():
        _limits.set(replace(outer, workers=workers or outer.workers, reserved=size))


def reserved() -> int | None:
    """The bytes set aside for the running job, or None if no job has been admitted."""
    return _in_force().reserved


def _bytes(memory: Memory) -> int | None:
    if memory is None:
        return None
    try:
        size = parse_bytes(memory)
    except (ValueError, OverflowError):
        size = 0
    if size <= 0:
        raise InputError(f"memory must be a size such as '4GB', not {memory!r}.")
    return size


def return_freed_memory() -> None:
    """Have glibc hand back the pages that it keeps for reuse, which count as held."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def scratch_folder() -> TemporaryDirectory[str]:
    """A folder for work too large for memory: on a cluster, within the shared working folder."""
    return TemporaryDirectory(
        prefix=".ensketch-scratch-", dir=Path.cwd() if active_client() else None
    )


def local_threads() -> int:
    """How many threads this process may use: `workers`, else its cores, or 1 within a Dask task."""
    usual = 1 if enclosing_worker() else dask.config.get("num_workers", None) or CPU_COUNT
    return _in_force().workers or usual


def budget() -> Budget:
    """The budget in force: the client's workers if there is one, else this process."""
    memory = _in_force().memory
    held = psutil.Process().memory_info().rss
    client = active_client()
    workers = []
    if client:
        from ensketch_clusters.keeper import expected_workers

        workers = expected_workers(client)
    if not workers:
        most, worker = job_memory(), enclosing_worker()
        if worker and worker.memory_manager.memory_limit:
            most = min(most, worker.memory_manager.memory_limit)
        spare = int(min(psutil.virtual_memory().available, most - held) * _USABLE)
        return Budget(local_threads(), memory or held + spare, held, remote=bool(client))
    threads = sum(worker["nthreads"] for worker in workers)
    whole_machine = psutil.virtual_memory().total
    per_thread = min(
        (_USABLE * (worker["memory_limit"] or whole_machine) - _IDLE_WORKER) / worker["nthreads"]
        for worker in workers
    )
    held += _IDLE_WORKER * len(workers)
    total = held + int(per_thread * threads)
    return Budget(threads, min(total, memory or total), held, remote=True)
