"""No chunk, result or call mixes the numbers of two sketches."""

import shutil

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import temperatures
from ensketch.cli.app import main
from ensketch_storage.results import Results

DATA = temperatures(steps=48)
GAPPY = DATA.where((DATA["time"] != DATA["time"][3]) | (DATA["lat"] + DATA["lon"] != 15))


def sketch_of(data=GAPPY, k=8, seed=0, kind="fourier", store=None, **options):
    ensemble = es.open_ensemble(data, **{"anomaly": "month"} | options)
    return es.project(ensemble, k=k, seed=seed, kind=kind, store=store, overwrite=True)


OTHER_DATA = [
    {"data": GAPPY + 1},
    {"standardize": True},
    {"weights": None},
    {"missing": "mean"},
    {"anomaly": "mean"},
    {"anomaly": "month,trend"},
    {"base_period": (2000, 2001)},
]
OTHER_OPERATOR = [{"seed": 1}, {"kind": "gaussian"}]


@pytest.fixture(scope="module")
def found():
    sketch = sketch_of()
    return sketch, {
        "refined": es.eof(sketch, 2),
        "rough": es.eof(sketch, 2, refine=False),
        "mssa": es.mssa(sketch, 6, 2, surrogates=0),
        "bcm": es.bcm(sketch, 1),
        "regimes": es.regimes(sketch),
    }


@pytest.mark.parametrize("change", [*OTHER_DATA, *OTHER_OPERATOR], ids=lambda c: next(iter(c)))
def test_a_result_is_used_only_with_its_own_sketch(found, change):
    results, other = found[1], sketch_of(**change)
    on_the_grid = [
        lambda: es.eof_scores(results["refined"], DATA, other),
        lambda: es.mssa_reconstruction(results["mssa"], other),
        lambda: es.eof_reconstruction(
            results["refined"], scores=es.eof_scores(es.eof(other, 2), DATA, other)
        ),
    ]
    in_its_space = [
        lambda: es.eof_scores(results["rough"], DATA, other),
        lambda: es.apply_bcm(results["bcm"], DATA, sketch=other),
        lambda: es.apply_bcm(results["bcm"], other.transform(DATA)),
        lambda: es.apply_regimes(results["regimes"], other.projection),
        lambda: other.save("bcm", results["bcm"]),
    ]
    for call in on_the_grid + in_its_space:
        if call in on_the_grid and change in OTHER_OPERATOR:
            assert call().sizes["sample"] == 96
        else:
            with pytest.raises(es.InputError, match="another sketch"):
                call()


def test_the_same_data_is_known_in_any_chunks_stored_or_not(tmp_path):
    stored = sketch_of(standardize=True, store=tmp_path)
    chunked = sketch_of(GAPPY.chunk(time=5, lat=2), standardize=True)
    assert stored.identity == chunked.identity == es.open_sketch(tmp_path).identity


@pytest.mark.parametrize("reopened", [False, True])
def test_an_open_sketch_never_reads_its_replacement(tmp_path, reopened):
    old = sketch_of(store=tmp_path)
    old = es.open_sketch(tmp_path) if reopened else old
    es.eof(sketch_of(seed=1, store=tmp_path), 2)
    for read in (old.projection.load, lambda: old.transform(DATA), lambda: old.load("eof")):
        with pytest.raises(es.InputError, match="replaced"):
            read()
    assert "eof" not in old.results


@pytest.mark.parametrize(
    "part", ["projection", "climatology", "audit/error/c", "field_0/cell_fill/c"]
)
def test_a_half_copied_store_is_refused_and_repaired(tmp_path, part):
    expected = sketch_of(missing="mean", store=tmp_path / "a")
    expected = expected.projection.load(), expected.audit
    sketch_of(2 * GAPPY, missing="mean", seed=1, store=tmp_path / "b")
    shutil.copytree(tmp_path / "b" / part, tmp_path / "a" / part, dirs_exist_ok=True)
    with pytest.raises(es.InputError, match=r"not this sketch's|damaged"):
        es.open_sketch(tmp_path / "a").load("audit")
    es.project(es.open_ensemble(GAPPY, anomaly="month", missing="mean"), k=8, store=tmp_path / "a")
    repaired = es.open_sketch(tmp_path / "a")
    xr.testing.assert_identical(repaired.projection, expected[0])
    xr.testing.assert_allclose(repaired.audit, expected[1])


def test_a_result_left_by_another_sketch_is_not_shown_and_gives_way(tmp_path):
    es.correlation_dimension(sketch_of(store=tmp_path / "a"))
    sketch_of(seed=1, store=tmp_path / "b")
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    sketch = es.open_sketch(tmp_path / "a")
    assert sketch.results == ["audit"]
    with pytest.raises(es.InputError, match="another sketch"):
        sketch.load("correlation_dimension")
    made = es.correlation_dimension(sketch)
    xr.testing.assert_identical(es.open_sketch(tmp_path / "a").load("correlation_dimension"), made)


@pytest.mark.parametrize("error", [PermissionError(13, "Permission denied"), MemoryError()])
def test_a_result_that_cannot_be_saved_comes_back(tmp_path, monkeypatch, error):
    def refuse(*_):
        raise error

    np.save(tmp_path / "x.npy", np.eye(9))
    sketch = es.project(tmp_path / "x.npy", k=4, store=tmp_path / "s")
    monkeypatch.setattr(Results, "save", refuse)
    assert "It was not saved" in es.eof(sketch, 2).attrs["summary"]
    assert main(["eof", str(tmp_path / "s")]) == 0
    run = ["run", str(tmp_path / "x.npy"), "--k=4", f"--out={tmp_path / 's'}", "--no-report"]
    assert main([*run, "--analyses=eof"]) == 1


def test_a_source_that_goes_is_missed_alike_by_an_open_and_a_reopened_sketch(tmp_path):
    DATA.to_netcdf(tmp_path / "tas.nc")
    sketches = [es.project(tmp_path / "tas.nc", k=8, store=at) for at in (None, tmp_path / "s")]
    (tmp_path / "tas.nc").unlink()
    for sketch in (*sketches, tmp_path / "s"):
        assert es.eof(sketch, 2).attrs["source_missing"]
        with pytest.raises(es.InputError, match="is gone"):
            es.audit(sketch)
