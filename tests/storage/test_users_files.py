"""ensketch removes, and writes over, only what it wrote."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import temperatures
from ensketch.cli.app import main
from ensketch.engine import threads
from ensketch.engine.projection import Projection
from ensketch_storage.location import Location
from ensketch_storage.store import SketchStore

DATA = temperatures()
THEIRS = [
    "notes.txt",
    "download.partial",
    f"film.{'0' * 32}.partial",
    "run.toml",
    "plots/a.png",
    "eof/map.png",
    "audit/true/c/readme",
    "projection/c/0/readme",
    "time/notes",
    ".ensketch/mine",
]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def litter(store):
    """Adds a user's files, and returns a check that they are all still there."""
    before = contents(store)
    for name in THEIRS:
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        (store / name).write_text(name)
    xr.Dataset({"mine": ("x", [1])}).to_zarr(store / "index", consolidated=False)
    if (store / "audit/zarr.json").exists():
        shutil.copytree(store / "audit", store / "audit_backup")
    theirs = contents(store).items() - before.items()
    return lambda: theirs <= contents(store).items()


def stop_before_the_commit(monkeypatch, store):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SketchStore, "commit", lambda *_: 1 / 0)
        es.project(DATA, k=8, store=store)


def test_overwriting_repairing_and_saving(tmp_path):
    store = tmp_path / "s.zarr"
    es.eof(es.project(DATA, k=8, store=store), 2)
    kept = litter(store)
    es.eof(store, 1, source=DATA)
    assert "index" not in es.open_sketch(store).results
    (store / "order/row/c/0").unlink()
    es.project(DATA, k=8, store=store)
    sketch = es.project(DATA.rename(time="year")[0], k=6, store=store, overwrite=True)
    assert kept()
    assert sketch.results == ["audit"]
    assert not (store / "eof/zarr.json").exists()
    assert not (store / "time/zarr.json").exists()


def test_resuming(tmp_path, monkeypatch):
    stop_before_the_commit(monkeypatch, tmp_path / "s.zarr")
    kept = litter(tmp_path / "s.zarr")
    assert es.project(DATA, k=8, store=tmp_path / "s.zarr").k == 8
    assert kept()


def test_a_run_that_is_given_up(tmp_path, monkeypatch):
    stop_before_the_commit(monkeypatch, tmp_path / "s.zarr")
    kept = litter(tmp_path / "s.zarr")
    with pytest.raises(es.InputError, match="missing"):
        es.project(DATA * np.nan, k=8, store=tmp_path / "s.zarr", overwrite=True)
    assert kept()
    assert es.project(DATA, k=5, store=tmp_path / "s.zarr").k == 5


def test_on_s3(s3):
    store, theirs = f"{s3.bucket}/s.zarr", [f"{s3.name}/s.zarr/{name}" for name in THEIRS]
    es.eof(es.project(np.eye(9), k=8, store=store), 1)
    s3.fs.pipe(dict.fromkeys(theirs, b"mine"))
    assert es.project(np.eye(9), k=6, store=store, overwrite=True).results == ["audit"]
    assert s3.fs.cat(theirs) == dict.fromkeys(theirs, b"mine")
    assert s3.fs.find(f"{store}/eof") == [f"{s3.name}/s.zarr/eof/map.png"]


@pytest.mark.parametrize("name", ["eof", "eof/zarr.json", "eof/scores"])
def test_a_file_in_the_way_of_a_result_stays_and_the_result_comes_back(tmp_path, name):
    sketch, file = es.project(DATA, k=8, store=tmp_path / "s.zarr"), tmp_path / "s.zarr" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert "in the way" in es.eof(sketch, 2).attrs["summary"]
    assert file.read_text() == "mine"
    assert es.open_sketch(tmp_path / "s.zarr").results == ["audit"]


def test_a_file_in_the_way_of_a_sketch_costs_neither_it_nor_the_old_sketch(tmp_path):
    es.project(np.eye(9), k=4, store=tmp_path)
    (tmp_path / "time").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(es.InputError, match="time is in the way"):
        es.project(DATA, k=8, store=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_settings_that_the_user_edited(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(9))
    run = ["run", str(tmp_path / "x.npy"), f"--out={tmp_path / 's'}", "--analyses=none"]
    run += ["--no-report", "--overwrite"]
    for k in (4, 5):
        assert main([*run, f"--k={k}"]) == 0
    settings = tmp_path / "s/run.toml"
    assert "k = 5" in settings.read_text()
    settings.write_text("# mine")
    assert main([*run, "--k=6"]) == 0
    assert settings.read_text() == "# mine"


def test_a_task_that_outlives_its_run_writes_nothing(tmp_path, monkeypatch):
    """As after a second Stop in a notebook, which ends the wait for running tasks."""
    reading, go_on, pools, real = threading.Event(), threading.Event(), [], Projection._project

    def slow(self, *rest):
        reading.set()
        assert go_on.wait(30)
        return real(self, *rest)

    def stopped(graph, keys, pool, **_):
        pools.append(pool)
        pool.submit(next(task for task in graph.values() if not task.dependencies))
        assert reading.wait(30)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Projection, "_project", slow)
        patch.setattr("dask.threaded.get", stopped)
        patch.setattr(threads.ThreadPoolExecutor, "__exit__", lambda *_: None)
        es.project(np.eye(64), k=8, store=tmp_path / "s")
    es.project(np.eye(64), k=6, store=tmp_path / "s", overwrite=True)
    before = set(Path.rglob(tmp_path, "*"))
    go_on.set()
    pools[0].shutdown()
    assert set(Path.rglob(tmp_path, "*")) == before


@pytest.mark.parametrize("name", ["eof", "eof/scores"])
def test_a_link_into_another_store_is_not_followed(tmp_path, name):
    for store in ("a", "b"):
        es.eof(es.project(DATA, k=8, store=tmp_path / store), 2)
    before, link = contents(tmp_path / "a"), tmp_path / "b" / name
    shutil.rmtree(link)
    link.symlink_to(tmp_path / "a" / name)
    assert "in the way" in es.eof(tmp_path / "b", 1, source=DATA).attrs["summary"]
    es.project(DATA, k=6, store=tmp_path / "b", overwrite=True)
    assert link.is_symlink()
    assert contents(tmp_path / "a") == before


def test_a_folder_that_we_may_not_read(tmp_path, monkeypatch):
    def read(file, *span, real=Location.read):
        if "/secret/" in file.path:
            raise PermissionError(13, "Permission denied")
        return real(file, *span)

    es.project(DATA, k=8, store=tmp_path)
    (tmp_path / "secret").mkdir()
    monkeypatch.setattr(Location, "read", read)
    es.eof(tmp_path, 2, source=DATA)
    assert es.open_sketch(tmp_path).results == ["audit", "eof"]
    assert es.project(DATA, k=6, store=tmp_path, overwrite=True).results == ["audit"]
