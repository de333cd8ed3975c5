"""Each choice equals plain xarray in memory, followed by @ R."""

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import (
    CountingStore,
    as_matrix,
    assert_audited,
    assert_opens_as,
    assert_projects,
    exactly,
    member_files,
    temperatures,
)
from ensketch.engine.budget import budget

SAMPLES = ["member", "time"]
DATA = temperatures(3, 48)


def removed(data, step, base=slice(None)):
    fitted = data.sel(time=base)
    if step == "mean":
        return data - fitted.mean(SAMPLES)
    if step == "ensemble-mean":
        return data - data.mean("member")
    if step == "trend":
        line = fitted.mean("member").polyfit("time", 1)["polyfit_coefficients"]
        return data - xr.polyval(data["time"], line)
    group = f"time.{step}"
    return (data.groupby(group) - fitted.groupby(group).mean(SAMPLES)).drop_vars(step)


def check(ensemble, expected):
    sketch = es.project(ensemble, k=21)
    assert_projects(sketch, expected)
    assert_audited(sketch.audit, expected, 1e-8)
    assert_audited(es.audit(sketch, 300), expected, 1e-8)
    return sketch


@pytest.mark.parametrize(
    "steps",
    [
        "mean",
        "month",
        "ensemble-mean",
        "trend",
        "month+trend",
        "trend+month",
        "trend+ensemble-mean",
        "ensemble-mean+month+trend",
    ],
)
@pytest.mark.parametrize("base", [None, ("2001", "2002-12")])
def test_anomalies(steps, base):
    if base and steps == "ensemble-mean":
        with pytest.raises(es.InputError, match="base_period"):
            es.open_ensemble(DATA, anomaly=steps, base_period=base)
        return
    data = DATA.where(DATA["lon"] != 45)
    expected = data.astype("f8")
    for step in steps.split("+"):
        expected = removed(expected, step, slice(*base or [None]))
    sketch = check(
        es.open_ensemble(data.chunk(time=7, lat=4), anomaly=steps, base_period=base),
        as_matrix(expected),
    )
    np.testing.assert_allclose(sketch.transform(data[1, 5:9]), sketch.projection[53:57], atol=1e-4)
    scores = np.random.default_rng(0).standard_normal((144, 2))
    maps = sketch.maps(scores, "maps", "mode")["maps"]
    direct = scores.T @ expected.transpose(*DATA.dims).values.reshape(144, -1)
    np.testing.assert_allclose(maps.values.reshape(2, -1), direct, atol=1e-3)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day", "julian"])
def test_day_of_year_in_every_calendar(calendar):
    data = temperatures(2, 800, (2, 3), "f8", freq="D", calendar=calendar, use_cftime=True)
    expected = removed(removed(data, "dayofyear"), "trend")
    sketch = es.project(es.open_ensemble(data, anomaly=["dayofyear", "trend"]), k=4)
    assert_projects(sketch, as_matrix(expected), 1e-10)


def test_anomalies_survive_a_large_offset_in_float32():
    data = (DATA.astype("f8") + 1e5).astype("f4")
    check(es.open_ensemble(data, anomaly="month"), as_matrix(removed(data.astype("f8"), "month")))


def test_ensemble_mean_matches_members_whose_stamps_differ(tmp_path):
    member_files(DATA, tmp_path)
    late = DATA.sel(member="r2", drop=True)
    late.assign_coords(time=late["time"] + np.timedelta64(14, "D")).to_netcdf(
        tmp_path / "tas_r2.nc"
    )
    assert_opens_as(tmp_path, removed(DATA.astype("f8"), "ensemble-mean"), anomaly="ensemble-mean")


def test_ensemble_mean_of_forecasts():
    data = xr.DataArray(
        np.random.default_rng(0).random((3, 4, 5, 6)), dims=("member", "init", "lead", "x")
    )
    expected = (data - data.mean("member")).values.reshape(60, 6)
    np.testing.assert_allclose(
        exactly(data, anomaly="ensemble-mean").projection, expected, atol=1e-14
    )


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (DATA[0], {"anomaly": "ensemble-mean"}, "only zeros"),
        (DATA.values[0], {"anomaly": "month"}, "needs dates"),
        (DATA, {"anomaly": "month", "base_period": "2000-01:2000-06"}, "no sample for month 7"),
        (DATA, {"anomaly": "season"}, "must be one of"),
        (DATA, {"sel": {"time": "1990:1991"}}, "No sample"),
        (DATA, {"sel": {"depth": 1}}, "Cannot select on 'depth'"),
        (DATA, {"sel": {"lat": 3}}, "has no lat=3; it has -75"),
        (DATA, {"sel": {"member": "r9"}}, "no member r9"),
        (DATA, {"sample_dims": "year"}, "no dimension 'year'"),
        (DATA, {"weights": np.ones(5)}, "do not fit"),
        (DATA, {"weights": -np.ones(6)}, "none negative"),
        (DATA.astype("c8"), {}, "not real numbers"),
    ],
)
def test_impossible_choices_name_the_cause(data, options, cause):
    with pytest.raises(es.InputError, match=cause):
        es.open_ensemble(data, **options)


