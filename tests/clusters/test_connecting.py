"""A second `connect`, a notebook, and the choice of the scheduler's address. No worker starts."""

import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client

import ensketch as es
from ensketch_clusters import address, keys


def connect(folder, **options):
    options |= {"shared-temp-directory": folder / "keys", "log-directory": folder}
    return es.connect(
        "slurm", jobs=0, options=options | {"scheduler-options": {"host": "127.0.0.1"}}
    )


def test_a_second_connect_ends_the_first_cluster_unless_it_is_mistaken(tmp_path):
    first = connect(tmp_path)
    with pytest.raises(es.InputError):
        connect(tmp_path, nonsense=1)
    assert first.status == "running"
    with connect(tmp_path) as second:
        assert (first.status, second.status) == ("closed", "running")
        assert len(list((tmp_path / "keys").iterdir())) == 1


def test_a_notebook_gets_a_link(tmp_path, monkeypatch, capsys):
    ipython, shown = pytest.importorskip("IPython"), []
    monkeypatch.setattr(ipython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr(sys.modules["IPython.display"], "display", lambda x, raw: shown.append(x))
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", '/a"b/')
    connect(tmp_path).close()
    assert '<a href="/a&quot;b/proxy/' in shown[0]["text/html"]
    assert '/a"b/proxy/' in shown[0]["text/plain"]
    assert "Dashboard" not in capsys.readouterr().err


def test_a_placeholder_address_gives_way_to_the_main_interface(monkeypatch):
    cards = {"lo": "127.0.0.1", "eth0": "192.0.2.1", "ib0": "192.0.2.2"}
    listed = {n: [SimpleNamespace(family=socket.AF_INET, address=cards[n])] for n in cards}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: dict.fromkeys(cards, SimpleNamespace(isup=1))
    )
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1")
    monkeypatch.setattr(address, "_default_routes", lambda: ["ib0"])
    assert address.own_address() == "192.0.2.2"
    monkeypatch.setattr(address, "_default_routes", list)
    with pytest.raises(es.InputError, match="which of eth0, ib0"):
        address.own_address()
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "192.0.2.9")
    assert address.own_address() == "192.0.2.9"


def test_a_requeued_job_removes_only_its_own_earlier_keys(tmp_path, monkeypatch):
    def folder_of(job, restarts):
        monkeypatch.setenv("SLURM_CLUSTER_NAME", "site")
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        with keys.temporary_keys(tmp_path) as (security, _):
            folder = Path(security.tls_ca_file).parent
        folder.mkdir()  # as if its janitor had died
        return folder

    made = [folder_of("7", "0"), folder_of("71", "0"), folder_of("7", "1"), folder_of("7", "1")]
    assert [folder.exists() for folder in made] == [False, True, True, True]


@pytest.mark.parametrize("target", ["tls://127.0.0.1:1", "tcp://127.0.0.1:x"])
def test_a_client_that_cannot_start_is_closed_at_once(target, monkeypatch):
    started, start = [], Client.start
    monkeypatch.setattr(Client, "start", lambda c, **how: started.append(c) or start(c, **how))
    with pytest.raises(es.InputError):
        es.connect(target)
    assert [client.status for client in started] == ["closed"]
