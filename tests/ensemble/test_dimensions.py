"""Which dimensions hold samples, which are merged, and which samples have no anomaly."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ensketch as es
from climate import as_matrix, assert_audited, assert_opens_as, exactly, temperatures

DATA = temperatures(3, 24)
RUN = DATA.isel(member=0, drop=True)


def bare(dims, **coords):
    return xr.DataArray(np.ones([3] * len(dims.split())), coords, dims.split())


@pytest.mark.parametrize(
    "data",
    [
        bare("time pc"),
        bare("time band", band=[1, 2, 3]),
        bare("time a b"),
        bare("time z_l yh xh"),
        bare("Time nCells nVertLevels"),
        bare("Time bottom_top south_north west_east"),
        bare("time s_rho eta_rho xi_rho"),
        bare("time a lat lon", a=("a", [1, 2, 3], {"units": "hPa"})),
        bare("time a lat lon", a=("a", [1, 2, 3], {"positive": "down"})),
        bare("time a nj ni", thickness=("a", [1, 2, 3], {"units": "m"})),
        bare("time theta phi", theta=[1, 2, 3], phi=[1, 2, 3]),
        bare("time lev a", lat=("a", [1.0, 2, 3])),
        bare("time number", lat=("number", [1.0, 2, 3])),
        xr.DataArray(np.ones((3, 3, 3, 3))),
        np.ones((3, 3, 3, 3)),
    ],
)
def test_space_levels_and_tables_are_features(data):
    assert es.open_ensemble(data, weights=None).shape == (3, data.size // 3)


@pytest.mark.parametrize(
    "data", [bare("time draw lat lon"), bare("time draw pc"), bare("time draw a b")]
)
def test_a_dimension_that_cannot_be_placed_is_a_question(data):
    with pytest.raises(es.InputError, match=r"'draw'.*--sample-dims draw,time.*--sample-dims time"):
        es.open_ensemble(data)
    assert es.open_ensemble(data, sample_dims="draw,time").n_samples == 9
    assert es.open_ensemble(data, sample_dims="time").n_samples == 3
    assert es.open_ensemble(data, sel={"draw": 1}).n_samples == 3


@pytest.mark.parametrize(
    "attrs",
    [
        {"long_name": "Ensemble member"},
        {"_CoordinateAxisType": "Ensemble"},
        {"axis": "e"},
        {"long_name": "Lead"},
        {"standard_name": "forecast_period"},
    ],
)
def test_members_and_leads_by_their_attributes(attrs):
    assert es.open_ensemble(bare("time a lat lon", a=("a", [1, 2, 3], attrs))).shape == (9, 9)


@pytest.mark.parametrize("lazy", [False, True])
def test_only_a_latitude_that_varies_rules_out_members(lazy):
    lat = (DATA["lat"] + 0.01 * DATA["lon"]).variable.set_dims({"member": 3, "lat": 6, "lon": 8})
    data = DATA.drop_vars(["lat", "lon"]).assign_coords(TLAT=lat).rename(lat="j", lon="i")
    data = data.chunk(member=1) if lazy else data
    repeated = es.open_ensemble(data, weights=None)
    assert repeated.shape == (72, 48)
    assert repeated.fields[0].grid.named("latitude").shape == (6, 8)
    faces = data.assign_coords(TLAT=data["TLAT"] * xr.Variable("member", [1, 1, -1]))
    assert es.open_ensemble(faces, weights=None).shape == (24, 144)


@pytest.mark.parametrize("form", ["memory", "dask", "NETCDF3_64BIT", "NETCDF4"])
def test_final_and_preliminary_data_are_one_series(tmp_path, form):
    run = RUN.where(RUN["lon"] > 0).round(2)
    versions = [run[19:] + (np.arange(5) == 0)[:, None, None], run[:20]]  # both have one month
    both = xr.concat(versions, pd.Index([5, 1], name="expver"), join="outer").sortby("time")
    source = both = both.transpose("time", ...).astype("f4")
    if form == "dask":
        source = both.chunk(time=5, expver=1)
    elif form != "memory":
        packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
        packing |= {"zlib": True, "chunksizes": (5, 1, 4, 8)} if form == "NETCDF4" else {}
        both[8:].to_netcdf(tmp_path / "b.nc", format=form, encoding={"tas": packing})
        run[:8].to_netcdf(tmp_path / "a.nc")
        source = tmp_path
    sketch = assert_opens_as(source, run, False, weights=None)
    assert sketch.n_features == 42
    np.testing.assert_allclose(sketch.transform(both[-2:]), sketch.projection[-2:], rtol=1e-6)
    assert exactly(both, sel={"expver": 1}).n_samples == 20


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("steps", ["ensemble-mean", "month+ensemble-mean"])
@pytest.mark.parametrize(("absent", "empty"), [(5, 0), (0, 5), (2, 3)])
def test_a_member_that_is_alone_at_a_time_is_dropped(absent, empty, steps, standardize):
    data = DATA.copy()
    data[1:, :5] = np.nan
    runs = [data[0], data[1, absent:], data[2, absent:]]
    ensemble = es.open_ensemble(runs, anomaly=steps, standardize=standardize, weights=None)
    assert ensemble.n_samples == 72 - 3 * absent
    sketch = es.project(ensemble, kind="exact")
    expected = DATA[:, 5:].astype("f8")
    if "month" in steps:
        expected = expected.groupby("time.month").map(lambda x: x - x.mean(["member", "time"]))
    expected = expected - expected.mean("member")
    expected = as_matrix(expected / (expected.std(["member", "time"]) if standardize else 1), False)
    np.testing.assert_allclose(sketch.projection, expected, atol=1e-4)
    assert_audited(sketch.audit, expected, 1e-6)
    assert dict(sketch.rows())["lone samples"].startswith("5 dropped")
    assert (sketch.n_features, sketch.facts.findings.n_empty_samples) == (48, 2 * empty)
    scores = np.random.default_rng(0).random((57, 1))
    maps = sketch.maps(scores, "maps", "mode", weighted=True)["maps"]
    np.testing.assert_allclose(maps.values.ravel(), (scores.T @ expected)[0], atol=1e-3)
    with pytest.raises(es.InputError, match="only one sample to fit ensemble-mean 2000-01"):
        sketch.transform(DATA[0, :2])


def test_a_month_that_the_base_period_has_once_is_dropped(tmp_path):
    run = temperatures(1, 36)[0]
    run.to_netcdf(tmp_path / "a.nc")
    ensemble = es.open_ensemble(
        tmp_path / "a.nc", anomaly="month", base_period="2000:2001-10", weights=None
    )
    assert dict(ensemble.rows())["lone samples"].startswith("6 dropped")
    es.project(ensemble, k=20, store=tmp_path / "out.zarr")
    sketch = es.open_sketch(tmp_path / "out.zarr")
    assert set(sketch.projection["time"].dt.month.values) == set(range(1, 11))
    fitted = run[:22].astype("f8").groupby("time.month").mean()
    expected = (run.groupby("time.month") - fitted).sel(time=sketch.projection["time"].values)
    assert_audited(es.audit(sketch), as_matrix(expected, False), 1e-6)
    with pytest.raises(es.InputError, match="no two samples of the base period"):
        es.open_ensemble(run, anomaly="month", base_period="2000:2000")


def test_the_audit_leaves_out_samples_that_turn_out_to_be_lone():
    data = temperatures(3, 120, (2, 3), "f8")
    data[1:, :12] = np.nan
    sketch = es.project(es.open_ensemble(data, anomaly="month+ensemble-mean", weights=None), k=4)
    assert_audited(sketch.audit, as_matrix((data - data.mean("member"))[:, 12:], False), 1e-6)


def test_a_dimension_of_members_is_shown_once():
    assert "(number × time)" in repr(es.open_ensemble(DATA.rename(member="number")))


def test_the_catchment_of_a_gauge_is_not_its_weight():
    area = "gauge", [1.0, 50, 900], {"units": "km2", "long_name": "drainage area"}
    assert es.open_ensemble(bare("time gauge", area=area)).fields[0].weighting == "none"


@pytest.mark.parametrize("wanted", [0, [0, 2], slice(0, 1)])
@pytest.mark.parametrize("stacked", [False, True])
def test_member_zero_is_chosen_like_any_other(wanted, stacked):
    data = DATA.assign_coords(member=[0, 1, 2])
    given = data.stack(sample=("member", "time")) if stacked else data
    found = exactly(given, sel={"member": wanted}).projection
    np.testing.assert_array_equal(found, exactly(data.sel(member=wanted)).projection)


def test_new_samples_that_are_empty_need_no_climatology():
    data = DATA.copy()
    data[:, 7] = np.nan
    sketch = es.project(es.open_ensemble(data, anomaly="ensemble-mean"), k=16)
    assert sketch.n_samples == 3 * 23
    np.testing.assert_allclose(sketch.transform(data), sketch.projection, atol=1e-3)
    with pytest.raises(es.InputError, match="ensemble-mean 2000-08"):
        sketch.transform(DATA)