@pytest.mark.parametrize("anomaly", [None, "month", "month+trend"])
def test_standardizing(anomaly):
    data = DATA.copy()
    data[:, :, 0, 0], data[:, :, 1, 1] = 271.35, np.nan
    expected = data.astype("f8")
    for step in (anomaly or "mean").split("+"):
        expected = removed(expected, step)
    expected = expected / expected.std(SAMPLES).where(lambda spread: spread > 1e-9)
    sketch = check(
        es.open_ensemble(data.chunk(time=20), anomaly=anomaly, standardize=True),
        as_matrix(expected),
    )
    assert sketch.n_features == 47


def test_standardizing_when_the_sums_of_all_cells_do_not_fit():
    data = temperatures(2, 400, (60, 100), freq="D")
    ensemble = es.open_ensemble(data, anomaly="ensemble-mean", standardize=True)
    sketch = es.project(ensemble, k=8, memory=budget().held + 150_000_000)
    expected = removed(data.astype("f8"), "ensemble-mean")
    assert_projects(sketch, as_matrix(expected / expected.std(SAMPLES)))


@pytest.mark.parametrize("marker", [np.nan, np.inf, -np.inf, 9.96921e36, 1e20, -999.0])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_missing_values(marker, dtype):
    clean = DATA.astype(dtype)
    clean[:, :, 2, :3] = clean[1, 7] = clean[2, 3, 4, 4] = np.nan
    data = clean.fillna(marker).assign_attrs(missing_value=-999.0)
    clean[:, :, 4, 4] = np.nan
    sketch = check(data, np.delete(as_matrix(clean), 55, axis=0))
    found = sketch.facts.findings.to_dict()
    assert (sketch.n_features, found["masked_cells"], found["dropped_cells"]) == (44, 3, 1)
    assert found["empty_samples"] == ["member=r2 time=2000-08-01"]
    maps = sketch.maps(np.ones((143, 1)), "maps", "mode")["maps"]
    np.testing.assert_array_equal(maps[0].isnull(), clean[0, 0].isnull())


def test_large_values_are_not_missing():
    assert assert_opens_as(DATA * 1e20, DATA * 1e20).n_features == 48


@pytest.mark.parametrize("steps", ["month", "month+trend"])
def test_empty_samples_take_no_part_in_anomalies(steps):
    data = DATA.where(DATA["time"] != DATA["time"][0])
    expected = data[:, 1:].astype("f8")
    for step in steps.split("+"):
        expected = removed(expected, step)
    check(es.open_ensemble(data, anomaly=steps), as_matrix(expected))


@pytest.mark.parametrize("standardize", [False, True])
def test_many_gaps_need_the_mean(standardize):
    data = DATA.where(
        (np.random.default_rng(0).random(DATA.shape) > 0.1) & (DATA["lon"] > 0).values
    )
    with pytest.raises(es.InputError, match=r'42 of the 42 cells .* missing="mean"'):
        es.project(data, k=5)
    filled = data.astype("f8").fillna(data.astype("f8").mean(SAMPLES))
    filled = removed(filled, "mean") / filled.std(SAMPLES) if standardize else filled
    sketch = es.project(es.open_ensemble(data, missing="mean", standardize=standardize), k=21)
    assert_projects(sketch, as_matrix(filled))
    np.testing.assert_allclose(sketch.transform(data[0]), sketch.projection[:48], atol=1e-3)


def test_weights(tmp_path):
    area = DATA[0, 0].drop_vars(["member", "time"]).rename("areacella").assign_attrs(units="m2")
    by_area = DATA * np.sqrt(area)
    declared = DATA.assign_attrs(cell_measures="area: areacella")
    assert_opens_as(xr.Dataset({"tas": declared, "areacella": area}), by_area, False)
    assert_opens_as(DATA.assign_coords(TAREA=area), by_area, False)
    assert_opens_as(DATA, DATA, False, weights=None)
    assert_opens_as(DATA, DATA * area, False, weights=area.values)
    assert_opens_as(DATA, DATA * area[:, 0], False, weights=area.values[:, 0])
    assert_opens_as(DATA, DATA * area, False, weights=area.rename("w").T[:, ::-1])
    area.to_netcdf(tmp_path / "areacella_fx.nc")
    assert_opens_as(DATA, by_area, False, weights=tmp_path / "areacella_fx.nc")
    member_files(declared, tmp_path)
    assert_opens_as(tmp_path, by_area, False)
    assert es.plan(tmp_path).to_dict()["weights"] == ["√areacella"]


