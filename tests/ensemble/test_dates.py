"""Samples get the dates that their files mean, checked against UDUNITS, cftime and pandas."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cf_units import Unit

import ensketch as es
from climate import exactly
from ensketch.ensemble.times import clock_of, iso_date, shifted
from ensketch_storage import netcdf4

EDGES = np.r_[0, np.cumsum(np.tile([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], 2))] * 1.0
BOUNDS = np.c_[EDGES[:-1], EDGES[1:]]
STARTS, MIDDLES, ENDS = BOUNDS[:, 0], BOUNDS.mean(axis=1), BOUNDS[:, 1]
TEN_YEARS = np.c_[STARTS[:12], ENDS[:12] + 9 * 365]
NOLEAP = {"units": "days since 2000-01-01", "calendar": "noleap"}


def series(times, dim="time", **attrs):
    values = np.random.default_rng(0).random((len(times), 3))
    return xr.Dataset({"v": ((dim, "x"), values)}, {dim: (dim, times, attrs)})


def means(stamps, bounds=BOUNDS, link="bounds", method="mean"):
    file = series(stamps, **NOLEAP, **{link: "edges"}).assign(edges=(("time", "nb"), bounds))
    file["v"].attrs["cell_methods"] = f"area: mean time: {method}"
    return file


def dates(source, **options):
    return [iso_date(stamp) for stamp in es.open_ensemble(source, **options).samples.dates.keys]


def noleap(days):
    return [each.isoformat().removesuffix("T00:00:00") for each in cftime.num2date(days, **NOLEAP)]


def spoiled(bounds, rows, value):
    bounds = bounds.copy()
    bounds[rows] = value
    return bounds


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (means(ENDS), MIDDLES),
        (means(ENDS[:1], BOUNDS[:1]), MIDDLES[:1]),
        (means(ENDS).isel(time=3), MIDDLES[3:4]),
        (means(ENDS, BOUNDS[:, ::-1]), MIDDLES),
        (means(ENDS).transpose("nb", ...), MIDDLES),
        (means(ENDS - 1e-4 * (np.arange(24) % 2)), MIDDLES),
        (means(ENDS, BOUNDS - [0, 1]), MIDDLES - 0.5),
        (means(ENDS, link="comment").rename(edges="time_bnds"), MIDDLES),
        (means([0.0, 1, 2], [[0.0, 0], [0, 1], [1, 2]]), [0, 0.5, 1.5]),
        (means([365.0, 730], [[0, 365.001], [365.001, 730]]), [182.5005, 547.5005]),
        (means(ENDS, spoiled(BOUNDS, 2, np.nan)), MIDDLES),
        (means(ENDS[:12] + 3285, TEN_YEARS, "climatology"), MIDDLES[:12] + 3285),
        (means(ENDS[:12] + 3285, TEN_YEARS), MIDDLES[:12] + 3285),
    ],
)
def test_means_move_into_their_interval(file, expected):
    assert [each[:19] for each in noleap(expected)] == dates(file, var="v")


@pytest.mark.parametrize(
    "file",
    [
        means(STARTS),
        means(MIDDLES + 3),
        means(ENDS - 1),
        means(ENDS - 1, BOUNDS - [0, 1]),
        means(ENDS, method="point"),
        means(ENDS, np.c_[ENDS, ENDS]),
        means(ENDS, BOUNDS * 0),
        means(ENDS, BOUNDS * np.nan),
        means(ENDS, BOUNDS * 0 + 9.969209968386869e36),
        means(ENDS, BOUNDS + 5000),
        means(ENDS, BOUNDS * [0, 1], method="sum"),
        means(STARTS).drop_vars("edges"),
        means(STARTS[:12] + 1825, TEN_YEARS, "climatology"),
    ],
)
def test_stamps_that_are_right_or_have_no_usable_bounds_stay(file):
    assert dates(file, var="v") == noleap(file["time"].values)


@pytest.mark.parametrize("calendar", ["noleap", "standard"])
def test_bounds_however_they_are_opened(tmp_path, calendar):
    edges = xr.date_range("2001", periods=25, freq="MS", calendar=calendar, use_cftime=True)
    days = cftime.date2num(list(edges), NOLEAP["units"], calendar) * 1.0
    file = means(days[1:], np.c_[days[:-1], days[1:]])
    file["time"].attrs["calendar"] = calendar
    file.to_netcdf(path := tmp_path / "a.nc")
    expected = [f"{each:%Y-%m}" for each in edges[:-1]]
    with xr.open_dataset(path) as one, xr.open_dataset(path, decode_coords="all") as other:
        joined = xr.concat([one, one], "member", data_vars="all")
        for source in (path, one, other, one.chunk(), one["v"], other["v"], joined):
            assert [text[:7] for text in dates(source)[:24]] == expected
        assert [text[:7] for text in dates(one["v"][5:9])] == expected[5:9]
    assert es.open_ensemble(path, sel={"time": 2001}).n_samples == 12


@pytest.mark.parametrize("edges", [EDGES, np.arange(25.0)])
def test_a_variable_from_joined_files_is_dated_like_the_first(tmp_path, edges):
    file = means(edges[1:], np.c_[edges[:-1], edges[1:]])
    for top in (0, 12):
        file.isel(time=slice(top, top + 12)).to_netcdf(tmp_path / f"{top:02}.nc")
    with xr.open_mfdataset(sorted(tmp_path.iterdir())) as joined:
        expected = noleap((edges[:-1] + edges[1:]) / 2)
        assert dates(joined["v"]) == expected
        assert dates(joined["v"][14:].rename(time="t")) == expected[14:]


@pytest.mark.parametrize("place", [0.0, 0.5, 1.0])
def test_bounds_of_a_long_axis(tmp_path, place):
    days = np.arange(200.0)
    file = means(days + place, np.c_[days, days + 1])
    file.to_netcdf(tmp_path / "a.nc", unlimited_dims=["time"])
    assert dates(tmp_path / "a.nc") == noleap(days + min(place, 0.5))


def test_means_that_seem_to_have_lost_their_bounds_are_a_question():
    with pytest.raises(es.InputError, match=r"bounds \(edges\) are gone.*Dataset that have"):
        es.open_ensemble(xr.decode_cf(means(ENDS))["v"])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("steps", [slice(0, 5), slice(11, 23), slice(4, 5)])
def test_part_of_a_zarr_store_is_never_a_month_late(tmp_path, steps):
    means(ENDS).to_zarr(tmp_path / "a.zarr")
    part = xr.open_zarr(tmp_path / "a.zarr").isel(time=steps)
    assert dates(part[["v"]]) == noleap(MIDDLES[steps])
    with pytest.raises(es.InputError, match=r"bounds \(edges\) are gone"):
        es.open_ensemble(part["v"])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_daily_means_from_a_zarr_store_are_never_a_day_late(tmp_path):
    days = np.arange(40.0)
    for name, place in (("ends", 1), ("middles", 0.5)):
        means(days + place, np.c_[days, days + 1]).to_zarr(tmp_path / name)
    ends, middles = (xr.open_zarr(tmp_path / name) for name in ("ends", "middles"))
    assert dates(ends[["v"]]) == dates(middles["v"]) == noleap(days + 0.5)
    with pytest.raises(es.InputError, match=r"bounds \(edges\) are gone"):
        es.open_ensemble(ends["v"])


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"calendar_type": "NOLEAP"}, "2001-02-05"),
        ({"calendar_type": "THIRTY_DAY_MONTHS"}, "2001-02-11"),
        ({"calendar": "THIRTY_DAY_MONTHS"}, "2001-02-11"),
        ({"month_lengths": np.full(12, 30)}, "2001-02-11"),
    ],
)
def test_a_calendar_that_is_stated_in_another_way(attrs, expected):
    file = series([0.0, 400], units="days since 2000-01-01", **attrs)
    assert dates(file)[1].startswith(expected)


def test_months_of_other_lengths_are_not_taken_for_ours():
    file = series([0.0, 400], units="days since 2000-01-01", month_lengths=np.tile([29, 32], 6))
    with pytest.raises(es.InputError, match="needs dates"):
        es.open_ensemble(file, season="DJF")


def test_an_instant_beside_a_mean_shares_its_sample():
    file = means(ENDS).assign(w=means(ENDS, method="point")["v"])
    assert dates(file, var="v,w") == noleap(MIDDLES)
    assert dates(file, var="w") == noleap(ENDS)


STEPS = "s sec min h hr d Days weeks fortnights ks Ms ms"
EPOCHS = (
    "2000|2000-3|200003|20000301|20000301T1230|20000301 12|2000-3-1 7|2000-03-01T07|"
    "2000-03-01 1230|2000-3-1 1:2:3.5|2000-03-01T00:00:00Z|2000-03-01 12 UTC|"
    "2000-03-01 00:00 -6|2000-03-01 00:00:00 -6:00|2000-03-01T00:00:00+05:30|"
    "2000-03-01 00:00 +0530|2000-03-01 00:00:00 0:00|2000-03-01 00:00:00 5:30|"
    "2000-01-01T12-02|+2000-01-01 0:0:60"
)


@pytest.mark.parametrize(
    "units",
    [
        *(f"{step} since 2000-02-27" for step in STEPS.split()),
        *(f"{step} 2000-02-27" for step in ("3 hours since", "0.5 day since", "HOURS SINCE")),
        *(f"hours since {epoch}" for epoch in EPOCHS.split("|")),
    ],
)
def test_units_are_read_as_udunits_reads_them(units):
    counts = np.array([0.0, 2, 1000])
    seconds = Unit(units).convert(counts, Unit("seconds since 1970-01-01"))
    expected = np.round(seconds * 1000).astype("i8").astype("M8[ms]")
    found = es.open_ensemble(series(counts, units=units)).samples.dates.keys
    np.testing.assert_array_equal(found, clock_of(expected).keys)


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        *(
            ([0, 1], {"units": f"days {word} 2000-02-28"}, "2000-02-28 2000-02-29")
            for word in ("after", "from", "ref", "@")
        ),
        ([0, 86_400 * 10**9], {"units": "ns since 2000-02-28"}, "2000-02-28 2000-02-29"),
        ([0, 1], {"units": "days since 28-FEB-2000"}, "2000-02-28 2000-02-29"),
        ([0, 1], {"units": "days since 2000-02-28 00:00 365_day"}, "2000-02-28 2000-02-29"),
        ([0, 1], {"units": "yr since 2000-02-01"}, "2000-02-01 2001-02-01"),
        ([0, 1], {"units": "3 months since 2000-11-01"}, "2000-11-01 2001-02-01"),
        (
            [0, 1],
            {"units": "weeks since 2000-2-25", "calendar": "360_day"},
            "2000-02-25 2000-03-02",
        ),
        ([19991231, 20000101], {}, "1999-12-31 2000-01-01"),
        ([20000230, 20000301], {}, "2000-02-30 2000-03-01"),
        ([199912, 200001], {}, "1999-12-01 2000-01-01"),
        ([1999123118, 2000010100], {}, "1999-12-31T18:00:00 2000-01-01"),
        ([10101, 10201], {"units": "YYYYMMDD"}, "0001-01-01 0001-02-01"),
        ([10101, 10201], {"long_name": "date (YYYYMMDD)"}, "0001-01-01 0001-02-01"),
        ([19991231.75, 20000101], {"units": "day as %Y%m%d.%f"}, "1999-12-31T18:00:00 2000-01-01"),
        (["19991231", "20000101"], {}, "1999-12-31 2000-01-01"),
        (["1999/12/31 18:00", "2000-01-01T01:00+01:00"], {}, "1999-12-31T18:00:00 2000-01-01"),
    ],
)
def test_other_spellings_of_dates(values, attrs, expected):
    assert dates(series(values, **attrs)) == expected.split()


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        ([19991231, 19991232], {}),
        ([19991231, 20000101], {"units": "s"}),
        ([1501010100, 1501010200], {}),
        ([1, 2], {"units": "Hz since 2000-01-01"}),
    ],
)
def test_numbers_that_are_no_dates(values, attrs):
    assert es.open_ensemble(series(values, **attrs)).samples.dates is None


@pytest.mark.parametrize("labels", [["07010500", "07010600"], ["1000-1100", "1100-1200"]])
def test_labels_that_are_no_dates(labels):
    data = xr.DataArray(np.ones((3, 2)), {"gauge": labels}, ("time", "gauge"))
    assert es.open_ensemble(data).shape == (3, 2)


@pytest.mark.parametrize("calendar", ["standard", "julian", "noleap", "all_leap", "360_day"])
def test_shifting_is_cftimes(calendar):
    rng = np.random.default_rng(0)
    first, second = rng.integers(-(10**9), 10**9, (2, 300)) // rng.choice([1, 500], (2, 300))
    before, after = (
        clock_of(cftime.num2date(each, "seconds since 1582-10-01", calendar)).keys
        for each in (first, first + second)
    )
    np.testing.assert_array_equal(shifted(before, second * 10**6, calendar), after)


def text(pattern, times, width):
    return "Time", np.array([each.strftime(pattern).ljust(width) for each in times], "S")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4", None])
@pytest.mark.parametrize("model", ["wrf", "mpas", "mpas means", "digits"])
def test_dates_beside_the_axis(tmp_path, model, form):
    months = xr.date_range("2000", periods=5, freq="MS", calendar="noleap", use_cftime=True)
    spelled, sources = "%Y-%m-%d_%H:%M:%S", []
    for top in (2, 0):
        own, ends = months[top : top + 2], months[top + 1 : top + 3]
        beside = {
            "wrf": {
                "XTIME": ("Time", [0.0, 1], {"units": "minutes since simulation start"}),
                "Times": text(spelled, own, 19),
            },
            "mpas": {"t0": text(spelled, months[[0, 0]], 64), "xtime": text(spelled, own, 64)},
            "mpas means": {
                "xtime": text(spelled, ends, 64),
                "xtime_endMonthly": text(spelled, ends, 64),
                "xtime_startMonthly": text(spelled, own, 64),
            },
            "digits": {"date": ("Time", np.int32(own.strftime("%Y%m%d").astype(int)))},
        }[model]
        file = xr.Dataset({"v": (("Time", "nCells"), np.ones((2, 3))), **beside})
        if form:
            file.to_netcdf(tmp_path / f"out.{own[0].strftime('%Y-%m')}.nc", format=form)
        sources.append(file)
    found = dates(tmp_path if form else sources, sel={"time": "2000-02:"})
    assert found == ["2000-02-01", "2000-03-01", "2000-04-01"]


def test_mpas_names_its_calendar_for_the_whole_file(tmp_path):
    days = pd.to_datetime(["2000-02-27", "2000-02-28", "2000-03-01", "2000-03-02"])
    fields = {"v": (("Time", "nCells"), np.ones((4, 3))), "xtime": text("%F_%T", days, 64)}
    xr.Dataset(fields, attrs={"config_calendar_type": "gregorian_noleap"}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert not exactly(tmp_path / "a.nc").segments.any()


def test_a_dimension_that_only_a_coordinate_beside_it_dates():
    file = means(ENDS).swap_dims(time="record")
    file["v"] = file["v"].expand_dims(y=2, axis=1)
    assert dates(file) == noleap(MIDDLES)
    assert dates([file.isel(record=slice(9)), file.isel(record=slice(9, None))]) == noleap(MIDDLES)


@pytest.mark.parametrize(
    ("wanted", "count"),
    [
        ("2000-01-02 12:00", 1),
        ("2000-01-02 12:00:00", 1),
        ("2000-01-02 12:00:2000-01-03 00:00", 2),
        ("2000-01-02T12:2000-01-03", 3),
        ("2000-01-04 12:00:", 2),
        (":2000-01-01 12", 2),
        ("2000-01-02 12:00,2000-01-03 00:00", 2),
        (pd.Timestamp("2000-01-02 12:00"), 1),
    ],
)
def test_choosing_a_time_of_day(wanted, count):
    file = series(pd.date_range("2000", periods=9, freq="12h"))
    assert es.open_ensemble(file, sel={"time": wanted}).n_samples == count


FIRSTS = pd.date_range("2000", periods=24, freq="MS")
LATER = [[start + pd.DateOffset(months=lead) for lead in range(3)] for start in FIRSTS]
IN_DAYS = [[start + pd.Timedelta(days=lead) for lead in (0, 30, 60)] for start in FIRSTS]
IRI_STARTS = np.arange(480.0, 504), {"units": "months since 1960-01-01", "calendar": "360"}


@pytest.mark.parametrize(
    ("member", "coords", "valid"),
    [
        ("number", {"forecast_reference_time": (FIRSTS,), "forecastMonth": ([1, 2, 3],)}, LATER),
        ("M", {"S": IRI_STARTS, "L": ([0.5, 1.5, 2.5], {"units": "months"})}, LATER),
        (
            "realization",
            {"time": (FIRSTS,), "prediction_timedelta": (pd.to_timedelta([0, 30, 60], "D"),)},
            IN_DAYS,
        ),
        ("ens", {"init": (FIRSTS,), "time": ([0, 720, 1440], {"units": "hours"})}, IN_DAYS),
        (
            "ensemble0",
            {"init": (FIRSTS.strftime("%Y%m%d").astype(int),), "leadtime_hour": ([0, 720, 1440],)},
            IN_DAYS,
        ),
        ("member", {"init": (np.arange(24),), "lead": ([1, 2, 3],)}, LATER),
    ],
)
def test_forecasts_are_dated_by_start_and_lead(member, coords, valid):
    values = np.random.default_rng(0).random((2, 24, 3, 4))
    dims = (member, *coords, "x")
    data = xr.DataArray(values, {name: (name, *each) for name, each in coords.items()}, dims)
    valid = pd.DatetimeIndex(np.ravel(valid))
    if "lead" in coords:  # which say nothing, so that the dates must be listed
        with pytest.raises(es.InputError, match="leads have units"):
            es.open_ensemble(data, anomaly="month")
        data.coords["time"] = ("lead", "init"), valid.values.reshape(24, 3).T
    sketch = exactly(data.transpose(*dims[1:3], ...), anomaly="month")
    table = pd.DataFrame(values.reshape(-1, 4))
    months = np.tile(valid.month, 2)
    np.testing.assert_allclose(sketch.projection, table - table.groupby(months).transform("mean"))
    np.testing.assert_array_equal(sketch.projection["valid_time"].dt.month, months)
    np.testing.assert_array_equal(exactly(sketch.projection).series, sketch.series)
    np.testing.assert_allclose(sketch.transform(data[:1, 5:6]), sketch.projection[15:18])


def test_one_start_or_one_lead_of_a_forecast_keeps_its_dates():
    leads = pd.to_timedelta([0, 30, 60], "D")
    data = xr.DataArray(np.ones((24, 3, 2)), {"init": FIRSTS, "step": leads}, ("init", "step", "x"))
    assert dates(data[:, 1]) == [f"{each[1]:%F}" for each in IN_DAYS]
    assert dates(data[1]) == dates(data.rename(init="time")[1]) == [f"{d:%F}" for d in IN_DAYS[1]]


def test_trend_and_base_period_of_forecasts():
    days = (pd.DatetimeIndex(np.ravel(IN_DAYS)) - FIRSTS[0]).days.values
    values = np.random.default_rng(0).random((72, 2)) + 0.01 * days[:, None]
    coords = {"init": FIRSTS, "lead": ("lead", [0, 30, 60], {"units": "days"})}
    data = xr.DataArray(values.reshape(24, 3, 2), coords, ("init", "lead", "x"))
    slope, offset = np.polyfit(days[days < 366], values[days < 366], 1)
    found = exactly(data, anomaly="trend", base_period=(2000, 2000)).projection
    np.testing.assert_allclose(found, values - np.outer(days, slope) - offset, atol=1e-10)


@pytest.mark.parametrize(
    ("attrs", "marked", "step", "moved"),
    [({"source": "CAM"}, 0, 1, 0), ({}, 1, 1, 0), ({}, 0, 1, 0.5), ({"source": "CAM"}, 1, 30, 0.5)],
)
def test_unmarked_fields_are_instants_where_means_are_marked(tmp_path, attrs, marked, step, moved):
    ends = step * np.arange(1.0, 5)
    file = means(ends, np.c_[ends - step, ends]).assign_attrs(attrs)
    file["u"] = file["v"].drop_attrs(deep=False)
    file.drop_vars([] if marked else "v").to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        assert dates(tmp_path, var="u") == dates(opened["u"]) == noleap(ends - moved * step)


def test_stamps_that_the_user_moved_back_are_not_moved_again(tmp_path):
    means(ENDS).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        starts = opened["time"].copy(data=opened["edges"].values[:, 0])
        assert dates(opened["v"].assign_coords(time=starts)) == noleap(STARTS)


@pytest.mark.parametrize("gap", [False, True])
def test_even_steps_spare_reading_all_bounds(tmp_path, monkeypatch, gap):
    ends = np.delete(np.arange(1.0, 200), [50] * gap)
    means(ends, np.c_[ends - 1, ends]).to_netcdf(tmp_path / "a.nc")
    loaded, load = [], netcdf4._load
    monkeypatch.setattr(netcdf4, "_load", lambda file, key: loaded.append(key) or load(file, key))
    assert dates(tmp_path) == noleap(ends - 0.5)
    assert ("edges" in loaded) == gap
