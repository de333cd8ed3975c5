"""Reads that never return. To open a named pipe without a writer hangs as a frozen disk does."""

import io
import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from queue import SimpleQueue

import numpy as np
import pytest
import zarr

from ensketch.engine.runtime import map_tasks
from ensketch_storage import hanging, reading
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")


def python(*arguments):
    environment = os.environ | {"ENSKETCH_READ_TIMEOUT": "4"}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=200
    )


def test_a_script_gets_an_error_with_the_name_and_can_exit(tmp_path):
    path = tmp_path / "x.zarr"
    zarr.create_array(path, data=np.random.default_rng(0).random((40, 50)), chunks=(10, 50))
    frozen = path / "c/2/0"
    frozen.unlink()
    os.mkfifo(frozen)
    done = python("-c", f"import zarr, ensketch as es; es.project({str(path)!r}, k=8)")
    assert done.returncode == 1
    assert f"HungReadError: {frozen} has not answered for 4 s" in done.stderr


def test_so_does_one_that_hangs_while_it_opens_a_file(tmp_path):
    os.mkfifo(frozen := tmp_path / "x.nc")
    done = python("-c", f"import ensketch as es; es.open_ensemble({str(frozen)!r})")
    assert done.returncode == 1
    assert f"HungReadError: {frozen} has not answered for 4 s" in done.stderr


def test_a_call_that_was_stopped_reads_no_more(tmp_path, monkeypatch):
    stopped, outcome = threading.Event(), SimpleQueue()

    def stop(*_):
        raise KeyboardInterrupt

    def call():
        stopped.wait()
        try:
            outcome.put(Location.of(tmp_path).exists())
        except CancelledError:
            outcome.put("cancelled")

    monkeypatch.setattr(hanging, "watch", stop)
    with pytest.raises(KeyboardInterrupt):
        hanging.unless_hung(call)
    stopped.set()
    assert outcome.get() == "cancelled"


def test_a_command_ends_even_if_its_main_thread_hangs(tmp_path):
    os.mkfifo(frozen := tmp_path / "x.nc")
    done = python("-m", "ensketch.cli", "project", frozen, "--k=8", f"--out={tmp_path}/o.zarr")
    assert done.returncode == 1
    assert f"ensketch: {frozen} has not answered for 4 s" in done.stderr


def test_a_command_may_hold_its_store_without_reading_as_while_jobs_queue(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((30, 200)))
    script = (
        "import time; from ensketch.cli.app import main\n"
        "from ensketch.engine.projection import Projection as P\n"
        "P._project = lambda *given, real=P._project: time.sleep(5) or real(*given)\n"
        "raise SystemExit(main())"
    )
    done = python("-c", script, "project", tmp_path / "x.npy", "--k=8", f"--out={tmp_path}/o.zarr")
    assert done.returncode == 0, done.stderr


def test_a_slow_read_and_long_work_may_outlast_the_limit(tmp_path, monkeypatch):
    ticks, waiting, real = SimpleQueue(), threading.Semaphore(0), hanging.watch

    class Clock:
        """For `watch`, which looks just when the task lets time pass."""

        def wait(self, seconds):
            waiting.release()
            return ticks.get()

    def spend(looks):
        for _ in range(looks):
            waiting.acquire()
            ticks.put(False)

    class Slow(io.FileIO):
        def readinto(self, target):
            spend(len(target))
            return super().readinto(target)

    def task(file):
        try:
            data = reading.Reading().fetch(file)
            spend(3 * hanging._LOOKS)
            return bytes(data)
        finally:
            ticks.put(True)

    (tmp_path / "x").write_bytes(bytes(range(130)))
    monkeypatch.setattr(hanging, "watch", lambda _, *rest: real(Clock(), *rest))
    monkeypatch.setattr(reading, "open", lambda path, *_, **__: Slow(path), raising=False)
    monkeypatch.setattr(reading, "_STEP_BYTES", 3)
    assert map_tasks("slow", task, [Location.of(tmp_path / "x")]) == [bytes(range(130))]


@pytest.mark.parametrize("given", ["0", "-1", "soon", "nan"])
def test_the_limit_must_be_seconds(given, monkeypatch):
    monkeypatch.setenv("ENSKETCH_READ_TIMEOUT", given)
    with pytest.raises(InputError, match="ENSKETCH_READ_TIMEOUT"):
        hanging.seconds_allowed()
