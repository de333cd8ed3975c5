"""What differs between batch systems, beyond the job headers that dask-jobqueue writes."""

import os
import re
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    job_id_variable: str
    listing: tuple[str, ...]
    state_column: int
    running: tuple[str, ...]
    ended: tuple[str, ...]


BATCH_SYSTEMS = {
    "slurm": System(
        "SLURM_JOB_ID", ("squeue", "--me", "-ah", "-o", "%A %t %r"), 1, ("R",), ("CG",)
    ),
    "pbs": System("PBS_JOBID", ("qstat",), 4, ("R",), ("C", "E", "F")),
    "lsf": System("LSB_JOBID", ("bjobs",), 2, ("RUN",), ("DONE", "EXIT")),
    "sge": System("JOB_ID", ("qstat",), 4, ("r", "t", "Rr"), ("dr", "dt", "Eqw")),
}


def live_jobs(name: str) -> dict[str, str | None] | None:
    """By job id, why it waits, or None if it runs. None if the batch system does not answer."""
    system = BATCH_SYSTEMS[name]
    # SQUEUE_STATES and its kin would hide jobs, which would then be taken for ended.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        answer = subprocess.run(
            system.listing, capture_output=True, text=True, timeout=30, env=environment
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if answer.returncode and "No unfinished job found" not in answer.stderr:
        return None
    jobs: dict[str, str | None] = {}
    for words in map(str.split, answer.stdout.splitlines()):
        if len(words) > system.state_column and (number := re.match(r"\d+", words[0])):
            state = words[system.state_column]
            if state not in system.ended:
                reason = " ".join(words[2:]).replace("None", "new") if name == "slurm" else state
                jobs[number[0]] = None if state in system.running else reason
    return jobs
