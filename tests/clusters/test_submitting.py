"""What is said to a batch system and read from it, with shell scripts in place of its commands."""

import getpass
import os
from pathlib import Path

import pytest

import ensketch as es
from ensketch_clusters import systems
from ensketch_clusters.batch import DriverJob
from ensketch_clusters.errors import ClusterError
from ensketch_clusters.settings import load

# The receipt for a job, and its line in the queue.
WORDS = {
    "slurm": ("Submitted batch job {id}", "{id} PD Priority"),
    "pbs": ("{id}.head2.example", "{id}.head2 name {user} 0 Q work"),
    "lsf": ("Job <{id}> is submitted to default queue <q1>.", "{id} {user} PEND q1"),
    "sge": ('Your job {id} ("run 7") has been submitted', " {id} 0.0 name {user} qw 01/02"),
}
BANNER = "Welcome to Cluster3\n3\n2027.01.02\n3 jobs of yours run; quota 12.5GB \udce9"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Sets up a system's three commands. Cancelled ids are appended to the file `cancelled`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def program(name, text):
        Path(name).write_bytes(os.fsencode(f"#!/bin/sh\n{text}\n"))
        Path(name).chmod(0o700)

    def set_up(name, says, mine=(), others=(), ending=""):
        system, line = systems.BATCH_SYSTEMS[name], WORDS[name][1]
        lines = [line.format(id=each, user=getpass.getuser()) for each in mine]
        lines += [line.format(id=each, user="somebody") for each in others if "{user}" in line]
        program(system.submit, f"echo '{says}' {ending}")
        program(system.listing[0], "echo '{}'".format("\n".join(lines)))
        program(system.cancel, f'echo "$@" >>{tmp_path}/cancelled')
        Path("cancelled").touch()

    return set_up


def receipt(system, job_id):
    return WORDS[system][0].format(id=job_id)


def submit_driver(system):
    return DriverJob(system, load(system).job, "module", []).submit()[0]


@pytest.mark.parametrize("system", WORDS)
def test_banners_are_not_taken_for_the_id_of_a_driver_or_a_worker(site, system):
    site(system, f"{BANNER}\n{receipt(system, 9876)}\n{BANNER}", mine=[3, 9876])
    assert submit_driver(system) == "9876"
    options = {"shared-temp-directory": "keys", "scheduler-options": {"host": "127.0.0.1"}}
    with es.connect(system, options=options) as client:
        assert client.cluster.keeper.live == {"9876"}
    assert set(Path("cancelled").read_text().split()) == {"9876"}


@pytest.mark.parametrize("system", WORDS)
def test_the_queue_decides_between_two_receipts_and_among_bare_numbers(site, system):
    site(system, f"{receipt(system, 99)}\n{receipt(system, 50)}", mine=[50], others=[99])
    assert submit_driver(system) == "50"
    site(system, f"{BANNER}\n50\n2027", mine=[50], others=[3])
    assert submit_driver(system) == "50"
    site(system, BANNER, others=[3])
    with pytest.raises(ClusterError, match=r"named no job of ours.*Cluster3"):
        submit_driver(system)


@pytest.mark.parametrize("system", WORDS)
def test_only_our_own_jobs_are_cancelled(site, system):
    site(system, "", mine=[5, 6], others=[3])
    systems.cancel(system, ["3", "4"])
    systems.cancel(system, ["3", "4", "5"])
    assert Path("cancelled").read_text() == "5\n"


@pytest.mark.parametrize("system", WORDS)
def test_the_reason_for_a_refusal_reaches_the_user(site, system):
    site(system, "Project 12 has no hours left", ending=">&2; exit 255")
    with pytest.raises(ClusterError, match="refused the job: Project 12 has no hours left"):
        submit_driver(system)


@pytest.mark.parametrize("system", ["pbs", "sge"])
def test_variables_are_passed_by_name_and_secrets_not_at_all(system, monkeypatch):
    passed = {"AWS_PROFILE": "climate", "FSSPEC_S3_ANON": "true", "WORK": "/work7"}
    passed["AWS_WEB_IDENTITY_TOKEN_FILE"] = __file__
    secret = {"AWS_SECRET_ACCESS_KEY": "/hush", "https_proxy": "http://me:hush@127.0.0.1"}
    secret["FSSPEC_S3"] = '{"secret": "hush"}'
    for name, value in (passed | secret).items():
        monkeypatch.setenv(name, value)
    job = load(system, {"shared-temp-directory": "$WORK/keys"}).job
    script = DriverJob(system, job, "module", []).script()
    names = set(script.partition(" -v ")[2].split()[0].split(","))
    assert names >= passed.keys() and not names & secret.keys()
    assert "hush" not in script and "climate" not in script
