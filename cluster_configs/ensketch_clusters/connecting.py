"""Start a cluster, or join one, and make its client Dask's default."""

import asyncio
import atexit
import getpass
import logging
import os
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from html import escape
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import ClassVar

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny, Security, SpecCluster, Status
from distributed.system import MEMORY_LIMIT

from ensketch_clusters import scripts
from ensketch_clusters.errors import ClusterError
from ensketch_clusters.job_memory import job_memory
from ensketch_clusters.keys import temporary_keys
from ensketch_clusters.settings import Settings, load
from ensketch_storage.errors import InputError

_JOIN_SECONDS = 10

_started_by_connect = ExitStack()


def connect(
    target: str | os.PathLike[str] = "local",
    *,
    jobs: int | None = None,
    cores: int | None = None,
    memory: str | int | None = None,
    walltime: str | None = None,
    queue: str | None = None,
    account: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Client:
    """Start or join a Dask cluster, on which everything that follows is computed.

    Parameters
    ----------
    target
        A preset ("local", "slurm", "pbs", "lsf", "sge"), a YAML file, or a running scheduler's
        address or scheduler file.
    jobs
        How many worker jobs to keep on a batch system.
    cores, memory
        Those of one job, or of the whole local cluster, such as 8 and "32GB".
    walltime, queue, account
        What each job asks the batch system for.
    options
        Further settings by key, such as {"interface": "ib0"}.

    Returns
    -------
    distributed.Client
        Dask's default client from now on. Closing it ends the cluster, if it started one.
        So does the next call that starts a cluster.

    Examples
    --------
    >>> import ensketch as es
    >>> with es.connect("local", cores=1) as client:
    ...     sum(client.nthreads().values())
    1
    >>> client = es.connect("slurm", jobs=8, queue="compute")  # doctest: +SKIP
    """
    named = {"jobs": jobs, "cores": cores, "memory": memory, "walltime": walltime}
    named |= {"queue": queue, "account": account}
    overrides = {**(options or {}), **{k: v for k, v in named.items() if v is not None}}
    target = os.fspath(target)
    if target.endswith(".json") or (":" in target and not Path(target).exists()):
        if overrides:
            raise InputError(
                f"{', '.join(overrides)} cannot be set for a cluster that runs already."
            )
        return join(target)
    load(target, overrides)  # a mistake in the new settings must not cost the old cluster
    _started_by_connect.close()
    client = start(load(target, overrides))  # now without the old cluster's Dask configuration
    _started_by_connect.callback(client.close)
    return client


def join(scheduler: str) -> Client:
    """A client of a running scheduler, with any keys from Dask's distributed.comm.tls."""
    if scheduler.endswith(".json") and not Path(scheduler).is_file():
        raise InputError(f"The scheduler file {scheduler} does not exist.")
    where = {"scheduler_file" if scheduler.endswith(".json") else "address": scheduler}
    try:
        return _TidyClient(**where, timeout=_JOIN_SECONDS)  # type: ignore[no-untyped-call]
    except TypeError:
        raise InputError(
            f"{scheduler} needs its TLS keys, under distributed.comm.tls in Dask's configuration."
        ) from None
    except (ValueError, KeyError):
        raise InputError(f"{scheduler} is not an address such as tls://node7:8786.") from None
    except OSError as error:
        raise ClusterError(f"No scheduler accepted us at {scheduler}: {error}.") from None


class _TidyClient(Client):
    """Closes if it cannot start. Left to the garbage collector, it would stall a later client."""

    def start(self, **options: object) -> None:
        try:
            super().start(**options)  # type: ignore[no-untyped-call]
        except Exception:
            self.close()  # type: ignore[no-untyped-call]
            raise


class _OwningClient(_TidyClient):
    """Closes the cluster and removes the keys too."""

    owned: ExitStack

    def close(self, timeout: float = 5) -> None:
        atexit.unregister(self.close)
        with getattr(self, "owned", ExitStack()):
            super().close(timeout)  # type: ignore[no-untyped-call]


def start(settings: Settings) -> Client:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_dashboard_link() | settings.dask_config))
        cluster = (_start_local if settings.system == "local" else _start_batch)(settings, stack)
        client = _OwningClient(cluster)  # type: ignore[no-untyped-call]
        client.owned = stack.pop_all()
    atexit.register(client.close)  # also keeps a client that was not assigned to a name alive
    assert cluster.scheduler
    link, port = cluster.dashboard_link, cluster.scheduler.http_server.port
    tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {_user()}{socket.gethostname()}"
    _show_dashboard(link, f"(from another machine, by this tunnel: {tunnel})")
    return client