def test_the_poles_have_finite_weights():
    data = DATA.assign_coords(lat=np.linspace(-90, 90, 6, dtype="f4"))
    sketch = es.project(data, k=5)
    assert sketch.n_features == 48
    assert np.isfinite(sketch.projection).all()


def test_several_variables_and_levels():
    wind = xr.concat([temperatures(3, 48, (4, 5), seed=seed) for seed in (1, 2)], "plev") * 50
    wind = wind.assign_coords(plev=[85000.0, 50000.0]).transpose("member", "time", ...).rename("ua")
    parts = [as_matrix(removed(each.astype("f8"), "month")) for each in (DATA, wind)]
    expected = np.hstack([part / np.sqrt(part.var(axis=0).sum()) for part in parts])
    with pytest.raises(es.InputError, match=r"several variables \(tas, ua\)"):
        es.open_ensemble([DATA, wind])
    sketch = check(es.open_ensemble([DATA, wind], ["tas", "ua"], anomaly="month"), expected)
    maps = xr.Dataset(sketch.maps(np.ones((144, 1)), "maps", "mode"))
    assert (maps["maps_tas"].shape, maps["maps_ua"].shape) == ((1, 6, 8), (1, 2, 4, 5))
    unscaled = es.open_ensemble([DATA, wind], "tas,ua", anomaly="month", equal_variance=False)
    check(unscaled, np.hstack(parts))
    with pytest.raises(es.InputError, match="same samples"):
        es.open_ensemble([DATA[:, 1:], wind[:, :-1]], "tas,ua")


def test_subsets(tmp_path):
    data = (
        xr.concat([DATA, DATA + 9], "plev")
        .assign_coords(plev=[85000.0, 50000.0])
        .transpose("member", "time", ...)
    )
    files = member_files(data[:, :, :, ::-1], tmp_path)
    sel = {"time": "2001:2002-06", "plev": "50000", "lat": slice(-20, 60), "member": "r1,r3"}
    expected = data[[0, 2], 12:30, 1, 4:1:-1]
    sketch = assert_opens_as(files, expected, sel=sel)
    np.testing.assert_allclose(sketch.transform(data[0, 12:14]), sketch.projection[:2], rtol=1e-6)
    np.testing.assert_allclose(sketch.transform(expected[0, :2]), sketch.projection[:2], rtol=1e-6)
    across = assert_opens_as(
        DATA, DATA.sel(member=["r2"], lon=[315, 0, 45]), sel={"lon": "-50:50", "member": "r2"}
    )
    assert across.fields[0].grid.coords["lon"].values.tolist() == [-45, 0, 45]


@pytest.mark.parametrize("chunks", [(1, 5, 6, 8), (2, 48, 2, 3), (3, 1, 6, 8)])
@pytest.mark.parametrize(("standardize", "reads"), [(False, 1), (True, 2)])
def test_reads_of_each_chunk(tmp_path, chunks, standardize, reads):
    data = DATA.where(
        (DATA["lat"] + DATA["lon"] != -30) & (DATA["time"] != DATA["time"][3])
    ).drop_vars("member")
    data.to_zarr(
        tmp_path, encoding={"tas": {"chunks": chunks}}, consolidated=False, write_empty_chunks=True
    )
    store = CountingStore(tmp_path)
    ensemble = es.open_ensemble(store, anomaly="month", standardize=standardize)
    assert es.plan(ensemble, k=9).passes == reads
    assert not store.reads
    assert es.project(ensemble, k=9).audit["pairs"] >= 2000
    assert set(store.reads.values()) == {reads}
    assert len(store.reads) == np.prod(np.ceil(np.divide(data.shape, chunks)))


def test_a_longitude_range_around_the_globe_keeps_it_all():
    assert_opens_as(DATA, DATA.roll(lon=4, roll_coords=True), sel={"lon": "-180:180"})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_constant_cell_with_gaps_stays_constant(dtype):
    data = DATA.astype(dtype)
    data[:, :, 0, 0] = 271.35
    data[:, ::7, 0, 0] = np.nan
    assert not exactly(data, missing="mean", standardize=True).projection.values[:, 0].any()
