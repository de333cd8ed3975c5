import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from ensketch_storage import claim as claims
from ensketch_storage.claim import claim
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location

HOLDER = """
import socket, sys
from ensketch_storage.location import Location
from ensketch_storage import claim
claim._BEAT_SECONDS = 0.05
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
with claim.claim(Location.of(sys.argv[1])) as permit:
    print("held", flush=True)
    input()
    permit.require()
"""


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(claims, "_BEAT_SECONDS", 0.2)
    monkeypatch.setattr(claims, "_LEASE_SECONDS", 1.0)


@contextmanager
def holder(root, host=""):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, root, host], text=True, **pipes) as other:
        try:
            assert other.stdout.readline() == "held\n"
            yield other
        finally:
            other.kill()


@pytest.mark.parametrize("host", ["", "node17"])
def test_a_live_run_blocks_and_a_killed_one_does_not(tmp_path, host):
    with holder(tmp_path, host) as other:
        with (
            pytest.raises(InputError, match=f"process {other.pid} on {host}"),
            claim(Location.of(tmp_path)),
        ):
            pass
        assert len(list(tmp_path.iterdir())) == 1
        other.kill()
        os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)  # dead, but not yet reaped
        with claim(Location.of(tmp_path)) as permit:
            permit.require()
    assert not list(tmp_path.iterdir())


def test_a_suspended_run_on_this_machine_keeps_its_claim(tmp_path):
    with holder(tmp_path) as other:
        other.send_signal(signal.SIGSTOP)
        os.utime(next(tmp_path.iterdir()), (0, 0))
        with pytest.raises(InputError, match="Another run"), claim(Location.of(tmp_path)):
            pass


def test_a_frozen_run_elsewhere_learns_that_it_lost_its_claim(tmp_path):
    with holder(tmp_path, "node17") as other:
        other.send_signal(signal.SIGSTOP)
        with claim(Location.of(tmp_path)):
            other.send_signal(signal.SIGCONT)
            assert "took over" in other.communicate("\n")[1]


def test_runs_that_start_together_never_overlap(tmp_path):
    together, inside, crowds = threading.Barrier(4), [], []

    def run():
        together.wait()
        try:
            with claim(Location.of(tmp_path)):
                inside.append(1)
                time.sleep(0.1)
                crowds.append(len(inside))
                inside.pop()
        except InputError:
            pass

    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(crowds) == {1}
    assert not list(tmp_path.iterdir())


def test_on_s3_a_beating_claim_blocks_and_a_silent_one_does_not(s3, monkeypatch):
    root = f"{s3.name}/store"
    monkeypatch.setattr(claims, "_LEASE_SECONDS", 2.0)  # S3 keeps whole seconds
    s3.fs.pipe_file(f"{root}/.claim-1-0abc-7", b"process 7 on node17")
    with claim(Location(s3.fs, root)) as permit:
        monkeypatch.setattr(claims, "_machine", lambda: "0def")
        with pytest.raises(InputError, match="Another run"), claim(Location(s3.fs, root)):
            pass
        permit.require()
    assert not s3.fs.find(root)
