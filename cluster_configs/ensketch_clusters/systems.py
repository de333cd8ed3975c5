"""Submitting, listing and cancelling jobs, in each batch system's own words.

Only the standard library is imported, since the janitor uses this too.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

from ensketch_clusters.errors import ClusterError


@dataclass(frozen=True)
class System:
    job_id_variable: str
    submit: str
    receipt: str
    """The line with which `submit` answers; its group is the job's id."""
    cancel: str
    listing: tuple[str, ...]
    user_column: int | None
    """None if the listing is sure to hold only this user's jobs."""
    state_column: int
    running: tuple[str, ...]
    ended: tuple[str, ...]


BATCH_SYSTEMS = {
    "slurm": System(
        job_id_variable="SLURM_JOB_ID",
        submit="sbatch",
        receipt=r"Submitted batch job (\d+)\b",
        cancel="scancel",
        listing=("squeue", "--me", "-ah", "-o", "%A %t %r"),
        user_column=None,
        state_column=1,
        running=("R",),
        ended=("CG",),
    ),
    "pbs": System(
        job_id_variable="PBS_JOBID",
        submit="qsub",
        receipt=r"^\s*(\d+)\.[\w.-]*[A-Za-z][\w.-]*\s*$",
        cancel="qdel",
        listing=("qstat",),
        user_column=2,
        state_column=4,
        running=("R",),
        ended=("C", "E", "F"),
    ),
    "lsf": System(
        job_id_variable="LSB_JOBID",
        submit="bsub",
        receipt=r"Job <(\d+)> is submitted",
        cancel="bkill",
        listing=("bjobs",),
        user_column=1,
        state_column=2,
        running=("RUN",),
        ended=("DONE", "EXIT"),
    ),
    "sge": System(
        job_id_variable="JOB_ID",
        submit="qsub",
        receipt=r"Your job (\d+) \(.*\) has been submitted",
        cancel="qdel",
        listing=("qstat",),
        user_column=3,
        state_column=4,
        running=("r", "t", "Rr"),
        ended=("dr", "dt", "Eqw"),
    ),
}

_BARE_ID = r"^\s*(\d+)(?:;\S+)?\s*$"  # as after --parsable or -terse
_SHORTEST_CUT = 7  # listings cut long user names, LSF's to this length


def submit(name: str, script: str, on_stdin: bool = False) -> str:
    """Queue a job and return its id, or raise ClusterError with the batch system's reason."""
    system = BATCH_SYSTEMS[name]
    with tempfile.NamedTemporaryFile(suffix=".sh") as file:
        file.write(os.fsencode(script))
        file.seek(0)
        try:
            answer = subprocess.run(
                [system.submit] if on_stdin else [system.submit, file.name],
                stdin=file if on_stdin else subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        except OSError as error:
            what = "was not found" if isinstance(error, FileNotFoundError) else "does not run"
            raise ClusterError(
                f"{system.submit} {what}: this machine cannot submit such jobs."
            ) from None
    said = f"{answer.stdout}\n{answer.stderr}"
    if not answer.returncode and (job_id := _id_in(said, name)):
        return job_id
    verdict = "refused the job" if answer.returncode else "named no job of ours; check the queue"
    reason = " ".join(said.split()).rstrip(".") or "it gave no reason"
    raise ClusterError(f"{system.submit} {verdict}: {reason}.")


def _id_in(said: str, name: str) -> str | None:
    """Sites print banners around the receipt. The queue decides wherever there is doubt."""
    receipts = set[str](re.findall(BATCH_SYSTEMS[name].receipt, said, re.MULTILINE))
    if len(receipts) == 1:
        return receipts.pop()
    candidates = receipts or set[str](re.findall(_BARE_ID, said, re.MULTILINE))
    return max(candidates.intersection(_own_jobs(name) or ()), key=int, default=None)


def live_jobs(name: str) -> dict[str, str | None] | None:
    """By job id, why it waits, or None if it runs. None if the batch system does not answer."""
    system, listed = BATCH_SYSTEMS[name], _own_jobs(name)
    if listed is None:
        return None
    jobs: dict[str, str | None] = {}
    for job_id, (state, *rest) in listed.items():
        if state not in system.ended:
            reason = " ".join(rest).replace("None", "new") if name == "slurm" else state
            jobs[job_id] = None if state in system.running else reason
    return jobs


def cancel(name: str, job_ids: Iterable[str]) -> None:
    """Cancel those of the jobs that the queue shows as this user's."""
    if ours := sorted(set(job_ids).intersection(_own_jobs(name) or ())):
        _ask([BATCH_SYSTEMS[name].cancel, *ours])


def _own_jobs(name: str) -> dict[str, list[str]] | None:
    """By id, each job's words in the listing from its state on."""
    system = BATCH_SYSTEMS[name]
    answer = _ask(system.listing)
    if answer is None or (answer.returncode and "No unfinished job found" not in answer.stderr):
        return None
    return {
        number[1]: words[system.state_column :]
        for words in map(str.split, answer.stdout.splitlines())
        if len(words) > system.state_column
        and (number := re.match(r"(\d+)(\.|$)", words[0]))
        and (system.user_column is None or _is_me(words[system.user_column]))
    }


def _is_me(shown: str) -> bool:
    import pwd  # which Windows lacks

    user, shown = pwd.getpwuid(os.getuid()).pw_name, shown.rstrip("*")
    return user == shown or (len(shown) >= _SHORTEST_CUT and user.startswith(shown))


def _ask(command: Iterable[str]) -> "subprocess.CompletedProcess[str] | None":
    # SQUEUE_STATES and its kin would hide jobs, and LSB_BJOBS_FORMAT would move the columns.
    hidden = ("SQUEUE_", "SCANCEL_", "LSB_BJOBS_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    try:
        return subprocess.run(
            list(command), capture_output=True, errors="replace", timeout=30, env=environment
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
