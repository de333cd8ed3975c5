"""What analyses share: reads of the source within a run, and the sketch's leading axes."""

import shutil
import threading
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.cli.app import main
from ensketch.engine import product_pass, products
from ensketch.engine.lockstep import in_lockstep
from ensketch.engine.memory import Share
from ensketch.figures.sheet import Sheet
from ensketch.framework import axes, together
from ensketch.linalg import principal, refining
from ensketch.linalg.krylov import spanning_axes
from ensketch.reporting import sections
from ensketch_storage.errors import InputError
from ensketch_storage.zarr_chunks import ZarrArray

RUN = ["run", "tas.zarr", "--out=out.zarr", "--k=600", "--no-report"]
MAPPED = {"eof": es.eof, "mssa": es.mssa, "bcm": es.bcm, "regimes": es.regimes}


def red_rows(n, d, seed=0):
    """Modes whose variances fall off as 1/rank, with a cycle and two regimes, in noise."""
    rng = np.random.default_rng(seed)
    series = rng.standard_normal((n, 100))
    series[:, 2:4] += 3 * np.sin(np.arange(n)[:, None] * np.pi / 8 + [0, np.pi / 2])
    series[:, 5] += 8 * (rng.random(n) < 0.3)
    patterns = rng.standard_normal((100, d)) / np.sqrt(1 + np.arange(100))[:, None]
    return (280 + series @ patterns + rng.standard_normal((n, d))).astype("f4")


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """A source of one chunk that counts as large, and a list that grows each time it is read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
    monkeypatch.setattr(together, "SHARED_READS", Share(1, least=1e12))
    time = {"time": xr.date_range("2000-01", periods=240, freq="MS")}
    data = xr.Dataset({"tas": (("time", "y", "x"), red_rows(240, 900).reshape(-1, 30, 30))}, time)
    data.to_zarr("tas.zarr", encoding={"tas": {"chunks": (240, 30, 30)}}, consolidated=False)
    reads, real = [], ZarrArray.decode

    def decode(self, *arguments):
        reads.extend([1] * (len(self.shape) == 3))
        return real(self, *arguments)

    monkeypatch.setattr(ZarrArray, "decode", decode)
    return reads


@pytest.mark.parametrize("flags", [[], ["--anomaly=month"]])
def test_a_run_reads_the_source_at_most_four_times_and_agrees_with_the_commands(decoded, flags):
    assert main(RUN + flags) == 0
    assert 3 <= len(decoded) <= 4
    sketch = es.open_sketch("out.zarr")
    decoded.clear()
    for name, analysis in MAPPED.items():
        alone, shared = analysis(sketch, save=False), sketch.load(name)
        maps = "regression" if name == "eof" else "patterns"
        np.testing.assert_allclose(shared[maps], alone[maps], atol=1e-4 * abs(alone[maps]).max())
    assert len(decoded) >= 6


def test_analyses_take_turns_where_memory_is_short(decoded, monkeypatch):
    monkeypatch.setattr(together, "SHARED_READS", Share(0))
    assert main([*RUN, "--analyses=bcm,regimes"]) == 0
    assert len(decoded) == 3


def test_a_run_with_room_draws_on_a_thread_and_writes_the_page_of_a_report(decoded, monkeypatch):
    monkeypatch.setattr(together, "SIDE_WORK", Share(0, least=2e9))
    monkeypatch.setattr(sections, "_LEAST_VALUES", 0)
    threads, png = [], Sheet.png
    monkeypatch.setattr(Sheet, "png", lambda s: threads.append(threading.get_ident()) or png(s))
    assert main([*RUN[:-1], "--analyses=regimes,dimension", "--workers=2", "--memory=50GB"]) == 0
    assert len(threads) == 3
    assert len(set(threads) - {threading.get_ident()}) == len(set(threads)) == 1
    assert es.report("out.zarr").read_bytes() == Path("out.report.html").read_bytes()


def test_a_job_that_can_wait_ends_while_the_others_are_answered():
    order, second_round = [], threading.Event()

    def patient(ask):
        answer = ask("last")
        order.append(second_round.wait(60))
        return answer

    def answer_all(questions):
        if "second" in questions.values():
            second_round.set()
        return {number: each.upper() for number, each in questions.items()}

    jobs = [patient, lambda ask: ask("first") + ask("second"), lambda ask: ask("last") + ask("too")]
    found = in_lockstep(jobs, answer_all, "last".__eq__)
    assert (found, order) == (["LAST", "FIRSTSECOND", "LASTTOO"], [True])


@pytest.fixture
def widths(monkeypatch):
    """For each pass, the number of maps that it makes."""
    found, real = [], product_pass.sweep_tiles

    def sweep_tiles(*arguments):
        found.append(arguments[-1].coefficients.shape[1])
        return real(*arguments)

    monkeypatch.setattr(product_pass, "sweep_tiles", sweep_tiles)
    return found


def test_equal_columns_of_a_shared_read_are_multiplied_once(widths):
    rows, columns = red_rows(20, 30), np.random.default_rng(0).standard_normal((20, 5))
    matrix, parts = es.open_ensemble(rows).matrix, [columns[:, :4], columns[:, [4, 2, 1, 2]]]
    jobs = [partial(products.transposed_product, matrix, each) for each in parts]
    for found, part in zip(product_pass.sharing_reads(jobs), parts, strict=True):
        np.testing.assert_allclose(found, part.T @ rows, atol=1e-4)
    assert widths == [5]


def test_a_shared_read_that_fails_does_so_for_each_job_and_no_other():
    rows = red_rows(20, 30)
    sound = es.open_ensemble(rows).matrix
    changed = replace(sound, digest=(1, 2, 3))

    def total(matrix):
        try:
            return products.transposed_product(matrix, np.ones((20, 1)))[0]
        except InputError as error:
            return str(error)

    first, second, third = product_pass.sharing_reads(
        [lambda each=each: total(each) for each in (changed, sound, changed)]
    )
    assert "have changed" in first
    assert third == first
    np.testing.assert_allclose(second, rows.sum(axis=0, dtype="f8"), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-18, 1, 1e15])
def test_spanning_axes_hold_the_leading_variance_whatever_rows_lie_between(unit):
    matrix, marked = red_rows(500, 400) * np.float32(unit), np.arange(500) % 4 > 0
    found, scores = spanning_axes(matrix, 32, marked)
    centred = matrix[marked] - matrix[marked].mean(axis=0, dtype="f8")
    variances = np.linalg.svd(centred, compute_uv=False) ** 2 / (len(centred) - 1)
    np.testing.assert_allclose(found.variances[:8], variances[:8], rtol=1e-4)
    assert found.variances.sum() > 0.98 * variances[:32].sum()
    assert found.total == pytest.approx(variances.sum(), rel=1e-5, abs=0)
    np.testing.assert_allclose(found.axes.T @ found.axes, np.eye(32), atol=1e-5)
    np.testing.assert_allclose(scores, centred @ found.axes, atol=1e-3 * unit)
    alone = spanning_axes(matrix[marked], 32, np.ones(len(centred), bool))[0]
    np.testing.assert_array_equal(alone.axes, found.axes)
    streamed = spanning_axes(da.from_array(matrix, (130, -1)), 32, marked)
    np.testing.assert_allclose(streamed[1][:, :8], scores[:, :8], atol=0.02 * unit)


@pytest.mark.parametrize("rank", [0, 3])
def test_spanning_axes_stop_at_the_rank(rank):
    rng = np.random.default_rng(0)
    matrix = 5 + rng.standard_normal((200, rank)) * [1, 1e-2, 1e-4][:rank] @ rng.random((rank, 150))
    assert spanning_axes(matrix, 32, np.ones(200, bool))[0].axes.shape == (150, rank)


@pytest.fixture
def searches(monkeypatch):
    """A list that grows with each search for axes, which small sketches now take too."""
    monkeypatch.setattr(principal, "_DIRECT", 100)
    monkeypatch.setattr("ensketch.analyses.mssa.channels._FEW_SAMPLES", 0)
    monkeypatch.setattr("ensketch.analyses.mssa.channels._FEW_VALUES", 0)
    calls = []
    monkeypatch.setattr(axes, "spanning_axes", lambda *a: (calls.append(1), spanning_axes(*a))[1])
    return calls


def test_eof_and_mssa_start_from_one_product(decoded, searches, widths, monkeypatch):
    monkeypatch.setattr(refining.Reader, "_route", lambda *_: "rows")
    assert main([*RUN, "--analyses=eof,mssa"]) == 0
    assert len(searches) == 1
    assert axes.SHARED_AXES < widths[0] < axes.SHARED_AXES + 8


@pytest.mark.parametrize(("slope", "widest"), [(1.5, 24), (0.4, 64)])
def test_steps_are_narrow_only_where_that_converges(searches, monkeypatch, slope, widest):
    monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
    monkeypatch.setattr(refining, "_NEAR", 0.9)
    monkeypatch.setattr(refining.Reader, "_route", lambda *_: "rows")
    steps, real = [], products.across_rows
    monkeypatch.setattr(products, "across_rows", lambda *a: steps.append(a[3].shape[1]) or real(*a))
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((size, 599)))[0] for size in (600, 2000))
    rows = (left * np.arange(1, 600) ** (-slope / 2) @ right.T).astype("f4")
    result = es.eof(es.project(rows, k=520, audit=False))
    _, sizes, maps = np.linalg.svd(rows - rows.mean(axis=0, dtype="f8"), full_matrices=False)
    assert (steps[0], max(steps)) == (24, widest)
    np.testing.assert_allclose(result["explained_variance"], sizes[:10] ** 2 / 599, rtol=5e-4)
    assert np.abs(np.vecdot(result["components"].values, maps[:10])).min() > 1 - 5e-4


@pytest.fixture
def store(tmp_path):
    rows = red_rows(300, 700)
    xr.DataArray(rows, dims=("time", "cell"), name="x").to_netcdf(tmp_path / "x.nc")
    es.project(tmp_path / "x.nc", k=520, store=tmp_path / "sketch.zarr", audit=False)
    return tmp_path / "sketch.zarr"


PAIRS = {
    "all samples": (es.eof, lambda *a, **k: es.mssa(*a, 8, 4, surrogates=0, maps=False, **k)),
    "training samples": (
        lambda *a, **k: es.bcm(*a, n_axes=8, patterns=False, **k),
        lambda *a, **k: es.regimes(*a, n_axes=8, patterns=False, **k),
    ),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_kept_axes_spare_a_search_and_change_no_bit(store, searches, pair):
    first, second = PAIRS[pair]
    before = set(store.rglob("*"))
    fresh = second(store, save=False)
    assert (set(store.rglob("*")), len(searches)) == (before, 1)
    first(store)
    xr.testing.assert_identical(second(store), fresh)
    assert len(searches) == 2


def test_axes_that_are_damaged_or_answer_another_question_are_found_again(store, searches):
    bcm = PAIRS["training samples"][0]
    fresh, (file,) = bcm(store), (store / ".ensketch/axes").iterdir()
    data = bytearray(kept := file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    xr.testing.assert_identical(bcm(store), fresh)
    bcm(store, independent=True)  # which holds out other samples
    es.project(store.parent / "x.nc", k=520, seed=1, store=store, overwrite=True, audit=False)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(kept)
    bcm(store)
    assert len(searches) == 4


def test_axes_stay_with_the_object_where_the_store_takes_none(store, searches):
    shutil.rmtree(store / ".ensketch")
    (store / ".ensketch").touch()  # unlike permissions, this stops root too
    sketch, (bcm, regimes) = es.open_sketch(store), PAIRS["training samples"]
    assert "not_saved" in bcm(sketch).attrs
    regimes(sketch)
    assert len(searches) == 1


def test_a_client_takes_a_large_graph_without_a_warning(client):
    matrix = es.open_ensemble(rows := red_rows(20, 30)).matrix
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 kB"}),
        warnings.catch_warnings(record=True, action="always") as told,
    ):
        total = products.transposed_product(matrix, np.ones((20, 1)))[0]
    assert not [each for each in told if "large graph" in str(each.message)]
    np.testing.assert_allclose(total, rows.sum(axis=0, dtype="f8"), rtol=1e-6)
