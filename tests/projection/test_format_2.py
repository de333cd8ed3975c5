"""A store of format 2, which pins the identity: if that changed, users' results would be lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es

IDENTITY = (
    "fourier, k=6, seed 3; values b3fd0ae02c5be951-f05189ab62b4b590-c0; "
    "preparation 7a51a78d67e0b4fc"
)


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    return tmp_path


def project(folder, store):
    ensemble = es.open_ensemble(folder / "source.nc", anomaly="month")
    return es.project(ensemble, k=6, seed=3, store=folder / store)


def test_it_opens_with_its_results(folder):
    sketch, source = es.open_sketch(folder / "s.zarr"), folder / "source.nc"
    assert (str(sketch.identity), sketch.results) == (IDENTITY, ["audit", "eof"])
    xr.testing.assert_allclose(sketch.transform(source), sketch.projection, atol=1e-4)
    modes = sketch.load("eof")
    np.testing.assert_allclose(es.eof_scores(modes, source, sketch), modes["scores"], atol=1e-4)


def test_a_new_store_has_the_same_identity_and_keeps_every_field(folder):
    assert str(project(folder, "new.zarr").identity) == IDENTITY
    old, new = (xr.open_zarr(folder / name).attrs for name in ("s.zarr", "new.zarr"))
    for text in ("recipe", "facts"):
        assert json.loads(old[text]).keys() <= json.loads(new[text]).keys()


@pytest.mark.parametrize("lost", ["projection/c/0/0", "order/row/c/0"])
def test_it_is_repaired(folder, lost):
    expected = es.open_sketch(folder / "s.zarr").projection.load()
    (folder / "s.zarr" / lost).unlink()
    sketch = project(folder, "s.zarr")
    xr.testing.assert_allclose(sketch.projection, expected, atol=1e-5)
    assert sketch.results == ["audit", "eof"]
