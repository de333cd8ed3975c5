import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import ensketch as es
from climate import as_matrix, assert_audited, assert_projects, member_files, temperatures
from ensketch.engine import layout
from ensketch.engine.budget import budget
from ensketch.kernels.operators import KINDS

X = np.random.default_rng(0).standard_normal((50, 12, 20))
FLAT = X.reshape(50, -1)
LAYOUTS = {
    "by time": {"chunks": (8, 12, 20)},
    "by tile": {"chunks": (50, 5, 6)},
    "by field": {"chunks": (1, 12, 20)},
    "sharded": {"chunks": (5, 4, 10), "shards": (20, 8, 20)},
}


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Cut even these small inputs into many tiles and strips."""
    options = layout.costed_cuts

    def small_only(matrix, variable, demand, *_, **__):
        found = options(matrix, variable, demand)
        return [each for each in found if each.block_rows <= 16 and np.prod(each.box) <= 70]

    monkeypatch.setattr(layout, "costed_cuts", small_only)
    monkeypatch.setattr("ensketch.engine.cuts._TILE_BYTES", (1000, 2000))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cut", [*LAYOUTS, "ragged"])
def test_product_under_any_chunking(tmp_path, tiny_tasks, kind, dtype, cut):
    values = X.astype(dtype)
    if cut == "ragged":
        source = da.from_array(values, ((1, 30, 19), (5, 7), (2, 17, 1)))
    else:
        source = zarr.create_array(tmp_path / "x.zarr", data=values, **LAYOUTS[cut])
    plan = es.plan(source, k=13, kind=kind)
    assert plan.tiling.layouts[0].abreast > 1
    sketch = es.project(source, k=13, kind=kind, seed=5)
    assert sketch.projection.dtype == dtype
    assert_projects(sketch, values.reshape(50, -1).astype("f8"))
    assert_audited(sketch.audit, values.reshape(50, -1).astype("f8"))


@pytest.mark.parametrize("kind", KINDS)
def test_any_scheduler_gives_the_same_bits(tmp_path, tiny_tasks, cluster, kind):
    from distributed import Client

    files = member_files(temperatures(2, 30), tmp_path, encoding={"tas": {"zlib": True}})
    ensemble = es.open_ensemble(files, anomaly="month")
    alone = es.project(ensemble, k=7, kind=kind, workers=1).projection.values
    others = [es.project(ensemble, k=7, kind=kind, workers=3).projection.values]
    with dask.config.set(scheduler="sync"):
        others.append(es.project(ensemble, k=7, kind=kind).projection.values)
    with Client(cluster):
        others.append(es.project(ensemble, k=7, kind=kind).projection.values)
        others.append(
            es.project(ensemble, k=7, kind=kind, store=tmp_path / "s.zarr").projection.values
        )
    for other in others:
        np.testing.assert_array_equal(other, alone)


def test_arrays_on_a_cluster(client):
    for source in (FLAT, da.from_array(FLAT, (9, 100)), da.from_array(FLAT, (9, 100)).persist()):
        sketch = es.project(source, k=10)
        assert_projects(sketch, FLAT)
        assert_audited(es.audit(sketch), FLAT)


@pytest.mark.parametrize("k", [1, 2, 97, 240, 1009])
def test_an_explicit_k_is_honoured(k):
    sketch = es.project(FLAT, k=k)
    assert (sketch.k, sketch.exact) == (k, False)
    assert_projects(sketch, FLAT)


@pytest.mark.parametrize(
    ("given", "made"), [("?", "f4"), ("u1", "f4"), ("i2", "f4"), ("i4", "f8"), ("i8", "f8")]
)
def test_integers(given, made):
    values = (50 + 10 * FLAT).astype(given)
    sketch = es.project(values, k=16)
    assert sketch.projection.dtype == made
    assert_projects(sketch, values.astype("f8"))


def test_the_input_is_left_alone():
    values = np.where(np.arange(240) == 3, np.nan, FLAT)
    before = values.copy()
    es.project(
        es.open_ensemble(values, anomaly="mean", weights=np.full(240, 2.0)), k=5, kind="gaussian"
    )
    np.testing.assert_array_equal(values, before)


def test_masks_do_not_change_r():
    masked = np.ma.masked_array(FLAT, np.broadcast_to(np.arange(240) % 7 == 0, FLAT.shape))
    np.testing.assert_allclose(
        es.project(masked, k=9).projection, es.project(masked.filled(0), k=9).projection
    )


def test_data_stays_exact_where_projecting_would_not_pay():
    plan = es.plan(FLAT)
    assert (plan.exact, plan.k, plan.eps) == (True, 240, 0.1)
    assert "kept exact" in repr(plan)
    sketch = es.project(FLAT)
    np.testing.assert_array_equal(sketch.projection, FLAT)
    assert "kept exact" in repr(sketch)
    assert_projects(sketch, FLAT)


def test_data_stays_exact_if_the_mask_leaves_few_features():
    wide = np.c_[FLAT, np.full((50, 5000), np.nan)]
    assert not es.plan(wide).exact
    np.testing.assert_array_equal(es.project(wide).projection, FLAT)


def test_planning_computes_nothing():
    def refuse(*arguments, **keywords):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        plan = es.plan(da.zeros((2000, 10**6), dtype="f4", chunks=(10, 10**6)), eps=0.1)
    assert (plan.k, plan.output_bytes, plan.passes) == (7200, 2000 * 7200 * 4, 1)
    assert plan.reduction == 10**6 / 7200


def test_a_job_that_cannot_fit_is_refused_with_both_numbers(tmp_path):
    huge = zarr.create_array(
        tmp_path / "x.zarr", shape=(10**6, 10**6), chunks=(1000, 10**6), dtype="f4"
    )
    with pytest.raises(es.InputError, match=r"needs at least [89]\.\d+ GB .* budget is 1\.5 GB"):
        es.project(huge, store=tmp_path / "s.zarr", memory="1.5GB")
    assert not (tmp_path / "s.zarr").exists()


def test_neither_the_sketch_nor_a_row_of_blocks_must_fit(tmp_path):
    huge = zarr.create_array(
        tmp_path / "x.zarr", shape=(10**5, 10**7), chunks=(100, 10**5), dtype="f4"
    )
    allowed = budget().held + 10**9
    plan = es.plan(huge, memory=allowed)
    assert plan.peak_memory <= allowed < plan.output_bytes
    with pytest.raises(es.InputError, match="store="):
        es.project(huge, memory=allowed)


def test_transform():
    data = temperatures()
    sketch = es.project(data, k=10)
    first = sketch.projection.values[:3]
    flipped = data[0, :3, ::-1].transpose("lon", "lat", "time")
    for new in (
        data[0, :3],
        flipped,
        data.values[0, :3],
        da.from_array(data.values[0, :3].reshape(3, -1)),
    ):
        np.testing.assert_allclose(sketch.transform(new), first, rtol=1e-6)
    for one in (data[0, 0], data.values[0, 0], data.values[0, 0].ravel()):
        np.testing.assert_allclose(sketch.transform(one), first[:1], rtol=1e-6)
    np.testing.assert_allclose(sketch.transform(data[0, [2, 0, 0]]), first[[2, 0, 0]], rtol=1e-6)
    for bad, cause in [
        (np.ones(5), "48 features"),
        (data[:, :, 1:], "different grids"),
        (data.assign_attrs(units="degC"), "units differ"),
        (data.where(data["lon"] > 0), "miss 6 cells"),
    ]:
        with pytest.raises(es.InputError, match=cause):
            sketch.transform(bad)


def test_transform_applies_the_training_climatology(tmp_path):
    data = temperatures(2, 36)
    training, later = data[:, :24].astype("f8"), data[:, 24:]
    es.project(es.open_ensemble(data[:, :24], anomaly="month"), k=10, store=tmp_path / "s.zarr")
    sketch = es.open_sketch(tmp_path / "s.zarr")
    anomaly = later.groupby("time.month") - training.groupby("time.month").mean(["member", "time"])
    expected = as_matrix(anomaly) @ sketch.operator.matrix().compute()
    np.testing.assert_allclose(sketch.transform(later), expected, atol=1e-4)
    np.testing.assert_allclose(sketch.transform(later[0, 4]), expected[4:5], atol=1e-4)
    assert isinstance(sketch.transform(later), xr.DataArray)
