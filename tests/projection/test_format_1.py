"""Stores of the first release, with which tests/stored_numbers.py made format-1-results.zip."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch_storage.location import Location
from ensketch_storage.store import SketchStore
from stored_numbers import numbers


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1-results.zip"), tmp_path)
    return tmp_path


def training(folder, **options):
    return es.open_ensemble(folder / "source.nc", anomaly="month", **options)


@pytest.mark.parametrize("kind", ["fourier", "exact"])
def test_every_number_is_the_same(folder, kind):
    found = numbers(folder / f"{kind}.zarr", folder / "source.nc")
    expected = np.load(folder / f"{kind}.npz")
    assert found.keys() == set(expected)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-5, atol=1e-5, err_msg=name)


def test_it_is_not_appended_to(folder):
    with pytest.raises(es.InputError, match=r"earlier ensketch.*project it again"):
        es.append(folder / "fourier.zarr", folder / "source.nc")


def test_the_report_shows_every_result_and_approves_of_no_unasked_eps(folder):
    page = es.report(folder / "fourier.zarr", folder / "page.html").read_text()
    assert page.count("<img") == 6
    assert "changed by up to" in page
    assert "held within" not in page


def test_a_result_knows_its_raw_training_data(folder):
    modes, source = es.open_sketch(folder / "fourier.zarr").load("eof"), folder / "source.nc"
    scores = es.eof_scores(modes, source, training(folder, standardize=True))
    np.testing.assert_allclose(scores, modes["scores"], atol=1e-3)
    with pytest.raises(es.InputError, match="another sketch"):
        es.eof_scores(modes, source, training(folder))


def test_a_result_that_was_taken_out_of_its_store_still_applies(folder):
    store, source = folder / "fourier.zarr", folder / "source.nc"
    modes = xr.open_zarr(store, group="eof").load()
    for given in (store, training(folder, standardize=True)):
        np.testing.assert_allclose(es.eof_scores(modes, source, given), modes["scores"], atol=1e-3)
    with pytest.raises(es.InputError, match="another sketch"):
        es.eof_scores(modes, source, es.open_ensemble(source))


def test_a_changed_source_is_still_noticed(folder):
    (xr.load_dataarray(folder / "source.nc") + 1).to_netcdf(folder / "other.nc")
    with pytest.raises(es.InputError, match="or is other data"):
        es.audit(folder / "exact.zarr", source=folder / "other.nc")


def test_overwriting_takes_all_of_the_old_sketch_and_nothing_else(folder):
    store = folder / "fourier.zarr"
    (store / "eof/map.png").write_text("mine")
    es.project(np.eye(9), k=4, store=store, overwrite=True)
    es.project(np.eye(9), k=4, store=folder / "new.zarr")
    old, new = ({p.relative_to(s) for p in s.rglob("*")} for s in (store, folder / "new.zarr"))
    assert old ^ new == {Path("eof"), Path("eof/map.png")}


def test_an_open_sketch_never_reads_its_replacement(folder):
    store = folder / "fourier.zarr"
    old = es.open_sketch(store)
    es.project(training(folder), k=9, store=store, overwrite=True)
    with pytest.raises(es.InputError, match="not this sketch's"):
        old.projection.load()


def test_means_stamped_at_their_end_meet_the_climatology_that_was_fitted_to_such_stamps(folder):
    sketch, data = es.open_sketch(folder / "exact.zarr"), xr.load_dataset(folder / "source.nc")
    ends = data.indexes["time"]
    data["time_bnds"] = ("time", "side"), np.c_[ends.shift(-1, "MS"), ends]
    data["time"].attrs["bounds"] = "time_bnds"
    data.to_netcdf(folder / "cesm.nc")
    xr.testing.assert_allclose(sketch.transform(folder / "cesm.nc"), sketch.projection, atol=1e-4)
    with pytest.raises(es.InputError, match="now read differently"):
        es.audit(sketch, source=folder / "cesm.nc")


@pytest.mark.parametrize("lost", ["climatology/c/0/0", "order/row/c/0", "zarr.json"])
def test_a_repair_keeps_every_result(folder, lost):
    store, before = folder / "fourier.zarr", es.open_sketch(folder / "fourier.zarr")
    results, expected = before.results, before.projection.load()
    (store / lost).unlink()
    if lost == "zarr.json":  # without the root, only the files' dates tell that they are the same
        notes = SketchStore(Location.of(store)).notes
        notes.write("recipe", notes.read("recipe") | {"stamps": training(folder).stamps()})
    sketch = es.project(training(folder, standardize=True), k=9, store=store)
    assert sketch.results == results
    xr.testing.assert_allclose(sketch.projection, expected, atol=1e-4)
    modes = es.open_sketch(store).load("eof")
    scores = es.eof_scores(modes, folder / "source.nc", store)
    np.testing.assert_allclose(scores, modes["scores"], atol=1e-3)


def test_one_without_its_root_is_overwritten_but_for_a_users_array(folder):
    store = folder / "fourier.zarr"
    (store / "zarr.json").unlink()
    mine = xr.Dataset({"index": ("sample", np.arange(3))})
    mine.to_zarr(folder / "mine", consolidated=False)
    shutil.copytree(folder / "mine/index", store / "index")
    assert es.project(np.eye(9), k=4, store=store, overwrite=True).results == ["audit"]
    assert (store / "index/c/0").exists()
    assert not (store / "time").exists()
