"""The shell text of jobs. Only the settings that are shell by definition go in unquoted."""

import math
import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import dask.config

from ensketch_clusters.environment import passed_on
from ensketch_clusters.settings import Flat
from ensketch_clusters.systems import BATCH_SYSTEMS

_PLAIN = re.compile(r"[\w@+=./-]+")
_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})")


def folder(setting: str) -> Path:
    """A folder on the shared file system, named as the submitting machine sees it."""
    return Path(os.path.expanduser(os.path.expandvars(setting))).absolute()  # noqa: PTH111


def log_path(job: Flat, role: str, job_id: str) -> Path:
    return folder(job["log-directory"]) / f"{role}-{job_id}.log"


def python(job: Flat, module: str) -> list[str]:
    """-P keeps a numpy.py or random.py in the user's folder from being imported."""
    return [job["python"] or sys.executable, "-P", "-m", module]


def header_options(system: str, job: Flat, role: str) -> Flat:
    """The keywords from which dask-jobqueue writes a header."""
    ours = ("name", "python", "interface", "scheduler-options", "worker-command")
    options = {
        key.replace("-", "_"): value
        for key, value in job.items()
        if key not in ours and not key.endswith("-directory")
    }
    options["job_name"] = f"{job['name'] or 'ensketch'}-{role}"
    for key in ("job_name", "queue", "account", "project"):
        quoted_already = (system, key) == ("lsf", "project")
        if options.get(key) and not quoted_already and re.search(r"[\s'#]", options[key]):
            options[key] = f'"{options[key]}"'
    minutes, seconds = divmod(job["walltime"], 60)
    if system == "lsf":
        options["walltime"] = "{:02}:{:02}".format(*divmod(minutes + bool(seconds), 60))
    else:
        options["walltime"] = "{:02}:{:02}:{:02}".format(*divmod(minutes, 60), seconds)
    if system == "slurm":  # dask-jobqueue would round 1.1 GiB up to 2
        options["job_mem"] = job["job-mem"] or f"{math.ceil(job['memory'] / 2**20)}M"
    directives = _log_directives(system, folder(job["log-directory"]), role)
    if system in ("pbs", "sge"):
        # A driver job must find the same folders as the command that submitted it.
        used = _VARIABLE.findall(f"{job['log-directory']} {job['shared-temp-directory']}")
        if names := passed_on({name.strip("${}") for name in used} - {"HOME", "USER", "TMPDIR"}):
            directives.append(f"-v {','.join(names)}")
    options["job_extra_directives"] = [*directives, *(job["job-extra-directives"] or ())]
    return options | {"log_directory": None, "processes": processes(job)}


def _log_directives(system: str, logs: Path, role: str) -> list[str]:
    """Where the batch system's own remarks go. The script redirects the program's output."""
    if system == "slurm" and not re.search(r'["\\\n]', str(logs)):
        pattern = f"{str(logs).replace('%', '%%')}/{role}-%j.log"
        return [f'--output="{pattern}"', "--open-mode=append"]
    # The others have no dependable quoting in directives.
    plain = _PLAIN.fullmatch(str(logs))
    return {
        "slurm": ["--output=/dev/null"],
        "pbs": ["-j oe", f"-o {logs}/" if plain else "-o /dev/null"],
        "lsf": [f"-o {logs}/{role}-%J.log" if plain else "-o /dev/null"],
        "sge": ["-S /bin/bash", f"-o {logs}/" if plain else "-o /dev/null"],
    }[system]


def body(system: str, job: Flat, role: str, command: str) -> str:
    """What follows the header. `exec` lets the batch system's signals reach Python."""
    stem = shlex.quote(f"{folder(job['log-directory'])}/{role}-")
    job_id = f'"${{{BATCH_SYSTEMS[system].job_id_variable}%%.*}}"'
    return "\n".join(
        [
            _on_one_line(f"exec >>{stem}{job_id}.log 2>&1"),
            *(job["job-script-prologue"] or ()),
            _on_one_line(f"cd {shlex.quote(str(Path.cwd()))} || exit 1"),
            _on_one_line(f"exec {command}"),
        ]
    )


def _on_one_line(quoted: str) -> str:
    """Some batch systems find directives on any line, even one inside quotes."""
    return quoted.replace("\n", "'$'\\n''")


def processes(job: Flat) -> int:
    """How many workers share the job's cores and memory."""
    return int(min(job["processes"] or job["cores"], job["cores"]))


def retirement_margin(walltime: int) -> float:
    """A worker retires one to three margins before its wall time, to hand its results on."""
    return min(walltime / 10, 120)


def worker_command(
    job: Flat, config: Flat, address: str, name: str, keys: Mapping[str, str]
) -> str:
    """The shell line that starts a job's workers, for the scheduler at `address`."""
    count = processes(job)
    margin = retirement_margin(job["walltime"])
    flags = {
        "name": name,
        "nworkers": count,
        "nthreads": job["cores"] // count,
        "memory-limit": job["memory"] // count,
        "death-timeout": job["death-timeout"],
        "interface": job["interface"],
        "host": "127.0.0.1" if "://127." in address and not job["interface"] else None,
        "lifetime": f"{job['walltime'] - 2 * margin:g}s",
        "lifetime-stagger": f"{margin:g}s",
        "protocol": "tls",
        "tls-ca-file": keys["ca_file"],
        "tls-cert": keys["cert"],
        "tls-key": keys["key"],
        "dashboard-address": "127.0.0.1:0",
    }
    tree: Flat = {}
    dask.config.set(config, config=tree)
    words = [
        *("env", f"DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(tree)}"),
        *python(job, job["worker-command"]),
        address,
        "--no-dashboard",
        *(f"--{flag}={value}" for flag, value in flags.items() if value is not None),
    ]
    parts = [shlex.join(words), *(job["worker-extra-args"] or ())]
    if spill := job["local-directory"]:
        parts.append(f"--local-directory={_on_the_node(spill)}")
    return " ".join(parts)


def _on_the_node(path: str) -> str:
    """Quoted, except that $TMPDIR and its like are left for the node to fill in."""
    pieces = _VARIABLE.split(re.sub(r"^~(?=/|$)", "$HOME", path))
    return "".join(f'"{p}"' if _VARIABLE.fullmatch(p) else shlex.quote(p) for p in pieces if p)
