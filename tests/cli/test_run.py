"""`ensketch run` and its file, `submit --dry-run`, and signals."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

import ensketch as es
from ensketch.cli.app import main
from ensketch_storage.results import Results

FILE = """
source = "tas_*.nc"
out = "out.zarr"
k = 16
seed = 3
anomaly = ["month"]
sel = {time = "2000:2003"}
analyses = ["eof", "dimension"]
no-report = true

[eof]
n_modes = 2
refine = false
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    time_axis = {"time": xr.date_range("2000-01", periods=60, freq="MS")}
    for member in (1, 2):
        values = np.random.default_rng(member).standard_normal((60, 6, 8), np.float32)
        xr.Dataset({"tas": (("time", "y", "x"), values)}, time_axis).to_netcdf(f"tas_r{member}.nc")
    Path("run.toml").write_text(FILE)


def test_flags_win_over_the_file_and_the_stores_copy_makes_the_same_again(capsys):
    assert main(["run", "--config=run.toml", "--seed=0", "--option=eof.n-modes=3", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["n_samples"], facts["k"], facts["seed"]) == (96, 16, 0)
    first = es.open_sketch("out.zarr")
    assert first.load("eof").sizes["mode"] == 3
    assert main(["run", "--config=out.zarr/run.toml", "--out=new/again.zarr"]) == 0
    again = es.open_sketch("new/again.zarr")
    assert again.projection.equals(first.projection)
    assert again.load("eof").identical(first.load("eof"))
    assert "<html" in Path("new/again.report.html").read_text()


def test_a_rerun_redoes_only_the_analyses_that_differ_or_are_damaged(monkeypatch, capsys):
    saved, real = [], Results.save
    monkeypatch.setattr(Results, "save", lambda *a: (saved.append(a[1]), real(*a)))

    def rerun(*flags):
        saved.clear()
        assert main(["run", "--config=run.toml", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)["eof"]

    first = rerun()
    assert (rerun(), saved) == (first, [])
    Path("out.zarr/eof/scores/c/0/0").unlink()
    assert (rerun(), saved) == (first, ["eof"])
    rerun("--option=dimension.theiler=2")
    assert saved == ["correlation_dimension"]


@pytest.mark.parametrize("anomaly", ["mean", "trend"])
def test_a_trend_that_dominates_is_printed_before_the_analyses(anomaly, capsys):
    data = xr.load_dataset("tas_r1.nc")
    (data + xr.DataArray(np.linspace(-3, 3, 60), dims="time")).to_netcdf("warming.nc")
    command = ["run", "warming.nc", "--out=out.zarr", "--analyses=eof", "--no-report"]
    assert main([*command, f"--anomaly={anomaly}"]) == 0
    above = capsys.readouterr().out.partition("\n\neof\n")[0]
    assert main([*command, f"--anomaly={anomaly}", "--json"]) == 0
    told = json.loads(capsys.readouterr().out)["warnings"]
    assert ["linear trend was not removed" in text for text in told] == [True] * (anomaly == "mean")
    assert above.split("\n\nWarning: ")[1:] == told


def test_one_failed_analysis_does_not_cost_the_others(capsys):
    assert (
        main(["run", "--config=run.toml", "--analyses=mssa,dimension", "--option=mssa.window=999"])
        == 2
    )
    assert "mssa failed" in capsys.readouterr().err
    assert "correlation_dimension" in es.open_sketch("out.zarr").results


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("anomaly", "anomoly", "did you mean 'anomaly'"),
        ("[eof]", "[eofs]", "did you mean 'eof'"),
        ("n_modes", "n_mode", "--n-modes"),
        ("k = 16", 'k = "many"', "many"),
        ("k = 16", "k = 16 16", "line 4"),
        ('"dimension"', '"pca"', "not 'pca'"),
        ('out = "out.zarr"', "", "--out"),
    ],
)
def test_mistakes_in_the_file_are_named_before_any_work(old, new, message, capsys):
    Path("run.toml").write_text(FILE.replace(old, new))
    for prefix in ([], ["submit", "--cluster=slurm", "--dry-run", "--"]):
        assert main([*prefix, "run", "--config=run.toml"]) == 2
        assert message in capsys.readouterr().err
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize(
    ("flags", "header", "added"),
    [
        (["--cores=4", "--memory=10GB"], "--cpus-per-task=4", ["--workers=4", "--memory=9000MB"]),
        (
            ["--jobs=3", "--cores=4"],
            "--cpus-per-task=2",
            ["--cluster=slurm", "--jobs=3", "--cluster-option=cores=4"],
        ),
        (
            ["--workers=20", "--memory=8GB"],
            "--cpus-per-task=2",
            ["--cluster=slurm", "--jobs=3"]
            + [f"--cluster-option={x}" for x in ("memory=8GB", "cores=8", "memory=8000000000")],
        ),
    ],
)
def test_a_dry_run_prints_the_script_and_leaves_nothing(flags, header, added, capsys):
    before, command = set(Path().iterdir()), ["run", "a b;$(c)*.nc", "--out", "it's.zarr"]
    assert main(["submit", "--cluster=slurm", "--dry-run", *flags, "--", *command]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert f"#SBATCH {header}" in lines
    assert shlex.split(lines[-1])[5:] == command + added
    assert set(Path().iterdir()) == before


def test_a_credential_never_reaches_a_job_script(capsys):
    command = ["run", "s3://key:hid/den@bucket/tas.zarr", "--out=out.zarr"]
    assert main(["submit", "--cluster=slurm", "--dry-run", "--", *command]) == 2
    assert "hid/den" not in "".join(capsys.readouterr())


STUCK = """
import sys, time
from ensketch.cli.app import main
from ensketch.cli import stopping
from ensketch.engine.projection import Projection
stopping._GRACE_SECONDS = 0.3
Projection._project = lambda *_: (print("reading", flush=True), time.sleep(600))
sys.exit(main(["run", "--config=run.toml"]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_even_a_stuck_run_which_listened_on_nothing(number):
    with subprocess.Popen(
        [sys.executable, "-c", STUCK],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert run.stdout.readline() == "reading\n"
        assert not psutil.Process(run.pid).net_connections("inet")
        assert not psutil.Process(run.pid).children()
        run.send_signal(number)
        said = run.communicate(timeout=30)[1]
    assert run.returncode == 128 + number
    assert "run the same command again" in said
    assert "Traceback" not in said
    assert main(["run", "--config=run.toml", "--analyses=none"]) == 0
