"""`ensketch submit`: run another command as a batch job."""

from pathlib import Path

from ensketch.cli.computing import Computing
from ensketch.cli.flags import Assignments, Switch
from ensketch.cli.run_steps import steps_of
from ensketch_storage.errors import InputError


def submit(
    *command: str,
    cluster: str,
    jobs: int | None = None,
    workers: int | None = None,
    cores: int | None = None,
    memory: str | None = None,
    walltime: str | None = None,
    queue: str | None = None,
    account: str | None = None,
    cluster_option: Assignments = (),
    dry_run: Switch = False,
    json: Switch = False,
) -> None:
    """Run another command as a batch job, and print the job's id and log.

    Example: `ensketch submit --cluster slurm --jobs 8 -- run 'tas_*.nc' --eps 0.1 --out tas.zarr`

    Parameters
    ----------
    command
        After `--`: the ensketch command that the job runs.
    cluster
        slurm, pbs, lsf, sge, or your YAML file.
    jobs
        Worker jobs, which the first job starts. Without any it does the work alone, on one node.
    workers
        In place of --jobs: tasks that run at once, in as many worker jobs as that takes.
    cores
        Cores of each job that does the work.
    memory
        Memory of each such job, such as 64GiB.
    walltime
        Time limit of each such job, such as 02:00:00.
    queue
        The queue or partition.
    account
        The account to charge.
    cluster_option
        KEY=VALUE, over the preset or file, such as driver.walltime=24h. May be repeated.
    dry_run
        Print the job script and submit nothing.
    json
        Print one JSON object on stdout.
    """
    from ensketch_clusters.batch import DriverJob
    from ensketch_clusters.settings import SYSTEMS
    from ensketch_clusters.systems import BATCH_SYSTEMS

    command = command[1:] if command[:1] == ("ensketch",) else command
    inner = _computing_of(command)
    if cluster not in SYSTEMS and Path(cluster).expanduser().exists():
        cluster = str(Path(cluster).expanduser().absolute())
    flags = {"cores": cores, "memory": memory, "walltime": walltime, "queue": queue}
    flags["account"] = account
    options = (*cluster_option, *(f"{k}={v}" for k, v in flags.items() if v is not None))
    outer = Computing(
        cluster=cluster, jobs=jobs, workers=workers, cluster_option=options, json=json
    )
    settings = outer.cluster_settings()
    if settings.system == "local":
        raise InputError(
            f"submit needs a batch system ({', '.join(BATCH_SYSTEMS)}), not {cluster}."
        )

    if inner is None and (jobs or workers):
        raise InputError(f"{command[0]} runs in one process, so leave out --jobs and --workers.")
    if jobs and workers:
        raise InputError("--jobs settles the number of workers, so leave out --workers.")
    own_cluster = inner and inner.cluster and inner.cluster_settings().system != "local"
    if inner and (jobs or workers) and (inner.cluster or inner.scheduler):
        raise InputError("Ask for workers either before -- or after it, not in both places.")
    job, extra = settings.job, []
    if inner is None:
        pass
    elif own_cluster or inner.scheduler:
        job = settings.driver_job
    elif settings.jobs and not inner.cluster:
        job = settings.driver_job
        extra = [f"--cluster={cluster}", f"--jobs={settings.jobs}"]
        if workers:
            options += tuple(f"{key}={settings.job[key]}" for key in ("cores", "memory"))
        extra += [f"--cluster-option={option}" for option in options]
    elif inner.jobs is not None or (inner.cluster_option and not inner.cluster):
        raise InputError("--jobs and --cluster-option belong before the --.")
    else:
        # The node's size is not the job's: Python would see all of its cores and memory.
        extra += [f"--workers={job['cores']}"] * (inner.workers is None)
        extra += [f"--memory={job['memory'] * 9 // 10**7}MB"] * (inner.memory is None)

    end = command.index("--") if "--" in command else len(command)
    driver = DriverJob(
        settings.system, job, "ensketch.cli", [*command[:end], *extra, *command[end:]]
    )
    if dry_run:
        script = driver.script()
        return outer.show({"script": script}, script.rstrip("\n"))
    job_id, log = driver.submit()
    outer.show({"job_id": job_id, "log": str(log)}, f"Submitted job {job_id}. Its log: {log}")


def _computing_of(command: tuple[str, ...]) -> Computing | None:
    """Parse the command now, so that a mistake in it does not first wait in the queue."""
    from ensketch.cli.commands import app
    from ensketch_storage.location import redact

    if not command:
        raise InputError(
            "Give the command to run after --, such as: -- run 'tas_*.nc' --out tas.zarr"
        )
    if any(redact(word) != word for word in command):
        raise InputError(
            "Others can read job scripts, so a URL with a password or a query belongs in a "
            "--config file, and S3 keys in ~/.aws/credentials."
        )
    _, bound, _ = app.parse_args(command, exit_on_error=False, print_error=False)
    bound.apply_defaults()
    if command[0] == "run":
        steps_of(bound.arguments["analyses"], bound.arguments["option"])
    computing: Computing | None = bound.arguments.get("computing")
    if computing is None and command[0] != "report":
        raise InputError(f"{command[0]} is not a command that can run as a job.")
    return computing
