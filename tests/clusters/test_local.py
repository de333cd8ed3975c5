"""One real local cluster: who may reach it, how its stalls end, and what it leaves behind."""

import asyncio
import operator
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.array
import numpy as np
import psutil
import pytest
from distributed import Client, Security
from distributed.comm import connect

import ensketch as es
from ensketch.cli.app import main
from ensketch.engine.runtime import compute, map_tasks, reduce_tasks
from ensketch_clusters import watchdog
from ensketch_clusters.errors import ClusterError


def listening(process):
    family = [process, *process.children(recursive=True)]
    sockets = [item for member in family for item in member.net_connections("inet")]
    return {item.laddr for item in sockets if item.status == psutil.CONN_LISTEN}


async def greet(address, security, timeout):
    """A client's handshake. A whole Client that fails to start can race with its own shutdown."""
    arguments = security.get_connection_args("client") if security else {}
    await (await connect(address, timeout, **arguments)).close()


def test_a_local_cluster_from_start_to_end(capfd, monkeypatch, subtests):
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 0.1)
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/me/")
    before = listening(psutil.Process())
    options = {"stall-timeout": "1s", "distributed.scheduler.allowed-failures": 0}
    with es.connect("local", cores=1, options=options) as client:
        address, key = client.scheduler.address, Path(client.security.tls_client_key)
        assert map_tasks("where", lambda _: os.getpid(), [0]) != [os.getpid()]

        with subtests.test("it is private"):
            opened = listening(psutil.Process()) - before
            assert len(opened) >= 4
            assert {item.ip for item in opened} == {"127.0.0.1"}
            assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)
            port = client.cluster.scheduler.http_server.port
            said = capfd.readouterr().err
            assert f"ssh -N -L {port}:127.0.0.1:{port} " in said
            assert f"Dashboard: /user/me/proxy/{port}/status" in said

        with subtests.test("a client without the keys is refused"):
            with pytest.raises(es.InputError, match="needs its TLS keys"):
                es.connect(address)
            # This one trusts the scheduler, so it is the scheduler that refuses.
            stranger = Security.temporary()
            stranger.tls_ca_file = client.security.tls_ca_file
            for scheme, security in (("tcp", None), ("tls", stranger)):
                with pytest.raises(OSError, match=r"Timed out|closed"):
                    asyncio.run(greet(address.replace("tls", scheme), security, 0.3))
            asyncio.run(greet(address, client.security, 5))
            Client(address, security=client.security, timeout=5, set_as_default=False).close()

        with subtests.test("an interrupt spares the workers"):
            (pid,) = client.run(os.getpid).values()
            os.kill(pid, signal.SIGINT)
            assert map_tasks("after", lambda _: time.sleep(0.2) or os.getpid(), [0]) == [pid]

        with subtests.test("a long task is no stall"):
            assert map_tasks("slow", time.sleep, [1.5]) == [None]

        with subtests.test("a task's error leaves the client usable"):
            with pytest.raises(ZeroDivisionError):
                reduce_tasks("fails", lambda x: 1 / x, range(40), max, [1] * 40)
            assert map_tasks("next", operator.neg, [1]) == [-1]

        with subtests.test("a task that kills its worker ends the run"):
            with pytest.raises(ClusterError, match="died while running one task"):
                map_tasks("fatal", os._exit, [1])
            client.wait_for_workers(1)

        with subtests.test("paused workers end the run"):
            client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", 1))
            while all(w.status.name != "paused" for w in client.cluster.scheduler.workers.values()):
                time.sleep(0.05)
            with pytest.raises(ClusterError, match="1 of 1 workers are paused for lack of memory"):
                compute(dask.array.ones(4).sum())

        with subtests.test("lost workers end the run"):
            (nanny,) = client.cluster.workers.values()
            client.loop.call_later(0.3, nanny.close)
            with pytest.raises(ClusterError, match="All workers were lost"):
                reduce_tasks("never", operator.neg, range(20), max, [1] * 20)

    assert not key.parent.exists()
    assert listening(psutil.Process()) == before


def test_a_script_needs_no_main_guard_and_kill_9_leaves_no_keys(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, ensketch as es\n"
        "client = es.connect('local', cores=1)\n"
        "print(client.submit(lambda: 6 * 7).result(), client.security.tls_client_key, flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    said = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    answer, key = said.stdout.split()
    assert answer == "42"
    deadline = time.monotonic() + 5
    while Path(key).parent.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_command_can_use_a_scheduler_that_runs_already(cluster, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(20))
    command = ["project", f"{tmp_path}/x.npy", "--k=8", f"--out={tmp_path}/x.zarr"]
    assert main([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert any("read-project" in str(step) for step in cluster.scheduler.transition_log)
    assert cluster.status.name == "running"
    assert main([*command, "--scheduler", cluster.scheduler_address, "--cluster=local"]) == 2
