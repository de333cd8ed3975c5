"""Jobs and clusters on dask-jobqueue. Only this file loads that library."""

import asyncio
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask_jobqueue.core import Job as BatchJob
from dask_jobqueue.core import JobQueueCluster
from dask_jobqueue.lsf import LSFCluster
from dask_jobqueue.pbs import PBSCluster
from dask_jobqueue.sge import SGECluster
from dask_jobqueue.slurm import SLURMCluster
from distributed import Security
from distributed.deploy.spec import ProcessInterface

from ensketch_clusters import scripts, systems
from ensketch_clusters.address import own_address
from ensketch_clusters.errors import ClusterError
from ensketch_clusters.janitor import Janitor
from ensketch_clusters.keeper import Keeper
from ensketch_clusters.settings import Flat, Settings

_CLUSTERS: dict[str, Any] = {
    "slurm": SLURMCluster,
    "pbs": PBSCluster,
    "lsf": LSFCluster,
    "sge": SGECluster,
}


@dataclass(frozen=True)
class DriverJob:
    """`python -m module arguments…` as one batch job of the size that `job` gives."""

    system: str
    job: Flat
    module: str
    arguments: Sequence[str]

    def script(self) -> str:
        return str(self._job().job_script())

    def submit(self) -> tuple[str, Path]:
        """Queue it, and return the job's id and its log."""
        scripts.folder(self.job["log-directory"]).mkdir(parents=True, exist_ok=True)
        job_id = _submit(self.system, self._job())
        return job_id, scripts.log_path(self.job, "driver", job_id)

    def _job(self) -> BatchJob:
        command = shlex.join([*scripts.python(self.job, self.module), *self.arguments])
        body = scripts.body(self.system, self.job, "driver", command)

        class Job(_CLUSTERS[self.system].job_cls):  # type: ignore[misc]
            def job_script(self) -> str:
                return _script(self, body)

        return Job(name="driver", **scripts.header_options(self.system, self.job, "driver"))


def start_cluster(
    settings: Settings, security: Security, janitor: Janitor
) -> tuple[JobQueueCluster, Keeper]:
    """A dask-jobqueue cluster, and its `keeper`, which replaces jobs that end during work."""
    system, job = settings.system, settings.job
    base = _CLUSTERS[system]
    keys = security.get_tls_config_for_role("worker")
    keeper = Keeper(settings, janitor)
    numbers = itertools.count()

    class Job(base.job_cls):  # type: ignore[misc,name-defined]
        def job_script(self) -> str:
            command = scripts.worker_command(
                job, settings.dask_config, self.scheduler, self.name, keys
            )
            return _script(self, scripts.body(system, job, "worker", command))

        async def start(self) -> None:
            try:
                self.job_id = await asyncio.to_thread(_submit, system, self)
            except ClusterError as error:
                keeper.refused(str(error))
            else:
                keeper.submitted(self.job_id)
                await ProcessInterface.start(self)

        async def close(self) -> None:
            if self.job_id:
                await keeper.dismiss(self.job_id)

    class Cluster(base):  # type: ignore[valid-type,misc]
        job_cls = Job

        def scale(
            self,
            n: int | None = None,
            jobs: int = 0,
            memory: str | None = None,
            cores: int | None = None,
        ) -> object:
            scaling = super().scale(n, jobs, memory, cores)
            keeper.wanted = len(self.worker_spec)
            return scaling

        def new_worker_spec(self) -> dict[str, object]:
            # A new name: Dask would cancel a replacement that waits under a lost job's.
            return {f"job{next(numbers)}": self.new_spec}

    scripts.folder(job["log-directory"]).mkdir(parents=True, exist_ok=True)
    scheduler = {"dashboard_address": "127.0.0.1:0", **(job["scheduler-options"] or {})}
    if not scheduler.keys() & {"host", "interface"}:
        # Left to itself, Dask listens everywhere and finds its address through a public one.
        where = "interface" if job["interface"] else "host"
        scheduler[where] = job["interface"] or own_address()
    cluster = Cluster(
        security=security,
        scheduler_options={"interface": None, **scheduler},
        **scripts.header_options(system, job, "worker"),
    )
    cluster.keeper = keeper
    return cluster, keeper


def _script(job: BatchJob, body: str) -> str:
    return f"{job.shebang}\n{job.job_header}\n\n{body}\n"


def _submit(system: str, job: BatchJob) -> str:
    """Not dask-jobqueue's way, which takes any digits for the id and discards LSF's reasons."""
    return systems.submit(system, job.job_script(), getattr(job, "use_stdin", False))
