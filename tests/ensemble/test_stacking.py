"""Files as they lie on disk become the rows that one clean array would give."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ensketch as es
from climate import (
    as_matrix,
    assert_audited,
    assert_opens_as,
    assert_projects,
    exactly,
    member_files,
    temperatures,
)

DATA = temperatures(3, 36)


def write(data, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_netcdf(path, **options)


def members_of(sketch):
    return list(dict.fromkeys(sketch.projection["member"].values.tolist()))


def test_members_sort_naturally(tmp_path):
    data = temperatures(11, 3)
    member_files(data, tmp_path)
    sketch = assert_opens_as(sorted(tmp_path.iterdir()), data)
    assert members_of(sketch) == list(data["member"].values)
    np.testing.assert_array_equal(sketch.projection["time"], np.tile(data["time"], 11))


@pytest.mark.parametrize(
    "pattern",
    [
        "tas_{member}_{year}01-{year}12.nc",
        "tas-{member}-{year}.nc",
        "{member}/tas_{year}.nc",
        "{year}/{letter}.nc",
        "{letter}_part{part}.nc",
        "b.e21.00{number}.cam.h0.tas.{year}-01.nc",
        "CMIP6/{activity}/M/{run}/{member}i1p1f1/Amon/tas/gn/v2019060{version}/"
        "tas_Amon_M_{run}_{member}i1p1f1_gn_{year}01-{year}12.nc",
    ],
)
def test_members_split_over_time(tmp_path, pattern):
    for number, member in enumerate(DATA["member"].values):
        for part, year in enumerate(["2000", "2001", "2002"]):
            run, activity = ("ssp585", "ScenarioMIP") if part == 2 else ("historical", "CMIP")
            words = {"member": member, "year": year, "part": part, "number": number}
            words["version"] = part // 2
            name = pattern.format(letter="abc"[number], run=run, activity=activity, **words)
            write(DATA.sel(member=member, time=year).drop_vars("member"), tmp_path / name)
    sketch = assert_opens_as(tmp_path, DATA)
    assert len(members_of(sketch)) == 3
    np.testing.assert_array_equal(sketch.segments, np.repeat([0, 1, 2], 36))


def test_one_file_for_each_time_step(tmp_path):
    run = DATA.isel(member=0, time=slice(12), drop=True)
    for step in range(12):
        write(run[step], tmp_path / f"tas_2000_{step + 1:02}.nc")
    assert len(members_of(assert_opens_as(tmp_path, run))) == 1


def test_files_that_hold_all_members(tmp_path):
    data = DATA.rename(member="member_id")
    for year in ("2000", "2001", "2002"):
        write(data.sel(time=year), tmp_path / f"tas_{year}.nc")
    assert members_of(assert_opens_as(tmp_path, DATA)) == ["r1", "r2", "r3"]


def test_files_that_name_their_member_inside(tmp_path):
    for number, name in enumerate("cba"):
        write(DATA.isel(member=number), tmp_path / f"{name}.nc")
    assert members_of(assert_opens_as(tmp_path, DATA)) == ["r1", "r2", "r3"]


def test_members_can_be_named(tmp_path):
    for number, year in enumerate(["2000", "2001", "2002"]):
        write(DATA.isel(member=0, drop=True).sel(time=year), tmp_path / f"x{number}.nc")
    assert members_of(exactly(tmp_path)) == ["0"]
    assert members_of(exactly(tmp_path, members=r"x(\d)\.nc")) == ["0", "1", "2"]
    assert members_of(exactly(tmp_path, members="file")) == ["x0", "x1", "x2"]
    assert members_of(exactly(tmp_path, members=["a", "a", "b"])) == ["a", "b"]


def test_lengths_calendars_and_epochs_may_differ(tmp_path):
    runs = [
        temperatures(1, steps, start=start, calendar=calendar, freq="D", use_cftime=True)[0]
        for steps, start, calendar in [
            (4, "1850-01-30", "standard"),
            (3, "0001-02-28", "360_day"),
            (2, "2300-02-28", "noleap"),
        ]
    ]
    for number, run in enumerate(runs):
        write(run.drop_vars("member"), tmp_path / f"tas_r{number}.nc")
    sketch = es.project(tmp_path, k=9, store=tmp_path / "out.zarr")
    assert_projects(sketch, np.concatenate([as_matrix(run) for run in runs]))
    dates = [date.isoformat()[:10] for run in runs for date in run["time"].values]
    assert xr.open_zarr(tmp_path / "out.zarr")["time"].values.tolist() == dates


@pytest.mark.parametrize(
    ("attrs", "values", "dates"),
    [
        (
            {"units": "months since 1958-1-1"},
            [0, 1, 13],
            ["1958-01-01", "1958-02-01", "1959-02-01"],
        ),
        (
            {"units": "months since 1960-01-01", "calendar": "360"},
            [0.5, 1.5, 2.5],
            ["1960-01-16", "1960-02-16", "1960-03-16"],
        ),
        (
            {"units": "days since 0000-00-00 00:00:00", "calendar": "365_days"},
            [0, 59, 6113],
            ["0000-01-01", "0000-03-01", "0016-10-01"],
        ),
        (
            {"units": "hours since 1-1-1 00:00:0.0"},
            [17067072, 17067096, 17067120],
            ["1948-01-01", "1948-01-02", "1948-01-03"],
        ),
        ({"units": "days since the flood"}, [1, 2, 3], ["1", "2", "3"]),
    ],
)
def test_times_that_xarray_cannot_decode(tmp_path, attrs, values, dates):
    write(
        DATA[0, :3].drop_vars("member").assign_coords(time=("time", values, attrs)),
        tmp_path / "a.nc",
    )
    es.project(tmp_path / "a.nc", k=4, store=tmp_path / "out.zarr")
    assert [str(x)[:10] for x in xr.open_zarr(tmp_path / "out.zarr")["time"].values] == dates


def test_each_file_has_its_own_packing(tmp_path):
    data = DATA.where(DATA["lon"] > 0)
    for number, (scale, offset) in enumerate([(0.001, 280), (0.002, 270), (0.01, 0)]):
        packing = {
            "dtype": "i2",
            "scale_factor": scale,
            "add_offset": offset,
            "_FillValue": -32000 - number,
        }
        write(
            data[number].drop_vars("member"), tmp_path / f"r{number}.nc", encoding={"tas": packing}
        )
    stored = xr.concat([xr.load_dataarray(path) for path in sorted(tmp_path.iterdir())], "member")
    assert assert_opens_as(tmp_path, stored).n_features == 42


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.isel(lat=slice(None, None, -1)),
        lambda x: x.transpose("lon", "time", "lat"),
        lambda x: x.isel(time=slice(None, None, -1)),
        lambda x: x.assign_coords(lat=x["lat"] + 1e-7, lon=x["lon"].astype("f4")),
        lambda x: x.assign_coords(lon=(x["lon"] + 180) % 360 - 180).sortby("lon"),
        lambda x: x.rename(lat="latitude", lon="longitude", time="valid_time"),
        lambda x: x.assign_attrs(units="degK"),
        lambda x: x.assign_attrs(units="Kelvin").astype("f8"),
    ],
)
def test_harmless_differences_between_files(tmp_path, change):
    member_files(DATA, tmp_path)
    write(change(DATA.sel(member="r2", drop=True)), tmp_path / "tas_r2.nc")
    assert_opens_as(tmp_path, DATA)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.assign_coords(lat=x["lat"] + 0.05), "lat differ"),
        (lambda x: x.isel(lon=slice(4)), "lon has 8 values against 4"),
        (lambda x: x.expand_dims(plev=[1, 2]), "plev"),
        (lambda x: x.assign_attrs(units="degC"), "units differ"),
        (lambda x: x.assign_coords(time=np.arange(36)), "dates"),
    ],
)
def test_real_differences_name_both_files(tmp_path, change, cause):
    member_files(DATA, tmp_path)
    write(change(DATA.sel(member="r2", drop=True)), tmp_path / "tas_r2.nc")
    with pytest.raises(es.InputError, match=cause) as caught:
        es.open_ensemble(tmp_path)
    assert "tas_r1.nc" in str(caught.value)
    assert "tas_r2.nc" in str(caught.value)


def test_curvilinear_grids_are_compared_by_their_coordinates(tmp_path):
    lat = DATA["lat"].variable + 0.01 * DATA["lon"].variable
    data = DATA.drop_vars(["lat", "lon"]).assign_coords(nav_lat=lat).rename(lat="y", lon="x")
    member_files(data, tmp_path)
    second = data.sel(member="r2", drop=True)
    write(second.isel(y=slice(None, None, -1)), tmp_path / "tas_r2.nc")
    assert_opens_as(tmp_path, DATA * np.sqrt(np.cos(np.deg2rad(lat))), weighted=False)
    write(second.assign_coords(nav_lat=second["nav_lat"] + 1), tmp_path / "tas_r2.nc")
    with pytest.raises(es.InputError, match="nav_lat differ"):
        es.open_ensemble(tmp_path)


def test_repeated_time_steps(tmp_path):
    run = DATA.isel(member=0, drop=True)
    write(run[:13], tmp_path / "tas_200001-200101.nc")
    write(run[12:], tmp_path / "tas_200101-200212.nc")
    assert_opens_as(tmp_path, run)
    other = run.copy()
    other[12, 0, 0] += 0.5
    write(other[12:], tmp_path / "tas_200101-200212.nc")
    with pytest.raises(es.InputError, match=r'2001-01-01 is in both .*0\.5 K.*duplicates="first"'):
        es.open_ensemble(tmp_path)
    assert_opens_as(tmp_path, run, duplicates="first")
    assert_opens_as(tmp_path, other, duplicates="last")
    assert_opens_as(run.isel(time=[0, 1, 1, 2]), run[:3])


def test_gaps_in_time_end_a_segment():
    sketch = exactly(DATA[:2].isel(time=[0, 1, 2, 3, 7, 8]))
    assert sketch.segments.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3]
    assert sketch.series.tolist() == [0] * 6 + [1] * 6
    assert sketch.time_step == (1, "months")


def test_a_member_without_the_variable_is_not_skipped(tmp_path):
    member_files(DATA, tmp_path)
    write(DATA[0].rename("pr"), tmp_path / "pr_r1.nc")
    assert_opens_as(tmp_path, DATA, var="tas")
    write(DATA[1].rename("t2m"), tmp_path / "tas_r2.nc")
    with pytest.raises(es.InputError, match=r"tas_r2\.nc has no variable 'tas'"):
        es.open_ensemble(tmp_path, "tas")


@given(
    st.permutations(["member", "time", "lat", "lon"]),
    st.tuples(*(st.integers(1, size) for size in (3, 10, 6, 8))),
    st.integers(1, 9),
    st.integers(0, 99),
    st.sampled_from(["zarr", "netcdf", "dask"]),
)
def test_any_order_chunks_split_and_mask(order, chunks, split, seed, form):
    data = temperatures(3, 10, seed=seed)
    data = data.where(
        xr.DataArray(np.random.default_rng(seed).random((6, 8)) > 0.3, dims=("lat", "lon"))
    )
    sizes = dict(zip(data.dims, chunks, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        sources = []
        for part in (data[:, :split], data[:, split:]):
            part = part.transpose(*order)
            own = tuple(min(sizes[dim], part.sizes[dim]) for dim in order)
            path = Path(folder, f"tas_{len(sources)}")
            if form == "zarr":
                part = part.assign_coords(member=[1, 2, 3])
                part.to_zarr(path, encoding={"tas": {"chunks": own}}, consolidated=False)
            elif form == "netcdf":
                part.to_netcdf(path, encoding={"tas": {"chunksizes": own, "zlib": True}})
            sources.append(part.chunk(sizes) if form == "dask" else path)
        sketch = es.project(sources, k=11, seed=seed)
    expected = as_matrix(data.transpose(*order))
    assert_projects(sketch, expected)
    assert_audited(sketch.audit, expected)


@pytest.mark.parametrize("order", [("member", "time"), ("time", "member")])
def test_data_that_is_stacked_already(order):
    stacked = DATA.stack(sample=order, cell=("lat", "lon"))
    sketch = exactly(stacked, anomaly="ensemble-mean")
    expected = (DATA - DATA.astype("f8").mean("member")) * np.sqrt(np.cos(np.deg2rad(DATA["lat"])))
    np.testing.assert_allclose(
        sketch.projection, expected.stack(sample=order, cell=("lat", "lon")), atol=1e-5
    )
    for name in order:
        np.testing.assert_array_equal(sketch.projection[name], stacked[name])


def test_a_projection_opens_with_its_members_and_times():
    sketch = es.project(DATA, k=5)
    again = exactly(sketch.projection)
    xr.testing.assert_equal(again.projection, sketch.projection)
    np.testing.assert_array_equal(again.segments, sketch.segments)


@pytest.mark.parametrize(
    "names", [("01", "02"), ("control", "future"), ("x_0001_1850", "x_0002_2000")]
)
def test_runs_of_different_epochs_stay_apart(tmp_path, names):
    for name, start in zip(names, ["1850", "2000"], strict=True):
        write(temperatures(1, start=start)[0].drop_vars("member"), tmp_path / f"{name}.nc")
    assert len(members_of(exactly(tmp_path))) == 2


def test_members_split_at_different_years(tmp_path):
    for member, cuts in [("a", [(2000, 2000), (2001, 2002)]), ("b", [(2000, 2001), (2002, 2002)])]:
        for first, last in cuts:
            run = (
                DATA["ab".index(member)].drop_vars("member").sel(time=slice(str(first), str(last)))
            )
            write(run, tmp_path / f"tas_{member}_{first}_{last}.nc")
    assert members_of(assert_opens_as(tmp_path, DATA[:2])) == ["a", "b"]


@pytest.mark.parametrize("pattern", ["tas_{year}_m{month}.nc", "era5_month{month}.nc"])
def test_files_named_for_their_month(tmp_path, pattern):
    run = DATA[0, :24].drop_vars("member")
    names = [pattern.format(year=t.year, month=f"{t.month:02}") for t in run.indexes["time"]]
    for name in set(names):
        write(run[np.equal(names, name)], tmp_path / name)
    assert len(members_of(assert_opens_as(tmp_path, run))) == 1


@pytest.mark.parametrize(
    "names",
    [
        [
            "b.BHISTcmip6.LE2-1001.001",
            "b.BSSP370cmip6.LE2-1001.001",
            "b.BHISTsmbb.LE2-1011.001",
            "b.BSSP370smbb.LE2-1011.001",
        ],
        [
            f"tas_Amon_M_{run}_r{r}i1p1f1_gn"
            for r in (1, 2)
            for run in ("historical", "ssp534-over")
        ],
        ["tas_2000_0001", "tas_2002_0001", "tas_2000_0002", "tas_2002_0002"],
        ["hist/a_hist", "ssp/a_ssp", "hist/b_hist", "ssp/b_ssp"],
    ],
)
def test_two_members_in_two_stretches(tmp_path, names):
    for number, name in enumerate(names):
        stretch = slice(24, None) if number % 2 else slice(24)
        write(DATA[number // 2, stretch].drop_vars("member"), tmp_path / f"{name}.nc")
    assert len(members_of(assert_opens_as(tmp_path, DATA[:2]))) == 2


def test_one_forecast_file_for_each_start(tmp_path):
    starts = xr.date_range("2000-01-01", periods=3)
    data = xr.DataArray(
        np.random.default_rng(0).random((2, 3, 4, 5)), dims=("number", "time", "step", "x")
    )
    data = data.assign_coords(time=("time", starts, {"standard_name": "forecast_reference_time"}))
    for number, start in enumerate(starts):
        write(data[:, number].rename("t2m"), tmp_path / f"fc_{start:%Y%m%d}.nc")
    sketch = exactly(tmp_path, anomaly="ensemble-mean")
    np.testing.assert_allclose(
        sketch.projection, (data - data.mean("number")).values.reshape(24, 5)
    )
    np.testing.assert_array_equal(sketch.projection["time"][:12:4], starts)
    with pytest.raises(es.InputError, match="both time and step"):
        es.open_ensemble(tmp_path, anomaly="trend")


def test_dates_beside_a_counted_time_axis(tmp_path):
    run = DATA[0].drop_vars("member")
    for year in ("2000", "2001", "2002"):
        part = run.sel(time=year).rename(time="XTIME").swap_dims(XTIME="Time")
        write(part, tmp_path / f"wrfout_d01_{year}-01-01_00:00:00")
    assert len(members_of(assert_opens_as(tmp_path, run[12:], sel={"time": "2001:"}))) == 1


def test_a_repeated_month_under_another_stamp(tmp_path):
    run = DATA[0].drop_vars("member")
    write(run[:13], tmp_path / "a.nc")
    write(
        run[12:].assign_coords(time=run["time"][12:] + np.timedelta64(15, "D")), tmp_path / "b.nc"
    )
    assert_opens_as(tmp_path, run)


def test_files_on_other_levels_or_of_other_members_do_not_mix(tmp_path):
    run = DATA[0].drop_vars("member")
    for height in (1.5, 2, 10):
        write(run.assign_coords(height=height), tmp_path / f"at_{height}.nc")
    assert exactly([tmp_path / "at_1.5.nc", tmp_path / "at_2.nc"]).n_samples == 72
    with pytest.raises(es.InputError, match="height differ"):
        es.open_ensemble(tmp_path)
    write(run, tmp_path / "two/tas_r1i1p1.nc")
    write(run.rename("pr"), tmp_path / "two/pr_r2i1p1.nc")
    with pytest.raises(es.InputError, match="same samples"):
        es.open_ensemble(tmp_path / "two", "tas,pr")


def test_a_file_with_two_grids(tmp_path):
    lat = DATA["lat"].variable + 0 * DATA["lon"].variable
    run = DATA[0].drop_vars(["member", "lat", "lon"])
    ocean = xr.Dataset(
        {"T": run, "U": run}, {"TLAT": lat, "ULAT": lat + 1, "TAREA": lat + 90, "UAREA": lat + 99}
    )
    ocean["T"].encoding["coordinates"], ocean["U"].encoding["coordinates"] = "TLAT", "ULAT"
    write(ocean.rename(lat="nlat", lon="nlon"), tmp_path / "pop.nc")
    for source in (tmp_path / "pop.nc", xr.load_dataset(tmp_path / "pop.nc")):
        assert [es.open_ensemble(source, v).fields[0].weighting for v in "TU"] == [
            "√TAREA",
            "√UAREA",
        ]


def oisst(folder, day, ending="", change=0):
    field = temperatures(1, 1, start=f"2024-02-{day:02}", seed=day, freq="D")[0].drop_vars("member")
    name = f"202402/oisst-avhrr-v02r01.202402{day:02}{ending}.nc"
    write((field + change).rename("sst"), folder / name)
    return field


@pytest.mark.parametrize("ending", ["_preliminary", "_nrt"])
@pytest.mark.parametrize("last_plain", [1, 3, 4])
def test_a_word_that_only_the_latest_files_have(tmp_path, ending, last_plain):
    days = [oisst(tmp_path, day, ending * (day > last_plain)) for day in range(1, 6)]
    sketch = assert_opens_as(tmp_path, xr.concat(days, "time"))
    assert members_of(sketch) == ["0"]
    assert not sketch.segments.any()


def test_a_preliminary_file_beside_its_final_one_is_a_repeat(tmp_path):
    for day in (1, 2, 3):
        oisst(tmp_path, day)
    oisst(tmp_path, 3, "_preliminary", change=0.25)
    with pytest.raises(es.InputError, match="2024-02-03 is in both"):
        es.open_ensemble(tmp_path)


@pytest.mark.parametrize(
    ("files", "members"),
    [
        ({"a": "2000", "a_more": "2001", "b": "2000", "b_more": "2001"}, 2),
        ({"a": "2000", "a_warm": "2000"}, 2),
        ({"a": "2000", "a_late": "2002"}, 2),
        ({"a": "2000", "a_r2": "2001"}, 2),
        ({"a": "2000", "a_low": "2001", "a_high": "2001"}, 3),
    ],
)
def test_an_added_word_joins_only_files_that_follow_on(tmp_path, files, members):
    for name, year in files.items():
        write(DATA[0].sel(time=year).drop_vars("member"), tmp_path / f"{name}.nc")
    assert len(members_of(exactly(tmp_path))) == members
