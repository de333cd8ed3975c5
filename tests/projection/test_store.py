import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import ensketch as es
from climate import member_files, temperatures
from ensketch.kernels import fourier
from ensketch.sketch.preparation import SourceMissing

DATA = temperatures().where(lambda x: x["lon"] > 0)


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "in").mkdir()
    ensemble = es.open_ensemble(member_files(DATA, tmp_path / "in"), anomaly="month")
    return es.project(ensemble, k=10, store=tmp_path / "s.zarr")


@pytest.mark.filterwarnings("error")
def test_round_trip(stored, tmp_path):
    opened = es.open_sketch(tmp_path / "s.zarr")
    xr.testing.assert_identical(opened.projection, stored.projection)
    xr.testing.assert_identical(opened.audit, stored.audit)
    np.testing.assert_array_equal(opened.weights, stored.weights)
    assert repr(opened) == repr(stored)
    plain = xr.open_zarr(tmp_path / "s.zarr")
    np.testing.assert_array_equal(plain["projection"], stored.projection)
    np.testing.assert_array_equal(plain["projection"]["time"], stored.projection["time"])
    assert plain.attrs["format_version"] == 2
    es.audit(opened, 5)
    assert xr.open_zarr(tmp_path / "s.zarr", group="audit")["pairs"] == 5


def test_plain_zarr_checks_the_checksum_too(stored, tmp_path):
    chunk = tmp_path / "s.zarr/projection/c/0/0"
    chunk.write_bytes(b"\1\2" + chunk.read_bytes()[2:])
    with pytest.raises(es.InputError, match="corrupt"):
        es.open_sketch(tmp_path / "s.zarr").projection.load()
    with pytest.raises(ValueError, match="checksum"):
        zarr.open_array(tmp_path / "s.zarr/projection")[:]


@pytest.mark.parametrize(
    "lost", ["zarr.json", "projection/c/0/0", "time/c/0", "field_0/cell_used/c/0/0"]
)
def test_a_store_with_a_file_missing_is_refused(stored, tmp_path, lost):
    (tmp_path / "s.zarr" / lost).unlink()
    with pytest.raises(es.InputError, match=r"unfinished|absent"):
        es.open_sketch(tmp_path / "s.zarr")


def test_a_newer_format_is_refused(stored, tmp_path):
    root = json.loads((tmp_path / "s.zarr/zarr.json").read_text())
    root["attributes"]["format_version"] = 3
    (tmp_path / "s.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(es.InputError, match="format version 3"):
        es.open_sketch(tmp_path / "s.zarr")


def test_an_operator_that_no_longer_regenerates_is_detected(stored, tmp_path, monkeypatch):
    choices = fourier.random_choices
    monkeypatch.setattr(fourier, "random_choices", lambda seed, *rest: choices(seed + 1, *rest))
    with pytest.raises(es.InputError, match="no longer regenerates"):
        es.open_sketch(tmp_path / "s.zarr")


def test_a_moved_source_can_be_pointed_to(stored, tmp_path):
    shutil.copytree(tmp_path / "in", tmp_path / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(SourceMissing, match="source="):
        es.audit(tmp_path / "s.zarr")
    assert es.audit(tmp_path / "s.zarr", source=tmp_path / "moved")["pairs"] == 48 * 47 // 2


@pytest.mark.parametrize(
    "change",
    [
        lambda x: -x,
        lambda x: x.where((x["time"] != x["time"][3]) | (x["lat"] + x["lon"] != 15), x + 1e-3),
        lambda x: x.roll(lat=1),
        lambda x: x.roll(time=1),
        lambda x: x[:, 1:],
    ],
)
def test_a_changed_source_is_an_error(stored, tmp_path, change):
    member_files(change(DATA), tmp_path / "in")
    with pytest.raises(es.InputError, match="changed"):
        es.audit(tmp_path / "s.zarr")


def test_bad_input_does_not_cost_the_sketch_that_it_would_replace(stored, tmp_path):
    before = stored.projection.values
    with pytest.raises(es.InputError, match="missing"):
        es.project(DATA * np.nan, k=10, store=tmp_path / "s.zarr", overwrite=True)
    np.testing.assert_array_equal(es.open_sketch(tmp_path / "s.zarr").projection, before)


def test_a_store_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    sketch, source = es.open_sketch(tmp_path / "s.zarr"), tmp_path / "source.nc"
    assert (sketch.n_samples, sketch.n_features, sketch.k, sketch.audit["pairs"]) == (
        48,
        42,
        11,
        1128,
    )
    xr.testing.assert_allclose(sketch.transform(source), sketch.projection, atol=1e-4)
    stored = sketch.audit["max_error"].item()
    assert es.audit(sketch, "all", source=source)["max_error"] == pytest.approx(stored)
