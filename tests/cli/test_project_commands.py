import gc
import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from climate import member_files, temperatures
from ensketch.cli.app import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = temperatures(2, 24, (20, 30))
    member_files(data, tmp_path)
    data[0].drop_vars("member").to_zarr("in.zarr", consolidated=False)
    data[0, :1].to_netcdf("one.nc")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").write_text("mine")
    return tmp_path


def run(capsys, command):
    status = main(command.split())
    return status, *capsys.readouterr()


def test_plan_project_audit(capsys):
    flags = "tas_*.nc --eps 0.5 --anomaly month --sel time=2000:2001-06 --sel lat=-90:70 --json"
    planned = json.loads(run(capsys, f"plan {flags}")[1])
    assert (planned["members"], planned["sample_dims"]) == (["r1", "r2"], ["member", "time"])
    status, out, err = run(capsys, f"project {flags} --out s.zarr")
    made = json.loads(out)
    assert (status, made["n_samples"], made["n_features"], made["k"]) == (0, 36, 540, planned["k"])
    assert (made["audit"]["pairs"], made["audit"]["violations"]) == (630, 0)
    assert "/s" in err
    assert "left" in err
    assert xr.open_zarr("s.zarr")["projection"].shape == (36, made["k"])
    status, out, _ = run(capsys, "audit s.zarr --pairs all --json")
    assert (status, json.loads(out)["max_error"]) == (0, pytest.approx(made["audit"]["max_error"]))


def test_status_3_means_the_requested_eps_did_not_hold(capsys):
    assert run(capsys, "project in.zarr --out a.zarr --k 4")[0] == 0
    assert run(capsys, "audit a.zarr --eps 0.1")[0] == 3
    assert run(capsys, "project in.zarr --out b.zarr --k 4 --eps 0.1")[0] == 3


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("project none*.nc --out s.zarr", "No file matches"),
        ("project in.zarr --out s.zarr --var pr", "no variable 'pr'"),
        ("project in.zarr --out s.zarr --eps 1", "eps must"),
        ("project in.zarr --out s.zarr --eps -0.1", "eps must"),
        ("project in.zarr --out s.zarr --eps nan", "eps must"),
        ("project in.zarr --out s.zarr --eps 1e-200", "eps"),
        ("project in.zarr --out s.zarr --k 0", "k must"),
        ("project in.zarr --out s.zarr --k 2.5", "--k"),
        ("project in.zarr --out s.zarr --seed -1", "seed must"),
        ("project in.zarr --out s.zarr --seed x", "--seed"),
        ("project in.zarr --out s.zarr --kind sparse", "--kind"),
        ("project in.zarr --out s.zarr --memory lots", "memory must"),
        ("project in.zarr --out s.zarr --memory 10MB", "budget is 10 MB"),
        ("project in.zarr --out s.zarr --workers 0", "workers must"),
        ("project in.zarr --out s.zarr --sel time", "--sel"),
        ("project in.zarr --out s.zarr --weights none.nc", "No file matches"),
        ("project one.nc --out s.zarr", "at least 2 samples"),
        ("project in.zarr --out thesis --overwrite", "not a sketch"),
        ("project in.zarr --out one.nc --overwrite", "not a sketch"),
        ("project in.zarr --out one.nc/s.zarr", "Cannot create"),
        ("project in.zarr --out in.zarr --overwrite", "overlaps the input"),
        ("project in.zarr --out in.zarr/s.zarr", "overlaps the input"),
        ("project in.zarr", "--out"),
        ("plan thesis", "holds no NetCDF"),
        ("audit in.zarr", "not a sketch"),
        ("audit s.zarr", "no sketch"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(capsys, folder, command, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    status, out, err = run(capsys, command)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert contents() == before


def test_a_plain_matrix(capsys):
    np.save("x.npy", np.random.default_rng(0).random((9, 70)))
    assert json.loads(run(capsys, "project x.npy --out s.zarr -k 5 --json")[1])["n_features"] == 70


WATCHED = """
import gc, sys
from ensketch.cli.app import main
from ensketch.cli.opening import Opening
opened = Opening.open
Opening.open = lambda *given: print(gc.isenabled(), gc.get_freeze_count()) or opened(*given)
sys.exit(main())
"""


def test_the_collector_skips_imports_only_in_the_commands_own_process(capsys):
    said = subprocess.check_output([sys.executable, "-c", WATCHED, "plan", "in.zarr"], text=True)
    collecting, frozen = said.split()[:2]
    assert collecting == "True"
    assert int(frozen) > 10_000
    before = gc.get_freeze_count()
    assert run(capsys, "plan in.zarr")[0] == 0
    assert gc.isenabled()
    assert gc.get_freeze_count() <= before
