"""Large inputs are cut for a large node, whatever machine plans the pass."""

import pytest
import zarr

import ensketch as es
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
