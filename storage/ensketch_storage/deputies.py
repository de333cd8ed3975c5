"""Other processes that work through a list from its end, while this one works from its start.

h5py lets one thread run at a time, so only processes open HDF5 files side by side. Nobody waits for
a deputy: whatever it has not delivered, or fails at, the caller does itself.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

T = TypeVar("T")

DEPUTY_BYTES = 80_000_000
"""The memory of one, with NumPy and h5py."""
_PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
for number, job in pickle.load(sys.stdin.buffer):
    try:
        result = pickle.dumps((number, job()))
    except Exception:
        continue
    sys.stdout.buffer.write(result)
    sys.stdout.buffer.flush()
"""


def with_deputies(jobs: Sequence[Callable[[], T]], count: int) -> list[T]:
    """What each job returns. The jobs must be safe to do twice, and to break off."""
    delivered: dict[int, T] = {}
    backwards = list(enumerate(jobs))[::-1]
    with ExitStack() as stack:
        for first in range(count if sys.executable else 0):
            with suppress(OSError, RuntimeError):  # no more processes or threads are allowed
                deputy = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # or one starts for each core
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
                stack.callback(deputy.kill)
                share = deputy, backwards[first::count], delivered
                threading.Thread(target=_attend, args=share, daemon=True).start()
        return [delivered.pop(at) if at in delivered else job() for at, job in enumerate(jobs)]


def _attend(deputy: "subprocess.Popen[bytes]", jobs: object, delivered: dict[int, object]) -> None:
    """Hand over the jobs, and take in results until the deputy ends."""
    with suppress(Exception), deputy:
        assert deputy.stdin and deputy.stdout
        pickle.dump(sys.path, deputy.stdin)
        pickle.dump(jobs, deputy.stdin)
        deputy.stdin.close()
        while True:
            number, delivered[number] = pickle.load(deputy.stdout)
