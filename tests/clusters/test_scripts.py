"""Job scripts for every batch system, run by a real shell around a Python that echoes its call."""

import getpass
import json
import os
import subprocess
import sys

import pytest

from ensketch_clusters import scripts, systems
from ensketch_clusters.batch import DriverJob
from ensketch_clusters.settings import load

AWKWARD = "a b'c\"d $(touch hacked) `touch hacked`; #*%j\\"
HEADERS = {
    "slurm": ["#SBATCH -p big", "#SBATCH --cpus-per-task=8", "#SBATCH -t 25:30:00"],
    "pbs": ["#PBS -q big", "#PBS -l select=1:ncpus=8:mem=16GB", "#PBS -l walltime=25:30:00"],
    "lsf": ["#BSUB -q big", "#BSUB -n 8", "#BSUB -W 25:30"],
    "sge": ["#$ -q big", "#$ -l h_rt=25:30:00"],
}


@pytest.fixture
def echo(tmp_path, monkeypatch):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    monkeypatch.chdir(folder)
    (tmp_path / "echo.py").write_text(
        "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]]))"
    )
    program = folder / "python"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{tmp_path}/echo.py" "$@"')
    program.chmod(0o700)
    (folder / "ensketch-logs").mkdir()
    yield program
    assert not list(tmp_path.rglob("hacked"))


@pytest.mark.parametrize("system", HEADERS)
def test_the_driver_gets_its_arguments_as_text(system, echo, tmp_path):
    job = load(system, {"python": echo, "queue": "big", "walltime": "1-01:30:00"}).job
    words = [AWKWARD, "two\n#$ lines", "tas_*.nc", ""]
    script = DriverJob(system, job, "module", words).script()
    assert set(HEADERS[system]) <= set(script.splitlines())
    assert "\n#$ lines" not in script
    variable = systems.BATCH_SYSTEMS[system].job_id_variable
    subprocess.run(["bash", "-c", script], env={variable: "42.head"}, cwd=tmp_path, check=True)
    said = json.loads(scripts.log_path(job, "driver", "42").read_text())
    assert said == [str(echo.parent), "-P", "-m", "module", *words]


def test_a_worker_gets_keys_a_loopback_dashboard_and_time_to_retire(echo):
    job = load("slurm", {"python": echo, "local-directory": "$SCRATCH/a b;$(touch hacked)"}).job
    keys = dict.fromkeys(["ca_file", "cert", "key"], AWKWARD)
    command = scripts.worker_command(job, {}, "tls://127.0.0.1:1", "job0", keys)
    said = subprocess.check_output(["bash", "-c", command], env=os.environ | {"SCRATCH": "/x y"})
    flags = dict(word.split("=", 1) for word in json.loads(said) if "=" in word)
    assert flags["--tls-key"] == AWKWARD
    assert (flags["--host"], flags["--dashboard-address"]) == ("127.0.0.1", "127.0.0.1:0")
    assert flags["--local-directory"] == "/x y/a b;$(touch hacked)"
    assert 3000 < sum(int(flags[name][:-1]) for name in ("--lifetime", "--lifetime-stagger")) < 3600


@pytest.mark.parametrize(
    ("system", "listing", "why"),
    [
        (
            "pbs",
            "Job id Name User Time Use S Queue\n1.h n u 0:01 R q\n2.h n u 0 Q q\n3.h n u 0 C q",
            "Q",
        ),
        ("lsf", "JOBID USER STAT QUEUE\n1 u RUN q\n2 u PEND q\n3 u EXIT q", "PEND"),
        ("sge", "job-ID prior name user state\n---\n 1 0.5 n u r x\n 2 0.0 n u qw x", "qw"),
    ],
)
def test_queue_listings_are_read_and_a_failed_one_is_not_taken_for_empty(
    system, listing, why, tmp_path, monkeypatch
):
    program = tmp_path / systems.BATCH_SYSTEMS[system].listing[0]
    listing = listing.replace(" u ", f" {getpass.getuser()} ")
    program.write_text(f"#!/bin/sh\necho '{listing}'")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert systems.live_jobs(system) == {"1": None, "2": why}
    program.write_text("#!/bin/sh\nexit 1")
    assert systems.live_jobs(system) is None
