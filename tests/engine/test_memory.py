import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from dask.utils import parse_bytes

import ensketch as es
from ensketch.cli.app import main
from ensketch.engine import lazy, memory
from ensketch.engine.budget import Budget, limits, local_threads, reserved
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import choose_tiling, fitting_tiling
from ensketch.engine.memory import Need, Share, TooLargeError, require
from ensketch.engine.scan import Scan

ANALYSES = {
    "eof": lambda data, **more: es.eof(data, 2, **more),
    "mssa": lambda data, **more: es.mssa(data, 5, 2, surrogates=0, **more),
    "dimension": lambda data, **more: es.correlation_dimension(data, **more),
    "bcm": lambda data, **more: es.bcm(data, 1, max_passes=3, **more),
    "regimes": lambda data, **more: es.regimes(data, n_axes=2, **more),
}
ON_SKETCH = ANALYSES | {
    "audit": lambda sketch, **more: es.audit(sketch, **more),
    "transform": lambda sketch, **more: sketch.transform(np.ones((3, 30)), **more),
}
ON_RAW = ANALYSES | {"project": lambda data, **more: es.project(data, k=8, **more)}


def named(refusal):
    return parse_bytes(re.search(r'memory="(.+?)"', str(refusal))[1])


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    raw = np.random.default_rng(0).standard_normal((80, 30))
    store = tmp_path_factory.mktemp("memory") / "sketch.zarr"
    return {"raw": raw, "sketch": es.project(raw, k=8, store=store)}


@pytest.fixture
def reads(monkeypatch):
    """An entry for each read of a source or of a stored sketch."""
    seen = []
    for owner, name in ((Scan, "__init__"), (lazy, "read_rows")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: seen.append(real) or real(*a))
    return seen


@pytest.mark.parametrize(
    ("given", "job"), [("sketch", job) for job in ON_SKETCH] + [("raw", job) for job in ON_RAW]
)
def test_a_refusal_comes_before_any_read_and_names_a_budget_that_is_accepted(
    inputs, reads, given, job
):
    run, data = (ON_SKETCH | ON_RAW)[job], inputs[given]
    vars(inputs["sketch"]).pop("data", None)  # its tasks hold an earlier test's `read_rows`
    with pytest.raises(TooLargeError, match=r"at least \d.* its budget is 10 MB") as refusal:
        run(data, memory="10MB")
    assert not reads
    run(data, memory=named(refusal.value))
    assert reads


def test_a_run_reports_lack_of_memory_as_a_failure(inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ensketch.analyses.dimension.work.need", lambda *_, **__: Need(1e15))
    zarr.create_array("in.zarr", data=inputs["raw"])
    assert main(["run", "in.zarr", "--out=out.zarr", "--no-report"]) == 2
    printed = capsys.readouterr()
    assert "dimension failed" in printed.err and "of memory" not in printed.out


@pytest.fixture
def holding(monkeypatch):
    """The process holds 100 MB, whatever it really does."""
    usage = type("Usage", (), {"rss": 100_000_000})
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: usage)


def test_the_need_and_the_budget_are_both_totals(holding):
    with limits(memory="50MB"), pytest.raises(TooLargeError) as refusal:
        require(Need(300e6, 100e6), "Thinking", "think less")
    assert str(refusal.value) == (
        "Thinking needs at least 590 MB of memory for the whole process, and its budget is 50 MB; "
        'pass memory="590 MB" (--memory 590MB), or think less.'
    )


@pytest.mark.parametrize("need", [0, 123_456_789, 849e6, 1.2345e9, 98.76e9, 3.21e12])
def test_the_named_budget_is_enough_and_not_lavish(holding, need):
    with limits(memory=1), pytest.raises(TooLargeError) as refusal:
        require(need, "Thinking")
    least = 100e6 + memory.LIBRARY_BYTES + need
    assert least + 10e6 < named(refusal.value) < 1.05 * least + 30e6


def test_a_job_runs_as_many_tasks_as_fit_and_shares_get_the_rest(holding):
    with limits(workers=8, memory=100e6 + memory.LIBRARY_BYTES + 550e6):
        require(Need(200e6, 100e6), "Thinking")
        assert (local_threads(), Share(1 / 2).bytes(), Share(1, 7).bytes()) == (3, 25e6, 7)
    assert reserved() is None


def test_only_a_pass_outside_an_admitted_job_is_refused():
    matrix, spent = es.open_ensemble(np.ones((50, 40))).matrix, Budget(2, 10**8, 2 * 10**8)
    assert fitting_tiling(matrix, Demand(), spent) is None
    with limits(memory=1), pytest.raises(TooLargeError):
        choose_tiling(matrix, Demand(), spent)
    with limits():
        require(0, "Thinking")
        assert choose_tiling(matrix, Demand(), spent).threads == 1


MEASURED = r"""
import re, ensketch as es

def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])

def job(memory):
    es.eof("wide.zarr", 1, max_reads=5, memory=memory)

try:
    job("1MB")
except es.InputError as refusal:
    budget = re.search('memory="(.+?)"', str(refusal))[1]
job(budget)
within = peak()
job("20GB")
print(budget.replace(" ", ""), within, peak())
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux to see the peak")
def test_the_measured_peak_keeps_to_the_named_budget(tmp_path):
    # With room, a step takes 64 vectors and several steps are kept: about 1.4 times the budget.
    values = np.random.default_rng(0).random((128, 250_000), "f4")
    zarr.create_array(tmp_path / "wide.zarr", data=values, chunks=(8, 50_000), compressors=None)
    done = subprocess.run(
        [sys.executable, "-c", MEASURED], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    budget, within, unbounded = map(parse_bytes, done.stdout.split())
    assert within < budget < unbounded
