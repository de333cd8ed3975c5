import numpy as np
import pytest
from scipy.spatial.distance import pdist

import ensketch as es
from climate import CountingStore, assert_audited, temperatures
from ensketch.engine import pairs
from ensketch.engine.budget import budget
from ensketch.kernels import fourier
from ensketch.projection import auditing, distortion

X = np.random.default_rng(0).standard_normal((300, 3000)).astype("f4")


def test_the_projection_checks_a_sample_with_neighbours():
    sketch = es.project(X, eps=0.3)
    audit = sketch.audit
    assert audit["pairs"] == audit.sizes["pair"] >= 2000
    assert audit["neighbours"] == (audit["j"] - audit["i"] == 1).sum() >= 30
    assert_audited(audit, X.astype("f8"))
    assert_audited(audit.assign(true=audit["projected"]), sketch.projection.values.astype("f8"))
    assert audit["max_error"] == abs(audit["projected"] / audit["true"] - 1).max()
    assert (audit["violations"], audit["histogram"].sum()) == (0, audit["pairs"])
    assert audit["expected_histogram"].sum() == pytest.approx(audit["pairs"].item())
    assert audit["rms_error"] == pytest.approx(audit["expected_rms_error"].item(), rel=0.25)
    assert "a sample of" in audit.attrs["summary"]


def test_few_samples_are_all_checked():
    assert es.project(X[:30], k=50).audit["pairs"] == 435


def test_enough_pairs_remain_when_most_samples_are_empty():
    assert es.project(np.where(np.arange(300)[:, None] % 3, np.nan, X), k=9).audit["pairs"] >= 2000


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_any_number_of_pairs(count):
    audit = es.audit(es.project(X, k=64), pairs=count)
    assert audit["pairs"] == len({*zip(audit["i"].values, audit["j"].values, strict=True)}) == count
    assert_audited(audit, X.astype("f8"))


def test_all_pairs_in_blocks_and_on_disk(monkeypatch, scratch_folders):
    monkeypatch.setattr(pairs, "HEIGHT", 70)
    monkeypatch.setattr(auditing, "HEIGHT", 70)
    monkeypatch.setattr(pairs, "_SEGMENT_VALUES", 50_000)
    monkeypatch.setattr(distortion, "MOST_LISTED", 10_000)
    x = np.tile(X, 5)
    sketch = es.project(x, k=400)
    audit = es.audit(sketch, "all", eps=0.2, memory=budget().held + 120_000_000)
    assert scratch_folders
    errors = abs(pdist(sketch.projection.values, "sqeuclidean") / (5 * pdist(X, "sqeuclidean")) - 1)
    assert (audit["pairs"], audit["violations"]) == (len(errors), (errors > 0.2).sum())
    assert audit["max_error"] == pytest.approx(errors.max())
    assert 0 < (abs(audit["error"]) > 0.2).sum() == audit["violations"]
    assert audit.sizes["pair"] < len(errors)


def test_an_audit_reads_each_chunk_once(tmp_path):
    temperatures(3, 60).drop_vars("member").to_zarr(
        tmp_path, encoding={"tas": {"chunks": (1, 9, 3, 8)}}, consolidated=False
    )
    store = CountingStore(tmp_path)
    es.audit(es.project(store, k=9), "all")
    assert set(store.reads.values()) == {2}


def test_identical_and_unresolvable_pairs_are_counted_apart():
    x = 1e4 + X[:20]
    x[1] = x[2] = x[0]
    x[4] = x[3]
    x[4, 0] = np.nextafter(x[3, 0], np.inf)
    audit = es.project(x, eps=0.4).audit
    assert [audit[name] for name in ("identical", "unresolved", "violations")] == [3, 1, 0]
    assert audit["max_error"] < 0.4
    assert_audited(audit, x.astype("f8"))


def test_constant_data_has_nothing_to_violate():
    audit = es.project(es.open_ensemble(np.full((9, 500), 3.3), anomaly="mean"), k=20).audit
    assert (audit["identical"], audit["violations"], audit["max_error"]) == (36, 0, 0)


@pytest.mark.parametrize("fault", ["no signs", "wrong scale"])
def test_a_broken_operator_fails(monkeypatch, fault):
    signs = fourier.Fourier._signs
    broken = np.abs if fault == "no signs" else lambda values: 1.3 * values
    monkeypatch.setattr(fourier.Fourier, "_signs", lambda *arguments: broken(signs(*arguments)))
    smooth = np.repeat(X[:40, :4], 2000, axis=1)
    assert es.project(smooth, eps=0.3).audit["violations"] > 0


def test_a_wrong_row_is_found():
    sketch = es.project(X, eps=0.3)
    sketch.arrays["projection"].values[123] = np.nan
    assert es.audit(sketch, "all")["violations"] == 299


@pytest.mark.parametrize("later", [{"pairs": 1}, {"pairs": "all", "eps": 0.99}])
def test_a_violation_stays_known(tmp_path, later):
    data, store = np.random.default_rng(0).standard_normal((60, 900)), tmp_path / "s"
    worst = es.project(data, k=150, eps=0.3, store=store).audit["max_error"].item()
    assert worst > 0.3
    second = es.audit(store, source=data, **later)
    assert not second["violations"]
    assert f"An earlier audit found a change of {100 * worst:.3g}%" in second.attrs["summary"]
    (store / "order/row/c/0").unlink()
    assert es.project(data, k=150, eps=0.3, store=store).audit["violations"] > 0
    assert ">No.<" in es.report(store, tmp_path / "page.html").read_text()


def test_without_eps_the_verdict_is_the_measured_change(tmp_path):
    sketch = es.project(np.random.default_rng(0).standard_normal((60, 900)), k=20)
    change = f"changed by up to {sketch.audit['max_error'].item():.0%}"
    page = es.report(sketch, tmp_path / "page.html").read_text()
    assert change in sketch.audit.attrs["summary"]
    assert change in page
    assert "Yes." not in page
    assert "held within" not in page


def test_an_open_sketch_learns_of_a_violation_that_was_found_through_its_path(tmp_path):
    sketch = es.project(X[:40], k=20, store=tmp_path)
    assert not sketch.audit.attrs["eps_requested"]
    es.audit(tmp_path, "all", eps=0.1, source=X[:40])
    assert sketch.audit["violations"] > 0
    assert ">No.<" in es.report(sketch, tmp_path / "page.html").read_text()


def test_a_violation_that_could_not_be_saved_stays_known(tmp_path, monkeypatch):
    sketch = es.project(X[:40], k=20, store=tmp_path)
    monkeypatch.setattr("ensketch_storage.results.Results._replace", lambda *_: 1 / 0)
    assert "not saved" in es.audit(sketch, "all", eps=0.1).attrs["summary"]
    assert "An earlier audit" in es.audit(sketch, "all").attrs["summary"]


def test_a_larger_error_without_an_eps_does_not_hide_a_broken_one():
    sketch = es.project(X[:40], k=200, audit=False)
    assert es.audit(sketch, 50, eps=0.05)["violations"] > 0
    sketch.arrays["projection"].values[3] *= 9
    assert es.audit(sketch, "all")["violations"] > 0
    assert sketch.audit["eps"] == 0.05
