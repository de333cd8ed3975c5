"""Worker jobs on a real Slurm."""

import operator
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ensketch as es
from batch_runs import has_ended, until
from ensketch.engine.runtime import map_tasks
from ensketch_clusters import watchdog
from ensketch_clusters.errors import ClusterError


def test_a_job_that_slurm_refuses_is_reported_at_once(slurm):
    with pytest.raises(ClusterError, match=r"sbatch refused the job: .*invalid partition"):
        es.connect(slurm, queue="nowhere")
    assert not list((slurm.parent / "keys").iterdir())


def test_jobs_that_cannot_start_end_the_run_with_their_last_words(slurm):
    broken = {"job-script-prologue": ["echo module: not found", "exit 1"]}
    with es.connect(slurm, options=broken), pytest.raises(ClusterError, match="module: not found"):
        map_tasks("never", operator.neg, [1])


def test_waiting_in_the_queue_is_shown_and_is_no_stall(slurm, capfd):
    with es.connect(slurm, queue="closed") as client:
        (job,) = client.cluster.keeper.live
        until(lambda: client.cluster.keeper.waiting)
        watch = watchdog._Watch(client)
        watch.healthy -= 86400
        assert watch.stalled() is None
        assert "Waiting for workers: 1 job(s) in the queue" in capfd.readouterr().err
        subprocess.run(["scontrol", "update", f"job={job}", "partition=tests"], check=True)
        assert map_tasks("late", operator.neg, [1]) == [-1]
    until(lambda: has_ended({job}))


def test_workers_that_reach_their_wall_time_are_replaced(slurm):
    """Slurm rounds the 12 s up to a minute, so it is the workers that keep to them."""

    def slow_in_the_first_job(number):
        Path(f"ran-{os.environ['SLURM_JOB_ID']}").touch()
        time.sleep(0.5 * (len(list(Path().glob("ran-*"))) == 1))
        return -number

    with es.connect(slurm, walltime="12s"):
        assert map_tasks("long", slow_in_the_first_job, range(30)) == [-n for n in range(30)]
    assert len(list(Path().glob("ran-*"))) > 1


def test_kill_9_of_the_driver_cancels_its_jobs_and_removes_its_keys(slurm):
    script = (
        "import os, sys, ensketch as es\n"
        "print(*es.connect(sys.argv[1], jobs=2, queue='closed').cluster.keeper.live, flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    said = subprocess.run([sys.executable, "-c", script, slurm], capture_output=True, text=True)
    jobs = set(said.stdout.split())
    assert len(jobs) == 2
    until(lambda: has_ended(jobs) and not list((slurm.parent / "keys").iterdir()))
