"""One writer to a store at a time, on any file system, with no lock that outlives its holder.

A run writes a claim file of its own and then looks for others, so of two runs at least one sees
its rival. The file's name says which process made it: on the same machine that settles whether
it lives. From elsewhere, a claim lives as long as its holder keeps rewriting it.
"""

import hashlib
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from fsspec import AbstractFileSystem

from ensketch_storage.errors import InputError
from ensketch_storage.hanging import awaiting
from ensketch_storage.location import Location

_BEAT_SECONDS = 2.0
_LEASE_SECONDS = 20.0
_NAME = re.compile(r"\.claim-(?P<made>\d+)-(?P<machine>[0-9a-f]+)-(?P<pid>\d+)$")

_own_claims: set[str] = set()


class ClaimedError(InputError):
    """A live run holds the claim."""


@dataclass(frozen=True)
class Permit:
    """Leave to write, which lasts as long as `token` exists. Any thread or worker can check it.

    A task may outlive its run, and a frozen run can lose its claim to another machine.
    """

    token: Location

    def require(self) -> None:
        if not self.token.exists():
            folder = str(self.token).rpartition("/")[0]
            raise ClaimedError(f"This run was stopped, or another run took over {folder}.")


@contextmanager
def claim(folder: Location) -> Iterator[Permit]:
    """Be the only writer under `folder`, or raise ClaimedError."""
    fs, root = folder.fs, folder.path
    name = f".claim-{time.time_ns()}-{_machine()}-{os.getpid()}"
    path = f"{root.rstrip('/')}/{name}"
    released = threading.Event()

    def write() -> None:
        fs.pipe_file(
            path, f"process {os.getpid()} on {socket.gethostname()}\n{time.time()}".encode()
        )

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(Exception):  # storage trouble is for the run's own writes to report
                if _read(fs, path) is None:
                    return
                write()

    heart = threading.Thread(target=beat, name="ensketch-claim", daemon=True)
    _own_claims.add(name)
    try:
        write()
        heart.start()
        fs.invalidate_cache(root)
        for rival in sorted(fs.ls(root, detail=False)):
            if _NAME.search(rival) and not rival.endswith(name):
                _outlast(fs, rival, path, root)
        with awaiting(None):  # to hold a claim is not to wait for its folder
            yield Permit(folder / name)
    finally:
        released.set()
        with awaiting(path if folder.local else None):
            if heart.is_alive():
                heart.join()
            _own_claims.discard(name)
            with suppress(Exception):  # a claim that stays behind is seen to be dead
                fs.rm_file(path)


def _outlast(fs: AbstractFileSystem, rival: str, own: str, root: str) -> None:
    """Return once `rival` is withdrawn or known to be dead."""
    first = _read(fs, rival)
    alive = _alive_here(rival)
    # Of two runs that start together the later gives way, so the earlier allows it a moment.
    patience = 2 * _BEAT_SECONDS if rival.rpartition("/")[2] > own.rpartition("/")[2] else 0
    start = time.monotonic()
    with suppress(FileNotFoundError):
        # Both times come from the storage's clock, so the machines' clocks need not agree.
        silent = (fs.modified(own) - fs.modified(rival)).total_seconds()
        if alive is None and silent < _LEASE_SECONDS:
            print(f"Checking whether another machine still writes to {root}.", file=sys.stderr)
        while alive is not False and (latest := _read(fs, rival)) is not None:
            waited = time.monotonic() - start
            if alive or latest != first:
                if waited >= patience:
                    who = (latest or first or b"starting").decode(errors="replace").splitlines()[0]
                    raise ClaimedError(f"Another run ({who}) is writing to {root}.")
            elif max(silent, 0) + waited > _LEASE_SECONDS:
                break
            time.sleep(_BEAT_SECONDS / 8)
        fs.rm_file(rival)


def _alive_here(path: str) -> bool | None:
    """Whether the claim's process runs, or None if this machine cannot tell."""
    maker = _NAME.search(path)
    if not maker or maker["machine"] != _machine():
        return None
    if int(maker["pid"]) == os.getpid():
        return maker[0] in _own_claims
    try:
        process = psutil.Process(int(maker["pid"]))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # A process younger than the claim has a recycled number, unless the clock was set.
        return process.create_time() < int(maker["made"]) / 1e9 or None
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    """The same for processes that can see each other. Containers may share a host name."""
    marks = [socket.gethostname(), psutil.Process().username()]
    if sys.platform == "linux":
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256("\n".join(marks).encode()).hexdigest()[:12]


def _read(fs: AbstractFileSystem, path: str) -> bytes | None:
    try:
        return bytes(fs.cat_file(path))
    except FileNotFoundError:
        return None