def _show_dashboard(link: str, remark: str) -> None:
    """In a notebook as a link, since stderr would be shown as an error."""
    text, ipython = f"Dashboard: {link} {remark}", sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        html = f'<a href="{escape(link)}" target="_blank">Dashboard</a> {escape(remark)}'
        ipython.display.display({"text/plain": text, "text/html": html}, raw=True)
    else:
        print(text, file=sys.stderr)


def _dashboard_link() -> dict[str, str]:
    """Dask's default names the scheduler's host, where our dashboard does not listen."""
    key = "distributed.dashboard.link"
    if dask.config.get(key) != "{scheme}://{host}:{port}/status":
        return {}
    if "JUPYTERHUB_SERVICE_PREFIX" in os.environ:
        return {key: "{JUPYTERHUB_SERVICE_PREFIX}proxy/{port}/status"}
    return {key: "{scheme}://127.0.0.1:{port}/status"}


class _Nanny(Nanny):
    """Its worker does not import the user's script again, which thus needs no __main__ guard."""

    _starting: ClassVar[int] = 0
    _real_spec: ClassVar[ModuleSpec | None] = None

    async def instantiate(self) -> Status:
        # multiprocessing leaves alone a main module that was run as a package's __main__.
        main = sys.modules["__main__"]
        if not _Nanny._starting:
            _Nanny._real_spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
        _Nanny._starting += 1
        try:
            return await super().instantiate()
        finally:
            _Nanny._starting -= 1
            if not _Nanny._starting:
                main.__spec__ = _Nanny._real_spec


def _start_local(settings: Settings, stack: ExitStack) -> SpecCluster:
    job = {**settings.job, "cores": settings.job["cores"] or CPU_COUNT}
    count = scripts.processes(job)
    spill = job["local-directory"]
    security, _ = stack.enter_context(temporary_keys(None))
    try:
        cluster = LocalCluster(
            n_workers=count,
            threads_per_worker=job["cores"] // count,
            memory_limit=int(job["memory"] or min(MEMORY_LIMIT, job_memory())) // count,
            local_directory=spill and str(scripts.folder(spill)),
            security=security,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
            worker_class=_Nanny,
            # Ctrl-C and a notebook's stop button signal the whole process group.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
        )
    except RuntimeError as error:
        raise ClusterError(f"The workers did not start: {error.__cause__ or error}") from error
    stack.callback(_close, cluster)
    stack.callback(_dismiss_workers, cluster)
    return cluster


def _dismiss_workers(cluster: SpecCluster) -> None:
    """Close the workers without waiting for running tasks, whose results nobody wants."""

    async def dismiss() -> None:
        closings = (nanny.close(timeout=1.5) for nanny in cluster.workers.values())
        await asyncio.gather(*closings, return_exceptions=True)

    if cluster.status.name == "running":
        cluster.sync(dismiss)


def _start_batch(settings: Settings, stack: ExitStack) -> SpecCluster:
    from ensketch_clusters.batch import start_cluster

    shared = scripts.folder(settings.job["shared-temp-directory"])
    security: Security
    security, janitor = stack.enter_context(temporary_keys(shared))
    try:
        cluster, keeper = start_cluster(settings, security, janitor)
    except RuntimeError as error:
        raise ClusterError(f"The scheduler did not start: {error.__cause__ or error}") from error
    stack.callback(_close, cluster)
    cluster.scale(jobs=1 if settings.jobs is None else settings.jobs)
    cluster.sync(_settled, cluster)
    if keeper.trouble and not keeper.live:
        raise ClusterError(keeper.trouble)
    assert cluster.loop
    cluster.loop.add_callback(keeper.keep, cluster)
    return cluster


async def _settled(cluster: SpecCluster) -> None:
    await cluster


def _close(cluster: SpecCluster) -> None:
    # SpecCluster asserts that each job reports itself closed, which dask-jobqueue's never do.
    with suppress(AssertionError):
        cluster.close()


def _user() -> str:
    with suppress(OSError, KeyError):
        return f"{getpass.getuser()}@"
    return ""
