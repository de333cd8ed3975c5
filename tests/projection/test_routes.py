"""Repairs lose nothing, and the log tells which route a projection took."""

import logging
import os

import numpy as np
import pytest

import ensketch as es
from climate import temperatures
from ensketch_storage.objects import MemoryArray
from ensketch_storage.store import SketchStore

DATA = temperatures()


@pytest.fixture
def said(caplog, capsys):
    """Returns what was logged or told since it was last called."""
    caplog.set_level(logging.INFO, "ensketch")

    def since():
        text = caplog.text + capsys.readouterr().err
        caplog.clear()
        return text

    return since


def test_the_routes_of_a_store(tmp_path, said, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SketchStore, "commit", lambda *_: 1 / 0)
        es.project(DATA, k=8, store=tmp_path, progress=True)
    assert "Resuming" not in said()
    es.project(DATA, k=8, store=tmp_path, progress=True)
    assert "Resuming" in said()
    es.project(DATA, k=8, store=tmp_path, progress=True)
    assert "not made again" in said()
    for lost, route in (("projection/c/0/0", "Repairing 1"), ("time/c/0", "keeping its results")):
        (tmp_path / lost).unlink()
        es.project(DATA, k=8, store=tmp_path, progress=True)
        assert route in said()


def test_the_routes_of_a_pass(said):
    es.project(DATA)
    assert "(exact)" in (text := said())
    assert "second pass" not in text
    gappy = DATA.copy()
    gappy[0, 0, 0, 0] = np.nan
    es.project(gappy, k=8)
    assert "second pass" in said()


@pytest.mark.parametrize("lazy", [False, True], ids=["a touched file", "a Dask array"])
@pytest.mark.parametrize("lost", ["climatology/c/0/0", "order/row/c/0"])
def test_a_repair_goes_by_the_values_and_keeps_the_results(tmp_path, lazy, lost):
    store, file = tmp_path / "s", tmp_path / "x.nc"

    def project(data, time):
        data.to_netcdf(file)
        os.utime(file, (time, time))
        ensemble = es.open_ensemble(data.chunk(time=5) if lazy else file, anomaly="month")
        return es.project(ensemble, k=8, store=store)

    expected = project(DATA, 1).projection.values
    es.eof(store, 2, source=DATA)
    (store / lost).unlink()
    with pytest.raises(es.InputError, match="has changed"):
        project(2 * DATA, 2)
    sketch = project(DATA, 3)
    assert sketch.results == ["audit", "eof"]
    np.testing.assert_array_equal(sketch.projection, expected)


def test_an_array_in_memory_is_stamped_once(tmp_path, monkeypatch):
    calls, real = [], MemoryArray.stamp
    monkeypatch.setattr(MemoryArray, "stamp", lambda self: calls.append(1) or real(self))
    es.project(np.eye(9), k=4, store=tmp_path)
    assert len(calls) == 1


def test_a_file_that_changes_during_the_pass_is_refused(tmp_path, monkeypatch):
    np.save(file := tmp_path / "x.npy", np.eye(9))
    real = SketchStore.clear
    monkeypatch.setattr(SketchStore, "clear", lambda store: os.utime(file, (1, 1)) or real(store))
    with pytest.raises(es.InputError, match="while it was being read"):
        es.project(file, k=4, store=tmp_path / "s")
    assert not (tmp_path / "s").exists()
