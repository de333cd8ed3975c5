"""End a computation that cannot progress, with the cause. Dask would wait for ever."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import dask.config
from dask.utils import format_bytes
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from ensketch_clusters.errors import ClusterError
from ensketch_clusters.systems import BATCH_SYSTEMS, live_jobs
from ensketch_clusters.values import checked

_LOOK_SECONDS = 1.0
_SAY_SECONDS = 60.0
_PATIENCE_AT_START = 10  # times the stall timeout, for workers that someone else is starting
_FRUITLESS_GENERATIONS = 4


@contextmanager
def watching(client: Client, futures: Callable[[], list["Future[object]"]]) -> Iterator[None]:
    """Drop the futures on a stall or an error. A failure of the cluster becomes ClusterError."""
    watch, done = _Watch(client), threading.Event()
    causes: list[str] = []

    def cancel() -> None:
        # Not Client.cancel, which fails in the scheduler on tasks between two that are wanted.
        for future in futures():
            future.release()

    def patrol() -> None:
        while not done.wait(_LOOK_SECONDS):
            with suppress(OSError):  # a lost scheduler cancels the futures by itself
                if (cause := watch.stalled()) and not done.is_set():
                    causes.append(cause)
                    return cancel()

    threading.Thread(target=patrol, name="ensketch-watchdog", daemon=True).start()
    try:
        try:
            yield
        except BaseException:
            with suppress(Exception):
                cancel()
            raise
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task, most likely for "
            "lack of memory or wall time; their logs will say."
        ) from None
    except (CancelledError, CommClosedError) as error:
        lost = "The scheduler was lost, or cancelled the work."
        raise ClusterError(causes[0] if causes else lost) from (None if causes else error)
    finally:
        done.set()


class _Watch:
    def __init__(self, client: Client) -> None:
        self.client, self.keeper = client, getattr(client.cluster, "keeper", None)
        timeout = dask.config.get("ensketch.stall-timeout", "60s")
        self.timeout = checked("ensketch.stall-timeout", timeout, "local")
        self.healthy = self.working = time.monotonic()
        self.said = self.asked = -_SAY_SECONDS
        self.queued: list[str] = []
        self.present: set[str] = set()
        self.most = self.departed = 0
        self.fewest_tasks = sys.maxsize

    def stalled(self) -> str | None:
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
        if self._fruitless(set(workers)):
            return (
                f"{self.departed} workers ended one after another while the work came no nearer "
                "its end: give them more wall time or memory."
            )
        if not workers:
            return self._without_workers()
        self.working = now = time.monotonic()
        paused = [worker for worker in workers.values() if worker["status"] == "paused"]
        if not paused or any(_busy(worker) for worker in workers.values()):
            self.healthy = now
        if now - self.healthy < self.timeout:
            return None
        worst = max(paused, key=lambda worker: worker["metrics"].get("memory", 0))
        return (
            f"Nothing has run for {self.timeout} s: {len(paused)} of {len(workers)} workers are "
            f"paused for lack of memory (one holds {format_bytes(worst['metrics']['memory'])} of "
            f"its {format_bytes(worst['memory_limit'])}); give each worker more."
        )

    def _fruitless(self, present: set[str]) -> bool:
        """Whether the workers have all been replaced several times to no effect."""
        self.departed += len(self.present - present)
        self.present, self.most = present, max(self.most, len(present))
        # A lambda travels by value, so the scheduler needs nothing of ours installed.
        left = self.client.run_on_scheduler(
            lambda dask_scheduler: sum(
                group.states[state]
                for group in dask_scheduler.task_groups.values()
                for state in ("waiting", "queued", "no-worker", "processing")
            )
        )
        if 0 < left < self.fewest_tasks:
            self.fewest_tasks, self.departed = left, 0
        return self.departed >= _FRUITLESS_GENERATIONS * max(self.most, 1)

    def _without_workers(self) -> str | None:
        now, keeper = time.monotonic(), self.keeper
        if keeper and keeper.gave_up and not keeper.live:
            return f"Worker jobs keep failing. {keeper.trouble}"
        queued = keeper.waiting if keeper else self._queued(now)
        if queued:
            self.healthy = now
        if now - self.said > _SAY_SECONDS and (queued or now - self.healthy > self.timeout / 4):
            self.said, waited = now, timedelta(seconds=round(now - self.working))
            reasons = ", ".join(sorted(set(queued)))
            where = f": {len(queued)} job(s) in the queue ({reasons})" if queued else ""
            print(f"Waiting for workers{where}, {waited} so far.", file=sys.stderr)
        starting = keeper.live if keeper else not self.most
        limit = self.timeout * (_PATIENCE_AT_START if starting else 1)
        if now - self.healthy < limit:
            return None
        what = "All workers were lost, and none came back" if self.most else "No worker connected"
        return f"{what} in {limit} s. {(keeper and keeper.trouble) or ''}".strip()

    def _queued(self, now: float) -> list[str]:
        """Why the jobs of a dask-jobqueue cluster that the user started are waiting."""
        jobs = list(getattr(self.client.cluster, "workers", {}).values())
        system = getattr(type(jobs[0]), "config_name", None) if jobs else None
        if system in BATCH_SYSTEMS and now - self.asked > self.timeout / 4:
            self.asked, listed = now, live_jobs(system)
            if listed is not None:
                self.queued = [why for job in jobs if (why := listed.get(job.job_id))]
        return self.queued


def _busy(worker: dict[str, Any]) -> bool:
    counts = worker["metrics"].get("task_counts", {})
    running = counts.get("executing") or counts.get("long-running")
    # Short tasks can fall between two heartbeats, but then others stand ready.
    return bool(running or (worker["status"] == "running" and counts.get("ready")))
