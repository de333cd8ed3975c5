"""`ensketch submit -- run` through a real sbatch must give the store that a local run gives."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from batch_runs import FLAGS, contents, has_ended, until
from ensketch.cli.app import main
from ensketch_clusters.systems import live_jobs

# Each worker finishes one tile, then stops in the middle of its next until the test lets it go.
HOLD = """
import os, pathlib, time
from ensketch.engine.projection import Projection

def held(self, scan, *rest, real=Projection._project, done=[]):
    while done and not os.path.exists("go"):
        pathlib.Path("held-" + os.environ["SLURM_JOB_ID"]).touch()
        time.sleep(0.05)
    done.append(1)
    with open("tiles", "a") as tiles:
        print(scan.tile.number, file=tiles)
    return real(self, scan, *rest)

if Projection._project.__name__ != "held":
    Projection._project = held
"""


def submit(capsys, *arguments):
    capsys.readouterr()
    assert main(["submit", "--json", *map(str, arguments)]) == 0
    said = json.loads(capsys.readouterr().out)
    return said["job_id"], Path(said["log"])


def wait_for_success(job, log):
    def ended():  # not `live_jobs`, for which a job that is being requeued has ended too
        said = subprocess.check_output(["scontrol", "show", "job", job], text=True)
        state = said.partition("JobState=")[2].split()[0]
        return state in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT") and state

    assert until(ended) == "COMPLETED", log.read_text()


@pytest.mark.parametrize("mishap", ["none", "worker cancelled", "driver requeued"])
def test_two_worker_jobs_give_the_local_store(slurm, local, capsys, mishap):
    source, expected = local()
    Path("hold.py").write_text(HOLD)
    options = [
        "--cluster",
        slurm,
        "--jobs=2",
        "--cluster-option=worker-extra-args=--preload hold.py",
    ]
    job, log = submit(capsys, *options, "--", "run", source, "--out", "my out.zarr", *FLAGS)

    def held():
        return {path.name.removeprefix("held-") for path in Path().glob("held-*")}

    until(lambda: len(held()) >= 2)
    first = held()
    if mishap == "worker cancelled":
        subprocess.run(["scancel", min(first)], check=True)
        until(lambda: held() - first)  # its replacement is at work
    if mishap == "driver requeued":
        subprocess.run(["scontrol", "requeue", job], check=True)
        until(lambda: has_ended(first) and (live_jobs("slurm") or {}).get(job))
        assert not list(Path("keys").iterdir())
        assert "Stopped by SIGTERM. Finished work is kept" in log.read_text()
        time.sleep(2)  # Slurm may refuse a launch in the second in which it stopped the last
        subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], check=True)
    Path("go").touch()
    wait_for_success(job, log)

    assert contents(Path("my out.zarr")) == expected
    tiles = Path("tiles").read_text().split()
    assert len(tiles) == len(set(tiles))  # none was read twice
    assert not list(Path("keys").iterdir())
    workers = {path.stem.removeprefix("worker-") for path in log.parent.glob("worker-*")}
    until(lambda: has_ended(workers))


def test_the_driver_can_work_alone(slurm, local, capsys):
    source, expected = local()
    job, log = submit(capsys, "--cluster", slurm, "--", "run", source, "--out=out.zarr", *FLAGS)
    wait_for_success(job, log)
    assert contents(Path("out.zarr")) == expected
    assert list(log.parent.iterdir()) == [log]
