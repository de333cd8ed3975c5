"""Keep a batch cluster at its size: Dask does not replace a job that ends."""

import asyncio
import sys
import time
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from dask.utils import parse_timedelta

from ensketch_clusters import scripts
from ensketch_clusters.janitor import Janitor
from ensketch_clusters.settings import Settings
from ensketch_clusters.systems import cancel, live_jobs

if TYPE_CHECKING:
    from dask_jobqueue.core import JobQueueCluster
    from distributed import Client

_LOOK_SECONDS = 0.25
_ASK_SECONDS = (1.0, 30.0)  # the batch system is shared: ask ever less often while nothing changes
_SPARE_TRIES = 2


class Keeper:
    """`trouble` says why jobs fail, and `gave_up` that no more will be submitted."""

    def __init__(self, settings: Settings, janitor: Janitor) -> None:
        self.settings, self._janitor = settings, janitor
        timeout: str = settings.dask_config["ensketch.stall-timeout"]
        self._patience = parse_timedelta(timeout)
        self.trouble: str | None = None
        self.waiting: list[str] = []
        self.live: set[str] = set()
        self.wanted = 0
        self._arrived: dict[str, float] = {}
        self._seen: dict[str, float] = {}
        self._relieved: set[str] = set()
        self._leaving: set[str] = set()
        self._failures = 0

    @property
    def gave_up(self) -> bool:
        return self._failures >= self.wanted + _SPARE_TRIES

    def promised(self) -> list[dict[str, int]]:
        """The workers that the jobs will bring, in the scheduler's words."""
        job = self.settings.job
        count = scripts.processes(job)
        worker = {"nthreads": job["cores"] // count, "memory_limit": job["memory"] // count}
        return [worker] * (count * self.wanted)

    def submitted(self, job_id: str) -> None:
        self.live.add(job_id)
        self._janitor.cancel_at_the_end(self.settings.system, job_id)

    def refused(self, reason: str) -> None:
        self.trouble = reason

    async def dismiss(self, job_id: str) -> None:
        """Cancel a job. Jobs that are dismissed together share one look at the queue."""
        self._leaving.add(job_id)
        await asyncio.sleep(0)
        leaving, self._leaving = self._leaving, set()
        if leaving:
            with suppress(RuntimeError):  # Python is exiting, and the janitor will do it
                await asyncio.to_thread(cancel, self.settings.system, leaving)

    async def keep(self, cluster: "JobQueueCluster") -> None:
        pause, asked, absent_before = _ASK_SECONDS[0], 0.0, set[str]()
        while cluster.status.name == "running" and (scheduler := cluster.scheduler):
            names = (str(worker.name) for worker in scheduler.workers.values())
            present = {name.partition("-")[0] for name in names}
            for name in present - self._arrived.keys():
                self._arrived[name], self._failures = time.monotonic(), 0
            self._seen |= dict.fromkeys(present, time.monotonic())
            if scheduler.tasks:  # an idle notebook must not spend an allocation for ever
                await self._top_up(present, cluster)
            absent = set(cluster.worker_spec) - present
            if absent != absent_before:
                pause, absent_before = _ASK_SECONDS[0], absent
            if not absent:
                self.waiting = []
            elif time.monotonic() - asked > pause:
                await self._account_for(absent, cluster)
                pause, asked = min(1.25 * pause, _ASK_SECONDS[1]), time.monotonic()
            await asyncio.sleep(_LOOK_SECONDS)

    async def _top_up(self, present: set[str], cluster: "JobQueueCluster") -> None:
        """A successor is queued ahead of a retirement, so that someone can take the results."""
        walltime = self.settings.job["walltime"]
        due = walltime - 3 * scripts.retirement_margin(walltime) - min(walltime / 4, 300)
        self._relieved |= {n for n in present if time.monotonic() - self._arrived[n] > due}
        missing = self.wanted - len(cluster.worker_spec.keys() - self._relieved)
        if missing > 0 and not self.gave_up:
            for _ in range(missing):
                cluster.worker_spec.update(cluster.new_worker_spec())
            await cluster

    async def _account_for(self, absent: set[str], cluster: "JobQueueCluster") -> None:
        await cluster  # every job in the plan has now been offered to the batch system
        ids = {name: cluster.workers[name].job_id for name in absent & set(cluster.workers)}
        listed = await asyncio.to_thread(live_jobs, self.settings.system)
        if listed is None or cluster.status.name != "running":
            return
        self.waiting = [why for job_id in ids.values() if (why := listed.get(job_id))]
        for name, job_id in ids.items():
            if listed.get(job_id):  # requeued or suspended: it will need time to start again
                self._seen.pop(name, None)
            # A queue shows the job of a host that is cut off as running, perhaps for ever.
            silent = time.monotonic() - self._seen.get(name, inf) > self._patience
            lost = silent and job_id in listed
            if job_id in listed and not lost:
                continue
            cluster.worker_spec.pop(name, None)
            self.live.discard(job_id)
            if name in self._arrived:
                self._failures = 0  # its place is free, if a limit on jobs was the trouble
                print(f"Worker job {job_id} {'is lost' if lost else 'has ended'}.", file=sys.stderr)
            else:
                self._failures += 1
                self.trouble = self._last_words(job_id) if job_id else self.trouble
                print(self.trouble, file=sys.stderr)

    def _last_words(self, job_id: str) -> str:
        log = scripts.log_path(self.settings.job, "worker", job_id)
        with suppress(OSError, IndexError):
            lines = log.read_text(errors="replace").strip().splitlines()
            last = ([line for line in lines if "error" in line.lower()] or lines)[-1]
            if "--tls-" in last:
                last += " Every node must see shared-temp-directory."
            return f"Job {job_id} ended before its workers connected; {log} says: {last.strip()}"
        return f"Job {job_id} ended before its workers connected, and wrote nothing to {log}."


def expected_workers(client: "Client") -> list[dict[str, int]]:
    """The workers to plan for. A batch cluster's may all be in the queue still."""
    if keeper := getattr(client.cluster, "keeper", None):
        return list(keeper.promised())
    return list(client.scheduler_info(n_workers=-1)["workers"].values())
