"""Worker jobs on a real Slurm."""

import operator
import os
import subprocess
import sys
import threading
import time

import pytest

import ensketch as es
from ensketch.engine.runtime import map_tasks
from ensketch_clusters.errors import ClusterError
from ensketch_clusters.systems import live_jobs


def test_a_job_that_slurm_refuses_is_reported_at_once(slurm):
    with pytest.raises(ClusterError, match=r"sbatch refused the job: .*invalid partition"):
        es.connect(slurm, queue="nowhere")
    assert not list((slurm.parent / "keys").iterdir())


def test_jobs_that_cannot_start_end_the_run_with_their_last_words(slurm):
    broken = {"job-script-prologue": ["echo module: not found", "exit 1"]}
    with es.connect(slurm, options=broken), pytest.raises(ClusterError, match="module: not found"):
        map_tasks("never", operator.neg, [1])


def test_waiting_in_the_queue_is_shown_and_is_no_stall(slurm, capfd):
    with es.connect(slurm, queue="closed", options={"stall-timeout": "1s"}) as client:
        (job,) = client.cluster.keeper.live
        release = ["scontrol", "update", f"job={job}", "partition=tests"]
        threading.Timer(3, subprocess.run, [release]).start()
        assert map_tasks("late", operator.neg, [1]) == [-1]
    assert "Waiting for workers: 1 job(s) in the queue" in capfd.readouterr().err
    deadline = time.monotonic() + 10
    while job in live_jobs("slurm"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_workers_that_reach_their_wall_time_are_replaced(slurm):
    """Slurm rounds the 8 s up to a minute, so it is the workers that keep to them."""

    def job_of(_):
        time.sleep(0.5)
        return os.environ["SLURM_JOB_ID"]

    with es.connect(slurm, walltime="8s"):
        assert len(set(map_tasks("long", job_of, range(16)))) > 1


def test_kill_9_of_the_driver_cancels_its_jobs_and_removes_its_keys(slurm):
    script = (
        "import os, sys, ensketch as es\n"
        "print(*es.connect(sys.argv[1], jobs=2, queue='closed').cluster.keeper.live, flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    said = subprocess.run([sys.executable, "-c", script, slurm], capture_output=True, text=True)
    jobs, deadline = set(said.stdout.split()), time.monotonic() + 10
    assert len(jobs) == 2
    while jobs & live_jobs("slurm").keys() or list((slurm.parent / "keys").iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
