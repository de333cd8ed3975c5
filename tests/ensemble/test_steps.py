"""Seasons, means over time, units and a number for gaps, against plain xarray."""

import shutil
import subprocess
from calendar import month_abbr

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import (
    CountingStore,
    as_matrix,
    assert_audited,
    assert_projects,
    exactly,
    temperatures,
)
from ensketch.cli.app import main
from ensketch.engine.blends import Blend
from ensketch.ensemble.seasons import season_months
from ensketch_storage.errors import DamagedError
from grids import box_overlaps

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

CALENDARS = ["standard", "noleap", "360_day", "all_leap", "julian"]


def daily(members=1, steps=800, calendar="noleap", start="2000-01-20", freq="D", **options):
    dates = {"freq": freq, "calendar": calendar, "use_cftime": True}
    return temperatures(members, steps, start=start, **dates, **options)


def means(data, average, months=range(1, 13)):
    """Length-weighted means of the complete periods, by xarray. `months` are consecutive."""
    months, time = list(months), data["time"]
    freq = xr.infer_freq(time)
    span = time.values[0].replace(year=1999), time.values[-1].replace(year=2007, day=1)
    whole = xr.date_range(*span, freq=freq, calendar=time.dt.calendar, use_cftime=True)
    whole = xr.DataArray(np.ones(len(whole)), {"time": whole})
    first = month_abbr[months[0]].upper()
    rule = {"day": "D", "month": "MS"}.get(average, f"YS-{first}")
    rule = "QS-DEC" if average == "season" and len(months) == 12 else rule

    def total(values):
        values = values * (values["time"].dt.days_in_month if freq == "MS" else 1)
        return values.sel(time=values["time"].dt.month.isin(months)).resample(time=rule).sum()

    have = total(xr.ones_like(time, float))
    complete = have["time"][(have == total(whole).sel(time=have["time"])).values]
    return (total(data.astype("f8")) / total(data.notnull())).sel(time=complete)


def on_even_grid(data, degrees):
    """Area-weighted means over boxes, from a dense table of overlaps."""
    lat, lon = np.arange(degrees / 2 - 90, 90, degrees), np.arange(degrees / 2, 360, degrees)
    rows, columns = box_overlaps(lat, lon, data["lat"].values, data["lon"].values)

    def summed(values):
        return np.einsum("ai,...ij,bj->...ab", rows, values, columns, optimize=True)

    with np.errstate(invalid="ignore"):
        values = summed(data.fillna(0).values) / summed(data.notnull().values)
    kept = {dim: data[dim] for dim in data.dims[:-2]}
    return xr.DataArray(values, kept | {"lat": lat, "lon": lon})


def yearly_files(data, folder, name, **options):
    for year, own in data.groupby("time.year"):
        own.to_netcdf(folder / f"tas_{name}_{year}.nc", **options)


@pytest.mark.parametrize(
    ("given", "months"),
    [
        ("DJF", [12, 1, 2]),
        ("ndjfm", [11, 12, 1, 2, 3]),
        ([1, 2, 12], [12, 1, 2]),
        ("6,7,8", [6, 7, 8]),
        (["Jan", "December"], [12, 1]),
        (3, [3]),
        ("JJA,DJF", [12, 1, 2, 6, 7, 8]),
        ("ONDJFMAMJJAS", [10, 11, 12, *range(1, 10)]),
    ],
)
def test_names_of_seasons(given, months):
    assert season_months(given) == months


