"""Whole runs under real Slurm and Grid Engine, on several hosts that `.ci/hosts` makes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from batch_runs import FLAGS, contents, until

pytestmark = pytest.mark.slow

CI = Path(__file__).parents[2] / ".ci"
NODES = {"node1", "node2", "node3", "node4"}

# Each worker finishes one tile, then stops at its next until the test lets its host go.
HOLD = """
import os, pathlib, socket, time
from ensketch.engine.projection import Projection

def held(self, scan, *rest, real=Projection._project, done=[]):
    host = socket.gethostname()
    while done and not os.path.exists("go-" + host):
        pathlib.Path("held-" + host).write_text(os.environ.get("AWS_PROFILE", ""))
        time.sleep(0.1)
    done.append(1)
    with open("tiles", "a") as tiles:
        print(scan.tile.number, file=tiles)
    return real(self, scan, *rest)

if Projection._project.__name__ != "held":
    Projection._project = held
"""

INTRUDER = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
if sys.argv[3:]:
    context.load_cert_chain(*sys.argv[3:])
plain = socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=60)
print("reached", flush=True)
try:
    print("admitted" if context.wrap_socket(plain).recv(1) else "refused")
except (ssl.SSLError, ConnectionError):
    print("refused")
"""


class Site:
    """The test hosts and their batch system, seen from the working folder."""

    def __init__(self, home, system):
        self.home, self.system = home, system

    def hosts(self, verb, *words):
        done = subprocess.run([CI / "hosts", verb, self.home, *words], capture_output=True)
        assert not done.returncode, done.stderr.decode()
        return done.stdout.decode()

    def on(self, host, *command):
        return self.hosts("on", host, *command)

    def queue(self):
        listing = ["squeue", "-ho", "%A"] if self.system == "slurm" else ["qstat"]
        return self.on("head", *listing).strip()

    def submit(self, source, *options):
        """The driver's job id and log. Three worker jobs each need a node of their own."""
        Path("hold.py").write_text(HOLD)
        options += ("worker-extra-args=--preload hold.py", "shared-temp-directory=keys")
        options += ("driver.memory=1500MiB", "local-directory=$TMPDIR")
        words = ["submit", "--json", f"--cluster={self.system}", "--jobs=3", "--cores=1"]
        words += ["--memory=3GiB", *(f"--cluster-option={option}" for option in options)]
        words += ["--", "run", source, "--out=out.zarr", *FLAGS]
        said = json.loads(self.on("head", sys.executable, "-m", "ensketch.cli", *words))
        return said["job_id"], Path(said["log"])

    def node_of(self, job):
        return self.on("head", "squeue", "-ho", "%N", "-j", job).strip()

    def kill(self, host, word):
        """Kill the one process of the host that has this word in its command."""
        first, parents = psutil.Process(int((self.home / f"{host}.host").read_text())), {}
        for process in first.children(recursive=True):
            with suppress(psutil.Error):
                if any(each.endswith(word) for each in process.cmdline()):
                    parents[process.pid] = process.ppid()
        # A child has its parent's command until it starts its own.
        (found,) = (pid for pid, parent in parents.items() if parent not in parents)
        psutil.Process(found).kill()

    def require_clean_end(self, log, expected):
        until(lambda: not self.queue())
        assert Path("out.zarr/zarr.json").exists(), log.read_text()
        assert contents(Path("out.zarr")) == expected, log.read_text()
        assert not [*Path("keys").iterdir(), *Path().glob(".ensketch-*")]


@contextmanager
def started(system, script, programs):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("test hosts need root on Linux")
    if missing := [name for name in ("ip", "unshare", *programs) if not shutil.which(name)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o755)  # munge insists on it
        site = Site(Path(home), system)
        try:
            made = subprocess.run([CI / "hosts", "start", home], capture_output=True, text=True)
            if made.returncode:
                pytest.skip(f"no network namespaces here: {made.stderr.strip()}")
            subprocess.run([CI / script, "start", home], check=True)
            yield site
        finally:
            site.hosts("stop")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_PROFILE", "climate")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")


