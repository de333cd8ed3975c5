"""Stores that are unfinished, damaged, in use, or made in another way."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.engine.projection import Projection
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.store import SketchStore


def contents(store):
    return {str(p.relative_to(store)): p.read_bytes() for p in store.rglob("*") if p.is_file()}


def result(value):
    return xr.Dataset({"a": ("x", np.full(3, value)), "b": ("x", np.full(3, value))})


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    np.save(folder / "x.npy", np.random.default_rng(0).standard_normal((400, 40_000), np.float32))
    es.project(folder / "x.npy", k=32, store=folder / "whole.zarr").save("mine", result(1.0))
    return folder / "x.npy", folder / "whole.zarr"


@pytest.fixture
def store(made, tmp_path):
    return Path(shutil.copytree(made[1], tmp_path / "copy.zarr"))


@pytest.fixture
def tiles(monkeypatch):
    """The tiles that are read. With `tiles.limit` set, the disk fills after that share."""

    class Read(list):
        limit, error = None, OSError(errno.ENOSPC, "No space left on device")

    read, real = Read(), Projection._project

    def counted(self, scan, *rest):
        if read.limit is not None and sum(read) >= read.limit * 400 * 40_000 * 4:
            raise read.error
        read.append(scan.tile.nbytes)
        return real(self, scan, *rest)

    monkeypatch.setattr(Projection, "_project", counted)
    return read


def test_a_resume_reads_only_what_is_missing_even_on_other_resources(made, tmp_path, tiles):
    source, out = made[0], tmp_path / "out.zarr"
    tiles.limit = 0.85
    with pytest.raises(OSError, match="No space"):
        es.project(source, k=32, store=out, workers=1)
    with pytest.raises(es.InputError, match="unfinished"):
        es.open_sketch(out)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out)
    with pytest.raises(es.InputError, match="seed=0, not 1"):
        es.project(source, k=32, seed=1, store=out)
    tiles.limit, before = None, len(tiles)
    es.project(source, k=32, store=out, workers=2).save("mine", result(1.0))
    assert sum(tiles) == 400 * 40_000 * 4
    assert 0 < sum(tiles[before:]) < 0.25 * sum(tiles)
    assert contents(out) == contents(made[1])


@pytest.mark.parametrize("replaced", [False, True])
def test_input_that_looked_damaged_costs_no_work_and_may_be_replaced(
    tmp_path, made, tiles, replaced
):
    source, out = Path(shutil.copy(made[0], tmp_path)), tmp_path / "out.zarr"
    tiles.limit, tiles.error = 0.5, DamagedError("The file is truncated.")
    with pytest.raises(DamagedError):
        es.project(source, k=32, store=out, workers=1)
    tiles.limit = None
    if replaced:
        np.save(source, -np.load(source))
    got = es.project(source, k=32, store=out).projection
    assert (sum(tiles) > 400 * 40_000 * 4) == replaced
    np.testing.assert_array_equal(-got if replaced else got, es.open_sketch(made[1]).projection)


def test_a_whole_store_is_not_made_again(made, store, tiles):
    es.project(made[0], k=32, store=store)
    assert not tiles
    assert contents(store) == contents(made[1])


@pytest.mark.parametrize(
    "name",
    ["projection/c/0/0", "order/row/c/0", "audit/zarr.json", "zarr.json", ".ensketch/recipe.json"],
)
def test_damage_is_repaired_and_results_are_kept(made, store, name):
    data = bytearray((store / name).read_bytes())
    data[-20] ^= 1
    (store / name).write_bytes(data)
    es.project(made[0], k=32, store=store)
    assert contents(store) == contents(made[1])


def test_changed_input_is_refused_and_touched_input_is_not(tmp_path):
    source, out = tmp_path / "x.npy", tmp_path / "out.zarr"
    np.save(source, np.eye(9))
    es.project(source, k=4, store=out)
    os.utime(source, (0, 0))
    es.project(source, k=4, store=out)
    np.save(source, 2 * np.eye(9))
    with pytest.raises(es.InputError, match=r"x\.npy has changed"):
        es.project(source, k=4, store=out)


def test_overwrite_spares_what_is_not_ours(made, tmp_path):
    xr.Dataset({"precious": ("x", [1])}).to_zarr(tmp_path / "theirs.zarr", consolidated=False)
    before = contents(tmp_path)
    for place in (tmp_path, tmp_path / "theirs.zarr", tmp_path / "theirs.zarr/zarr.json"):
        with pytest.raises(es.InputError, match="not a sketch"):
            es.project(made[0], k=32, store=place, overwrite=True)
    assert contents(tmp_path) == before


def test_an_overwrite_keeps_the_old_sketch_until_the_end_and_then_none_of_it(made, store, tiles):
    old = es.open_sketch(store)
    tiles.limit = 0.3
    with pytest.raises(OSError, match="No space"):
        es.project(made[0], k=16, store=store, overwrite=True, workers=1)
    assert es.open_sketch(store).projection.equals(es.open_sketch(made[1]).projection)
    tiles.limit = None
    assert es.project(made[0], k=16, store=store, overwrite=True).results == ["audit"]
    assert sum(tiles) == 400 * 40_000 * 4
    with pytest.raises(es.InputError, match="was replaced"):
        old.save("late", result(2.0))


def test_a_second_live_run_is_refused(made, store):
    with (
        SketchStore(Location.of(store)).claimed(),
        pytest.raises(es.InputError, match="Another run"),
    ):
        es.project(made[0], k=32, store=store, overwrite=True)


def test_a_save_that_stops_at_any_step_leaves_one_whole_result(store, monkeypatch):
    budget, real = [0], {name: getattr(Location, name) for name in ("write", "remove")}

    def failing(name):
        def step(*arguments):
            budget[0] -= 1
            if budget[0] < 0:
                raise KeyboardInterrupt
            return real[name](*arguments)

        return step

    for name in real:
        monkeypatch.setattr(Location, name, failing(name))
    opened, current = es.open_sketch(store).saved, 1.0
    for steps in range(100):
        budget[0] = steps
        try:
            es.open_sketch(store).save("mine", result(2.0 + steps))
            break
        except KeyboardInterrupt:
            found = opened.load("mine")
            assert found.equals(result(current)) or found.equals(result(2.0 + steps))
            current = float(found["a"][0])
    assert 5 < steps < 99
    assert xr.open_zarr(store, group="mine").equals(result(2.0 + steps))


def test_a_few_runs_of_the_fault_campaign():
    script = Path(__file__).parents[2] / "benchmarks/faults.py"
    faults = ["kill_driver", "flip_unfinished", "file_size_limit"]
    said = subprocess.run(
        [sys.executable, script, "--runs=3", "--only", *faults], capture_output=True, text=True
    )
    assert said.returncode == 0, said.stdout + said.stderr
    assert "| all | 3 |" in said.stdout


@pytest.fixture
def in_chunks(made, monkeypatch):
    """Projects with chunks so short that tiles write them, and returns the sketch's values."""
    monkeypatch.setattr("ensketch.engine.projection.CHUNK_BYTES", 8 * 32 * 4)
    return lambda out: es.project(made[0], k=32, store=out, workers=1).projection.values


