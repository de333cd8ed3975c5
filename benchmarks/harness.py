"""Time a function in a process of its own, and print tables of ratios."""

import multiprocessing
import os
import platform
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

COMMAND = str(Path(sys.executable).with_name("ensketch"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int
    """Bytes resident at most, imports included."""
    result: object

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak / 1e9:.2f} GB"


def measure(function, *arguments, runs=3, patience=10.0, setting=None, warm_up=()):
    """The best of `runs` calls in a fresh process, or of fewer once `patience` seconds are up.

    `setting` is a context manager around the calls, which turns the first argument into another.
    `warm_up` has the arguments of a small call that is not timed, and pays for the imports.
    """
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would force a slower BLAS
        os.environ.pop(name, None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, function, arguments, runs, patience, setting, warm_up).result()


def _timed(function, arguments, runs, patience, setting, warm_up):
    with ExitStack() as stack:
        if setting:
            arguments = stack.enter_context(setting(arguments[0])), *arguments[1:]
        if warm_up:
            function(*warm_up)
        return best_of(function, arguments, runs, patience)


def best_of(function, arguments, runs, patience, least=1):
    """The quickest of `runs` calls in this process, or of `least` once `patience` is up."""
    taken, peak = [], 0
    while len(taken) < runs and (sum(taken) < patience or len(taken) < least):
        start = time.perf_counter()
        result = function(*arguments)
        taken.append(time.perf_counter() - start)
        peak = peak or _peak()
    return Measured(min(taken), peak, result)


@contextmanager
def on_a_client(argument=None):
    """A setting: a worker process for each core."""
    from distributed import Client

    with Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1):
        yield argument


def _peak():
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would report the parent's peak too
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextmanager
def scratch():
    """A folder for inputs: BENCHMARK_DATA, which keeps them between runs, or a temporary one."""
    if kept := os.environ.get("BENCHMARK_DATA"):
        Path(kept).mkdir(parents=True, exist_ok=True)
        yield Path(kept)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "dask", "zarr"))
    memory = psutil.virtual_memory().total / 1e9
    return (
        f"{os.cpu_count()} cores, {memory:.0f} GB, Python {platform.python_version()}, {libraries}"
    )


def ratio(other, own):
    return times(other.seconds / own.seconds)


def times(factor):
    return f"{factor:.{2 if factor < 10 else 1}f}×"


def table(*header):
    """Start a Markdown table, and return a function that prints a row of it."""

    def row(*cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print()
    row(*header)
    row(*["---"] * len(header))
    return row