@pytest.fixture
def slurm_site():
    with started("slurm", "slurm", ["slurmctld", "slurmd", "sbatch", "munged"]) as site:
        for node in NODES:  # as on Debian, a host knows its own name by a loopback address
            names = site.home / f"{node}.hosts"
            names.write_text(f"127.0.1.1 {node}\n{names.read_text()}")
        yield site


@pytest.fixture
def sge_site():
    with started("sge", "gridengine", ["sge_qmaster", "sge_execd", "qsub"]) as site:
        yield site


def held(count):
    """The hosts whose workers stand in mid-pass, once there are that many."""
    until(lambda: len(list(Path().glob("held-*"))) >= count)
    return {path.name.removeprefix("held-") for path in Path().glob("held-*")}


def let_go(hosts):
    for host in hosts:
        Path(f"go-{host}").touch()


def test_three_hosts_give_the_local_store_and_refuse_a_client_without_keys(slurm_site, local):
    site, (source, expected) = slurm_site, local()
    _, log = site.submit(source)
    assert len(held(3)) == 3
    worker_log = next(log.parent.glob("worker-*")).read_text()
    for opening in ("Registered to:", "Start worker at:"):
        address = worker_log.partition(opening)[2].split()[0].removeprefix("tls://")
        assert address.startswith("10.77.0.")
        client = "head", sys.executable, "-c", INTRUDER, *address.split(":")
        assert site.on(*client).split() == ["reached", "refused"]
        assert site.on(*client, *sorted(Path("keys").glob("*/*"))).split()[1] == "admitted"
    let_go(NODES)
    site.require_clean_end(log, expected)


def test_a_host_that_is_cut_off_in_mid_pass_is_replaced(slurm_site, local):
    site, (source, expected) = slurm_site, local()
    job, log = site.submit(source, "stall-timeout=10s", "distributed.comm.timeouts.tcp=15s")
    victim = max(held(3) - {site.node_of(job)})
    site.hosts("cut", victim)
    assert held(4) == NODES  # though Slurm still shows the lost job as running
    let_go(NODES - {victim})
    until(lambda: job not in site.queue().split())
    let_go([victim])  # what it was doing must not reach the finished store
    site.hosts("mend", victim)
    site.require_clean_end(log, expected)


def test_a_driver_that_dies_with_its_host_is_requeued_onto_another(slurm_site, local):
    site, (source, expected) = slurm_site, local()
    job, log = site.submit(source)
    held(3)
    first = site.node_of(job)
    site.kill(first, "janitor.py")  # nothing is left to tidy up
    site.kill(first, "ensketch.cli")
    until(lambda: job not in site.queue().split())
    assert list(Path("keys").iterdir()) and list(Path("out.zarr").rglob(".claim-*"))
    let_go(NODES)
    site.on("head", "scontrol", "requeuehold", job)
    site.on("head", "scontrol", "update", f"job={job}", f"ExcNodeList={first}")
    until(lambda: site.queue() == job)  # the old workers end by themselves
    site.on("head", "scontrol", "release", job)
    site.on("head", "scontrol", "update", f"job={job}", "StartTime=now")
    assert until(lambda: site.node_of(job)) != first
    site.require_clean_end(log, expected)
    tiles = Path("tiles").read_text().split()
    assert len(tiles) <= len(set(tiles)) + 3  # only those that were held may be read again


def test_grid_engine_with_a_cancel_and_a_rerun(sge_site, local):
    site, (source, expected) = sge_site, local()
    job, log = site.submit(source)
    for host in held(3):
        until(lambda host=host: Path(f"held-{host}").read_text() == "climate")
    shown = site.on("head", "qstat", "-j", job)
    assert "AWS_PROFILE=climate" in shown and "hush" not in shown
    site.on("head", "qdel", job)
    until(lambda: not list(Path("keys").iterdir()))
    until(lambda: not site.queue())
    assert not Path("out.zarr/zarr.json").exists()
    let_go(NODES)
    _, log = site.submit(source)
    site.require_clean_end(log, expected)