def test_chunks_are_copied_where_links_are_refused(made, tmp_path, monkeypatch, in_chunks):
    refused = []

    def refuse(path, _):
        refused.append(path)
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    got = in_chunks(tmp_path / "out.zarr")
    assert any("projection" in path.parts for path in refused)
    np.testing.assert_array_equal(got, es.open_sketch(made[1]).projection)


@pytest.mark.parametrize("spoil", [lambda data: data[:50], lambda data: data[::-1]])
def test_a_chunk_spoiled_before_the_end_is_not_committed_and_is_redone(
    made, tmp_path, monkeypatch, in_chunks, tiles, spoil
):
    out, real = tmp_path / "out.zarr", SketchStore.clear

    def spoiling(store):
        file = min(out.glob(".ensketch/work/*/first/*/*.*"))
        file.write_bytes(spoil(file.read_bytes()))
        real(store)

    monkeypatch.setattr(SketchStore, "clear", spoiling)
    with pytest.raises(OSError, match="damaged; run the command again"):
        in_chunks(out)
    monkeypatch.setattr(SketchStore, "clear", real)
    before = len(tiles)
    np.testing.assert_array_equal(in_chunks(out), es.open_sketch(made[1]).projection)
    assert len(tiles) == before + 1


def test_a_chunk_of_the_climatology_may_have_no_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("ensketch.engine.projection.CHUNK_BYTES", 1)
    values = np.random.default_rng(0).standard_normal((3, 4, 50))
    values[:, -1] = np.nan
    time = xr.date_range("2000", periods=4, freq="MS")
    data = xr.DataArray(values, {"time": time}, ("member", "time", "cell"))
    ensemble = es.open_ensemble(data, anomaly="ensemble-mean")
    got = es.project(ensemble, kind="exact", store=tmp_path / "out.zarr").projection
    np.testing.assert_allclose(got, (values - values.mean(axis=0))[:, :3].reshape(9, 50))