@pytest.mark.parametrize("seed", range(12))
def test_combinations_equal_xarray_then_r(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def pick(*among):
        return among[rng.integers(len(among))]

    freq, steps = pick(("D", 760), ("MS", 50), ("12h", 1500))
    average = pick(None, "month", "season", "year", *["day"] * (freq == "12h"))
    season, degrees, gaps = pick(None, "DJF", "NDJFM", "JJA"), pick(None, 30, 45), pick("drop", -2)
    months, anomaly = season_months(season) or range(1, 13), pick(None, "mean")
    if average == "day" or (average == "year" and not season):
        steps = {"day": 500, "year": steps * 3 // 2}[average]
    form, sources, expected = pick("files", "zarr", "memory", "dask"), [], []
    for member in range(2):
        shape = (6 + 3 * member, 8 + 2 * member) if degrees else (6, 8)
        start = "2000-02-01" if freq == "MS" else "2000-01-20"
        data = daily(1, steps, pick(*CALENDARS), start, freq, grid=shape, seed=seed + member)[0]
        data = data.drop_vars("member")
        data[:, 1:3, :3] = np.nan
        if gaps != "drop" or (average and freq == "D"):
            data = data.where(rng.uniform(size=data.shape) > 0.1)
        stored = (data - np.float32(273.15)).assign_attrs(units="degC") if member else data
        chunks = {"time": pick(7, 100), "lat": pick(4, 20)}
        if form == "files":
            yearly_files(stored, tmp_path, f"r{member}")
            sources.append(str(tmp_path / f"tas_r{member}_*.nc"))
        elif form == "zarr":
            sources.append(tmp_path / f"tas_r{member}.zarr")
            stored.chunk(chunks).to_zarr(sources[-1], consolidated=False)
        else:
            sources.append(stored.chunk(chunks) if form == "dask" else stored)
        data = data.astype("f8") - 273.15
        data = data if gaps == "drop" else data.fillna(gaps)
        data = data.sel(time=data.time.dt.month.isin(months)) if not average else data
        data = means(data, average, months) if average else data
        expected.append(on_even_grid(data, degrees) if degrees else data)
    options = {"season": season, "average": average, "grid": degrees, "missing": gaps}
    ensemble = es.open_ensemble(
        sources, members=["a", "b"], units="degC", anomaly=anomaly, **options
    )
    sketch = es.project(ensemble, k=16, seed=seed)
    holes = np.concatenate([each.isnull().values.reshape(len(each), -1) for each in expected])
    matrix = np.concatenate([as_matrix(each) for each in expected]) * ~holes.any(axis=0)
    matrix -= matrix.mean(axis=0) if anomaly else 0
    assert_projects(sketch, matrix, 1e-4 if anomaly else 1e-5)
    assert_audited(sketch.audit, matrix, 1e-3)


@pytest.mark.parametrize("calendar", CALENDARS)
def test_months_count_by_their_length_and_december_goes_with_january(calendar):
    data = daily(2, 60, calendar, "2000-01-01", "MS", dtype="f8")
    ensemble = es.open_ensemble(data, season="DJF", average="season")
    assert "each season; 4 incomplete dropped" in repr(ensemble)
    sketch = es.project(ensemble, k=20)
    assert_projects(sketch, as_matrix(means(data, "season", [12, 1, 2])))
    assert sketch.projection["time"].dt.strftime("%Y-%m").values[0] == "2001-01"
    assert sketch.time_step == (1, "years")
    assert sketch.segments.tolist() == [0] * 4 + [1] * 4


def test_each_winter_is_one_stretch_of_time():
    sketch = exactly(daily(), season="DJF")
    assert np.bincount(sketch.segments).tolist() == [40, 90, 90]
    assert sketch.time_step == (1, "days")


def test_a_period_that_lacks_a_day_is_dropped():
    data = daily(steps=120, start="2000-01-01").drop_isel(time=40)
    sketch = exactly(data, average="month")
    assert sketch.projection["time"].dt.month.values.tolist() == [1, 3, 4]
    assert "1 incomplete dropped" in repr(sketch)


def test_padding_ends_a_run_and_an_empty_step_within_it_does_not():
    data = daily(2, 450, start="2000-01-01", dtype="f8")
    data[1, 365:] = data[0, 100] = np.nan
    options = {"average": "season", "standardize": True, "weights": None}
    sketch = exactly(data, **options)
    expected = np.r_[
        as_matrix(means(data[0], "season"), False), as_matrix(means(data[1, :365], "season"), False)
    ]
    assert_projects(sketch, (expected - expected.mean(axis=0)) / expected.std(axis=0), 1e-9)
    assert "5 incomplete dropped" in repr(sketch)
    np.testing.assert_allclose(sketch.transform(data), sketch.projection, atol=1e-9)


@pytest.mark.parametrize("order", [["member", "time"], ["time", "member"]])
def test_stacked_samples_are_averaged_member_by_member(order):
    data = daily(2, 70, start="2000-01-01", dtype="f8")
    sketch = exactly(data.stack(sample=order).transpose("sample", ...), average="month")
    assert_projects(sketch, as_matrix(means(data, "month")))
    assert sketch.projection["member"].values.tolist() == ["r1", "r1", "r2", "r2"]


def test_uneven_steps_count_by_their_bounds(tmp_path):
    edges = np.array([0, 3, 13, 31, 40, 47, 59.0])
    data = temperatures(1, 6, dtype="f8")[0].drop_vars("member").to_dataset()
    attrs = {"units": "days since 2001-01-01", "bounds": "time_bnds"}
    data["time"] = "time", edges[:-1] + 1, attrs
    data["time_bnds"] = ("time", "bnds"), np.c_[edges[:-1], edges[1:]]
    data.to_netcdf(tmp_path / "tas.nc")
    shares = np.diff(edges) * np.repeat(np.eye(2), 3, axis=1) / [[31], [28]]
    assert_projects(exactly(tmp_path / "tas.nc", average="month"), shares @ as_matrix(data["tas"]))


def test_daily_and_monthly_members_meet_in_their_means():
    days, months = daily(steps=400)[0], daily(1, 14, start="2000-01-01", freq="MS")[0]
    sources = [each.drop_vars("member") for each in (days, months)]
    with pytest.raises(es.InputError, match='average="month"'):
        es.open_ensemble(sources, members=["a", "b"])
    expected = np.r_[as_matrix(means(days, "month")), as_matrix(months)]
    assert_projects(exactly(sources, members=["a", "b"], average="month"), expected)


def test_forecasts_are_averaged_along_their_leads():
    data = temperatures(2, 62, dtype="f8").rename(member="init", time="lead")
    starts = np.array(["2001-01-01", "2001-07-01"], "M8[ns]")
    data = data.assign_coords(init=starts, lead=("lead", np.arange(62), {"units": "days"}))
    sketch = exactly(data, average="month")
    spans = [(0, 0, 31), (0, 31, 59), (1, 0, 31), (1, 31, 62)]
    expected = xr.concat([data[at, a:b].mean("lead") for at, a, b in spans], "time", coords="all")
    assert_projects(sketch, as_matrix(expected))
    assert sketch.projection["valid_time"].dt.month.values.tolist() == [1, 2, 7, 8]


@pytest.mark.parametrize("days", [10, 365])
@pytest.mark.parametrize("steps", [{}, {"average": "season"}, {"average": "month", "grid": 45}])
def test_each_chunk_in_the_season_is_read_once_and_no_other(steps, days, tmp_path):
    data = daily(2, 1095, start="2000-01-01")
    data.chunk(member=1, time=days, lat=3).to_zarr(tmp_path / "tas.zarr", consolidated=False)
    store = CountingStore(tmp_path / "tas.zarr")
    es.project(es.open_ensemble(store, season="DJF", anomaly="mean", **steps), k=8)
    wanted = np.flatnonzero(data["time"].dt.month.isin([12, 1, 2]))
    wanted = wanted[59:-31] if steps.get("average") == "season" else wanted
    keys = {f"tas/c/{m}/{t}/{y}/0" for m in range(2) for t in wanted // days for y in range(2)}
    assert store.reads == dict.fromkeys(keys, 1)


def test_any_cut_gives_the_same_rows_and_checksum(tmp_path):
    from ensketch.engine.cuts import Layout
    from ensketch.engine.layout import Tiling
    from ensketch.engine.sweep import _copies, assemble, sweep_tiles, with_census

    data = daily(1, 200, grid=(9, 12))[0]
    data = xr.concat([data, data + 5], xr.DataArray([850, 500], dims="plev")).transpose("time", ...)
    data = data.where(np.random.default_rng(0).uniform(size=data.shape) > 0.2).rename("tas")
    data.chunk(time=200, lat=3, lon=5).to_zarr(tmp_path / "tas.zarr", consolidated=False)
    expected = on_even_grid(means(data, "month"), 30).values.reshape(6, -1)
    digests = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ensketch.engine.overlap.BATCH_VALUES", 1)
        matrix = es.open_ensemble(tmp_path / "tas.zarr", average="month", grid=30).matrix
    assert len(matrix.pieces[0][0].pieces[0].remap.patches) == 9
    for layout in (Layout(6, (2, 6, 12), 6, 1), Layout(2, (1, 4, 5), 4, 3)):
        tiling = Tiling([layout], 1, 0)
        kernel = lambda scan: with_census(_copies, scan)  # noqa: E731
        parts, census = sweep_tiles("read", matrix, tiling, kernel, list.__add__)
        found = np.zeros(expected.shape)
        for place, rows, values in parts:
            found[rows] += assemble(matrix, {place: values}, (len(rows),))
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        digests.add(census.digest)
    assert len(digests) == 1


def test_a_lost_chunk_is_not_averaged_over(tmp_path):
    path = tmp_path / "tas.zarr"
    daily(1, 100, start="2000-01-01").chunk(time=10, lat=3).to_zarr(path, consolidated=False)
    (path / "tas/c/0/4/1/0").unlink()
    for options in ({"average": "month"}, {"missing": 0}, {"grid": 90}):
        with pytest.raises(DamagedError, match="sparse=True"):
            exactly(path, **options)
    assert exactly(path, average="month", sparse=True).n_samples == 3


@pytest.mark.parametrize(
    ("options", "count"), [({"average": "month"}, 5), ({"missing": 0}, 170), ({"grid": 90}, 170)]
)
def test_chunks_of_padding_are_not_lost(options, count, tmp_path):
    data, path = daily(2, 100, start="2000-01-01"), tmp_path / "tas.zarr"
    data[1, 70:] = np.nan
    data.chunk(member=1, time=10, lat=3).to_zarr(path, consolidated=False)
    sketch = exactly(path, **options)
    assert sketch.facts.findings.absent_chunks
    assert sketch.n_samples == len(sketch.transform(path)) == count


def test_an_undeclared_fill_is_not_averaged_in():
    data = daily(1, 100, start="2000-01-01")
    data[0, 40, 2, 3] = -9999
    with pytest.raises(es.InputError, match=r"2000-02-15.*fill_value=-9999"):
        exactly(data, average="month")


@pytest.mark.parametrize(
    ("stored", "wanted", "scale", "offset"),
    [
        ("K", "degC", 1, -273.15),
        ("C", "K", 1, 273.15),
        ("hPa", "Pa", 100, 0),
        ("mb", "Pa", 100, 0),
        ("gpm", "km", 0.001, 0),
        ("kg m-2 s-1", "mm/day", 86400, 0),
    ],
)
def test_units(stored, wanted, scale, offset):
    data = temperatures(dtype="f8").assign_attrs(units=stored)
    sketch = exactly(data, units=wanted)
    assert_projects(sketch, as_matrix(data * scale + offset))
    assert sketch.fields[0].attrs["units"] == wanted
    assert not isinstance(sketch.source.pieces[0][0], Blend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"season": "J"}, "initials of consecutive months"),
        ({"season": 13}, "from 1 to 12"),
        ({"season": "JJA", "sel": {"time": "2000-01:2000-03"}}, "lies in the season JJA"),
        ({"average": "week"}, "average must be one of"),
        ({"average": "day"}, "needs steps of a day or less"),
        ({"average": "year", "sel": {"time": "2000-01:2000-06"}}, "no complete year"),
        ({"units": "m"}, "cannot be converted to m"),
        ({"units": "1/K"}, "cannot be converted"),
        ({"units": {"pr": "mm"}}, "units names pr"),
        ({"missing": "zero"}, "or a number"),
        ({"missing": np.nan}, "or a number"),
        ({"grid": 0.7}, "whole rows"),
        ({"grid": 0}, "a spacing from"),
        ({"grid": 30, "sel": {"lat": 15}}, "a range or a list"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(es.InputError, match=message):
        es.open_ensemble(temperatures(), **options)


def test_refusals_name_the_option_that_solves_them():
    data = temperatures(1)[0].drop_vars("member")
    for other, option in ((data[:, 1:], "grid="), (data.assign_attrs(units="degC"), 'units="K"')):
        with pytest.raises(es.InputError, match=option):
            es.open_ensemble([data, other], members=["a", "b"])
    with pytest.raises(es.InputError, match="needs dates"):
        es.open_ensemble(data.values, season="DJF")


def test_each_step_is_part_of_the_identity():
    data = daily(1, 90, start="2000-01-01")
    choices = {}, {"missing": 0}, {"missing": 1}, {"season": "JFM"}, {"units": "K"}, {"grid": 45}
    found = {exactly(data, **options).identity for options in choices}
    turned = data.assign_coords(lon=data["lon"] + 10)
    assert len(found | {exactly(turned, grid=45).identity}) == len(choices) + 1


def test_one_command_from_three_grids_and_calendars_to_winter_eofs(tmp_path):
    expected = []
    for at, calendar in enumerate(CALENDARS[:3]):
        data = daily(1, 1200, calendar, grid=(8 + at, 9 + 2 * at), seed=at)[0].drop_vars("member")
        yearly_files(data, tmp_path, f"r{at + 1}i1p1f1")
        expected.append(on_even_grid(means(data, "season", [12, 1, 2]), 30))
    store, config = str(tmp_path / "out.zarr"), tmp_path / "run.toml"
    config.write_text('season = [12, 1, 2]\ngrid = 30\nmissing = -1\nunits = {tas = "K"}')
    flags = ["--config", str(config), "--average", "season", "--analyses", "eof", "--no-report"]
    assert not main(["run", str(tmp_path / "tas_*.nc"), "--out", store, *flags])
    matrix = np.concatenate([as_matrix(each) for each in expected])
    exact = np.linalg.svd(matrix - matrix.mean(axis=0))[2][:2]
    sketch = es.open_sketch(store)
    for modes in (sketch.load("eof"), es.eof(sketch, 2)):  # the second reopens the source
        found = modes["components"].values[:2].reshape(2, -1)
        np.testing.assert_allclose(abs(found @ exact.T), np.eye(2), atol=0.01)

    # New data goes through the same steps, unless it has been through them.
    new = daily(1, 500, grid=(5, 7), seed=9)
    prepared = on_even_grid(means(new, "season", [12, 1, 2]), 30)
    in_celsius = (new - 273.15).assign_attrs(units="degC")
    for each in (in_celsius, prepared.rename("tas"), prepared.values[0]):
        np.testing.assert_allclose(sketch.transform(each), as_matrix(prepared), rtol=1e-5)


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
def test_real_daily_means_agree_with_cdo(real_data, tmp_path):
    path, out = real_data / "variability/slp_daily_natl_2001-2010.nc", tmp_path / "out.nc"

    def cdo(*words):
        subprocess.run(
            ["cdo", "-s", "-b", "F64", *map(str, words), out], check=True, capture_output=True
        )
        with xr.open_dataset(out) as found:
            return next(v for v in found.data_vars.values() if v.ndim == 3).values

    winters = cdo("-seasmean", "-selseason,DJF", path)[1:-1]
    found = exactly(path, season="DJF", average="season", weights=None).projection
    np.testing.assert_allclose(found, winters.reshape(found.shape), rtol=1e-6)
    anomalies = cdo("-ymonsub", "-monmean", path, "-ymonmean", "-monmean", path)
    found = exactly(path, average="month", anomaly="month", weights=None).projection
    assert abs(found - anomalies.reshape(found.shape)).max() < 1e-6 * winters.mean()


@pytest.mark.parametrize("options", [{}, {"grid": 45}, {"standardize": True}])
def test_a_number_for_gaps_does_not_make_up_empty_samples(options):
    data = daily(2, 30, start="2000-01-01", freq="MS", dtype="f8")
    data = data.where(np.random.default_rng(0).uniform(size=data.shape) > 0.3)
    data[0, 7] = data[1, 20:] = np.nan
    filled = data.fillna(0).where(data.notnull().any(["lat", "lon"]))
    sketch, expected = (
        es.project(es.open_ensemble(each, anomaly="mean", missing=gaps, **options), k=16)
        for each, gaps in ((data, 0), (filled, "drop"))
    )
    assert (sketch.n_samples, sketch.facts.findings.n_empty_samples) == (49, 11)
    np.testing.assert_allclose(sketch.projection, expected.projection, atol=1e-8)
    np.testing.assert_allclose(sketch.transform(data), expected.projection, atol=1e-8)
    ours, theirs = (abs(es.eof(each, 2)["components"]) for each in (sketch, expected))
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_a_number_for_gaps_does_not_enter_a_mean_for_an_empty_step():
    data = daily(1, 120, start="2000-01-01", dtype="f8")
    data[:, :, 0] = data[0, 40] = data[0, 90:] = np.nan
    sketch = es.project(es.open_ensemble(data, average="month", missing=0), k=16)
    assert_projects(sketch, as_matrix(means(data.fillna(0), "month"))[[0, 2]])
    assert sketch.facts.findings.n_empty_samples == 1
    assert "1 incomplete dropped" in repr(sketch)


@pytest.mark.parametrize("missing", ["drop", 250])
def test_a_dropped_mean_does_not_enter_the_audited_anomalies(missing):
    data = daily(2, 1095, start="2000-01-01", dtype="f8")
    data[1, 1080:] = np.nan
    options = {"average": "month", "anomaly": "mean", "anomaly_by": "member", "missing": missing}
    sketch = es.project(es.open_ensemble(data, **options), k=16)
    members = [as_matrix(means(each, "month")) for each in (data[0], data[1, :1080])]
    assert_audited(sketch.audit, np.concatenate([m - m.mean(axis=0) for m in members]), 1e-6)


@pytest.mark.parametrize(
    ("season", "average", "cut"),
    [("DJF", "month", 720), ("DJF", "month", 775), ("DJF,JJA", "season", 730)],
)
def test_an_append_loses_no_mean_at_the_edge_of_a_season(season, average, cut):
    data = daily(1, 1470, start="2000-01-01")
    first = es.project(es.open_ensemble(data[:, 20:cut], season=season, average=average), k=8)
    with pytest.raises(es.InputError, match="partly in the old"):
        es.append(first, data[:, cut:])
    whole = es.project(es.open_ensemble(data[:, 20:], season=season, average=average), k=8)
    longer = es.append(first, data[:, 699 if cut < 760 else 761 :])
    np.testing.assert_allclose(longer.projection, whole.projection, atol=1e-2)
