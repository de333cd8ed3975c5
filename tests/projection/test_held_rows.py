"""The audit's rows of a wide input stay in memory, and a rerun reads them again."""

import sys

import numpy as np
import pytest
import xarray as xr
import zarr

import ensketch as es
from ensketch.engine import cuts, pairs
from ensketch.projection import stages
from ensketch_storage.zarr_chunks import ZarrArray

N = 400


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "_TILE_BYTES", (1, 10**9))
    monkeypatch.setattr(pairs, "_SEGMENT_VALUES", 72 * 130)
    values = np.random.default_rng(0).standard_normal((N, 20, 30), "f4")
    time = xr.date_range("2000", periods=N, freq="MS")
    field = xr.DataArray(values, {"time": time}, ("time", "y", "x"), "tas")
    field.to_zarr(tmp_path / "in.zarr", encoding={"tas": {"chunks": (1, 20, 30)}}, zarr_format=2)
    return tmp_path / "in.zarr"


def hold(monkeypatch, wanted):
    least = 1 if wanted else np.inf
    monkeypatch.setattr(sys.modules["ensketch.projection.plan"], "_WORTH_HOLDING", least)


@pytest.mark.parametrize("anomaly", [None, "month"])
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_rerun_gives_the_same_audit(source, tmp_path, monkeypatch, anomaly, first, second):
    ensemble = es.open_ensemble(source, anomaly=anomaly)
    whole = es.project(ensemble, k=40, store=tmp_path / "whole.zarr")

    hold(monkeypatch, first)
    assert es.plan(ensemble, k=40).holds_audited == first
    with monkeypatch.context() as stopped:
        stopped.setattr(stages, "settled_by", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            es.project(ensemble, k=40, store=tmp_path / "s.zarr")

    hold(monkeypatch, second)
    read, decode = [], ZarrArray.decode
    monkeypatch.setattr(ZarrArray, "decode", lambda *given: read.append(given[1]) or decode(*given))
    resumed = es.project(ensemble, k=40, store=tmp_path / "s.zarr")
    assert sum(len(chunk) == 3 for chunk in read) == (72 if first else 0)
    xr.testing.assert_identical(resumed.audit, whole.audit)
    xr.testing.assert_identical(resumed.projection, whole.projection)


def test_they_are_held_only_with_memory_to_spare_and_little_to_read_again(tmp_path):
    def planned(steps, memory):
        path, shape = tmp_path / f"{steps}.zarr", (500, 700, 1400)
        zarr.create_array(path, shape=shape, chunks=(steps, 700, 1400), dtype="f4", overwrite=True)
        return es.plan(es.open_ensemble(path, sparse=True), k=1024, workers=1, memory=memory)

    ample, size = planned(1, "64GB"), 72 * 700 * 1400 * 4
    tight = planned(1, ample.peak_memory + size // 2)
    assert (ample.holds_audited, tight.holds_audited) == (True, False)
    assert ample.peak_memory - tight.peak_memory > 0.8 * size
    assert not planned(10, "64GB").holds_audited
