import numpy as np
import pytest
import zarr

import ensketch as es
from ensketch_storage.location import Location


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("chunks", [(1, 1, 4, 5), (2, 3, 4, 5), (1, 2, 2, 5), (1, 1, 4, 2)])
def test_a_stamp_covers_every_chunk_however_they_are_listed(tmp_path, monkeypatch, version, chunks):
    path = tmp_path / "x.zarr"
    keys = {"name": "v2" if version == 2 else "default", "separator": "/"}
    data = np.random.default_rng(0).random((2, 3, 4, 5))
    zarr.create_array(path, data=data, chunks=chunks, zarr_format=version, chunk_key_encoding=keys)
    ensemble, stamps, asked = es.open_ensemble(path), Location.stamps, []
    quick = ensemble.stamps()
    monkeypatch.setattr(Location, "stamps", lambda at, alone: asked.append(alone) or stamps(at))
    assert ensemble.stamps() == quick
    assert bool(asked[0]) == (chunks[-1] == 5)
