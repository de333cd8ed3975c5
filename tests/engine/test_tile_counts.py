"""Large inputs are cut for a large node, whatever machine plans the pass."""

import numpy as np
import pytest
import zarr

import ensketch as es
from ensketch.engine import layout, sweep
from ensketch.engine.sweep import tiles_of


def planned(folder, shape, chunks, workers=2):
    zarr.create_array(folder / "x.zarr", shape=shape, chunks=chunks, dtype="f4", overwrite=True)
    ensemble = es.open_ensemble(folder / "x.zarr", sparse=True)
    tiling = es.plan(ensemble, k=1024, workers=workers, memory="256GB").tiling
    return tiling.layouts, sum(1 for _ in tiles_of(ensemble.matrix, tiling))


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((90_480, 192, 288), (240, 192, 288)),
        ((4820, 721, 1440), (1, 721, 1440)),
        ((4820, 721, 1440), (100, 100, 100)),
    ],
)
def test_20_gb_has_work_for_128_cores_and_the_same_cut_on_two(tmp_path, shape, chunks):
    layouts, tiles = planned(tmp_path, shape, chunks)
    assert 128 <= tiles <= 256
    assert planned(tmp_path, shape, chunks, workers=128)[0] == layouts


def test_2_gb_is_not_cut_finer(tmp_path):
    assert planned(tmp_path, (9600, 192, 288), (240, 192, 288))[1] == 20


@pytest.mark.parametrize(
    ("kind", "chunks"), [("gaussian", (1, 721, 1440)), ("fourier", (4820, 30, 30))]
)
def test_where_finer_tiles_would_cost_too_much_several_threads_share_each(tmp_path, kind, chunks):
    zarr.create_array(tmp_path / "x.zarr", shape=(4820, 721, 1440), chunks=chunks, dtype="f4")
    ensemble = es.open_ensemble(tmp_path / "x.zarr", sparse=True)
    few, many = (
        es.plan(ensemble, k=1024, kind=kind, workers=count, memory="256GB") for count in (2, 128)
    )
    assert few.tiling.layouts == many.tiling.layouts
    assert few.tiling.hands == 1
    assert many.tiling.hands * len(list(tiles_of(ensemble.matrix, many.tiling))) >= 128


@pytest.mark.parametrize("kind", ["gaussian", "fourier"])
def test_idle_threads_help_and_change_no_bit(tmp_path, kind, monkeypatch):
    values = np.random.default_rng(0).random((4200, 30, 20), "f4")
    zarr.create_array(path := tmp_path / "x.zarr", data=values, chunks=(4200, 4, 20))
    one_tile = [layout.Layout(4200, (30, 20), 4200, 1, memory=10**8, nanoseconds=1e9)]
    monkeypatch.setattr(layout, "costed_cuts", lambda *_, **__: one_tile)
    monkeypatch.setattr("ensketch.kernels.dense._SLAB_BYTES", (30_000, 30_000))
    steps, offered = [], sweep.offered
    monkeypatch.setattr(sweep, "offered", lambda *given: steps.append(1) or offered(*given))
    alone = es.project(path, k=64, kind=kind, workers=1, memory="64GB")
    assert not steps
    helped = es.project(path, k=64, kind=kind, workers=3, memory="64GB")
    assert len(steps) >= 4
    np.testing.assert_array_equal(alone.projection, helped.projection)
    expected = values.reshape(4200, -1) @ alone.operator.kernel.rows(0, 600)
    np.testing.assert_allclose(helped.projection, expected, atol=1e-4)
