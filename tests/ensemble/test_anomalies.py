"""Anomalies, pooled and for each group, against least squares on the full grid."""

import shutil
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import ensketch as es
from ensketch.kernels.sums import add_sums

CALENDARS = "standard", "noleap", "360_day", "all_leap", "julian"


def runs(seed=0, members=4, steps=160, freq="138h", calendar="standard", start="1999-03-01"):
    """Members with biases and cycles of their own, two to a model."""
    rng = np.random.default_rng(seed)
    time = xr.date_range(start, periods=steps, freq=freq, calendar=calendar, use_cftime=True)
    cycle = np.cos(np.arange(steps) / 10)[:, None] * rng.normal(size=(members, 1, 40))
    values = 280 + 5 * rng.normal(size=(members, 1, 40)) + cycle
    values += rng.normal(size=values.shape) * np.geomspace(3, 0.3, 40)
    coords = {
        "member": [f"r{n}" for n in range(members)],
        "model": ("member", [f"M{n // 2}" for n in range(members)]),
        "time": time,
    }
    return xr.DataArray(values, coords, ("member", "time", "cell"), "tas")


def regressors(step, time):
    dt = time.dt
    if step == "harmonics":
        angle = 2 * np.pi * (dt.dayofyear - 1 + dt.hour / 24).values / dt.days_in_year.values
        waves = [wave(n * angle) for n in (1, 2, 3) for wave in (np.cos, np.sin)]
        return np.column_stack([np.ones(len(time)), *waves])
    if step == "trend":
        days = [(each - time.values[0]).total_seconds() / 86400 for each in time.values]
        return np.c_[np.ones(len(time)), days]
    keys = np.zeros(len(time)) if step == "mean" else getattr(dt, step).values
    return pd.get_dummies(keys).to_numpy(float)


def anomalies(data, steps, by=None, last_year=9999):
    """Samples × cells."""
    x = data.values.copy()
    labels = data[by].values if by else np.zeros(len(x))
    base = data.time.dt.year.values <= last_year
    for step in steps:
        pooled = step == "ensemble-mean" and by == "member"
        for own in [labels == labels] if pooled else [labels == each for each in set(labels)]:
            if step == "ensemble-mean":
                x[own] -= x[own].mean(axis=0)
                continue
            design = regressors(step, data.time)
            x[own] -= design @ np.linalg.lstsq(design[base], x[own].mean(axis=0)[base])[0]
    return x.reshape(-1, x.shape[-1])


def projected(x, sketch):
    return x @ np.asarray(sketch.operator.matrix())


def sketched(data, k=12, **options):
    return es.project(es.open_ensemble(data, weights=None, **options), k=k)


@pytest.mark.parametrize("seed", range(15))
def test_any_anomalies_equal_least_squares_and_then_r(seed):
    rng = np.random.default_rng(seed)
    kinds = ["harmonics", "hour", "trend", "month", "mean"]
    others = [*np.delete(kinds, seed % 5), "ensemble-mean"]
    steps = [kinds[seed % 5], *rng.choice(others, rng.integers(3), replace=False)]
    by, last_year = [None, "member", "model"][seed % 3], rng.choice([2000, 9999])
    data, standardize = runs(seed, calendar=CALENDARS[seed // 3]), rng.random() < 0.4
    sketch = sketched(
        data, anomaly=steps, anomaly_by=by, base_period=(1999, last_year), standardize=standardize
    )
    x = anomalies(data, steps, by, last_year)
    scale = x.std(axis=0) if standardize else 1
    expected = projected(x / scale, sketch)
    np.testing.assert_allclose(sketch.projection, expected, atol=1e-8)
    last = sketch.transform(data.isel(member=3, time=slice(-5, None)))
    np.testing.assert_allclose(last, expected[-5:], atol=1e-8)
    own = sketch.transform(es.own_climatology(data + np.arange(40)))
    np.testing.assert_allclose(own, expected, atol=1e-8)
    coefficients = rng.normal(size=(len(x), 2))
    maps = sketch.maps(coefficients, "map", "mode")["map"]
    np.testing.assert_allclose(maps, coefficients.T @ x, atol=1e-7)


def test_the_audit_and_refined_eofs_see_each_members_anomalies(tmp_path):
    data, steps = runs(), ["harmonics", "trend"]
    data.to_netcdf(tmp_path / "tas.nc")
    ensemble = es.open_ensemble(tmp_path / "tas.nc", anomaly=steps, anomaly_by="member")
    assert "by member" in str(ensemble)
    es.project(ensemble, store=tmp_path / "sketch.zarr", k=30)
    sketch, x = es.open_sketch(tmp_path / "sketch.zarr"), anomalies(data, steps, "member")
    y = projected(x, sketch)
    rows = np.random.default_rng(0).integers(len(x), size=(2, 2000))
    ratios = [np.square(each[rows[0]] - each[rows[1]]).sum(axis=1) + 1e-9 for each in (y, x)]
    worst = np.abs(ratios[0] / ratios[1] - 1).max()
    assert 0.6 * worst < sketch.audit["max_error"] < 1.5 * worst

    modes = es.eof(sketch, n_modes=3)
    assert modes.attrs["refined"]
    _, values, axes = np.linalg.svd(x, full_matrices=False)
    share = values[:3] ** 2 / np.square(values).sum()
    np.testing.assert_allclose(modes["explained_variance_ratio"], share, rtol=1e-4)
    np.testing.assert_allclose(
        np.abs(modes["components"].values @ axes[:3].T), np.eye(3), atol=0.01
    )
    for new in data.sel(member="r1"), es.own_climatology(data.sel(member="r1", drop=True) + 9):
        scores = es.eof_scores(modes, new, sketch)
        np.testing.assert_allclose(scores, modes["scores"][160:320], atol=1e-7)


def test_harmonics_follow_each_files_calendar_and_models_come_from_attributes(tmp_path):
    expected = []
    for number, calendar in enumerate(CALENDARS[:3]):
        data = runs(number, members=2, calendar=calendar)
        expected.append(anomalies(data, ["harmonics"]))
        for member in (0, 1):
            attrs = {"source_id": f"M{number}", "variant_label": f"r{member + 1}i1p1f1"}
            one = data.isel(member=member, drop=True).to_dataset().assign_attrs(attrs)
            one.to_netcdf(tmp_path / f"tas_M{number}_r{member + 1}i1p1f1.nc")
    sketch = sketched(tmp_path, anomaly="harmonics", anomaly_by="model")
    np.testing.assert_allclose(sketch.projection, projected(np.vstack(expected), sketch), atol=1e-8)
    assert list(sketch.projection["model"].values[::320]) == ["M0", "M1", "M2"]
    again = sketch.transform(tmp_path / "tas_M2_r2i1p1f1.nc")
    np.testing.assert_allclose(again, sketch.projection[-160:], atol=1e-8)


def test_harmonics_of_one_month_keep_their_digits_and_stay_within_it():
    year = runs(members=2, steps=1100, freq="D").astype("f4")
    july = year.sel(time=year.time.dt.month == 7)
    sketch = sketched(july, anomaly="harmonics", anomaly_by="member")
    expected = projected(anomalies(july.astype(float), ["harmonics"], "member"), sketch)
    np.testing.assert_allclose(sketch.projection, expected, atol=1e-3)
    np.testing.assert_allclose(sketch.transform(july), expected, atol=1e-3)
    with pytest.raises(es.InputError, match="without month 1,"):
        sketch.transform(year)
    with pytest.raises(es.InputError, match="base period has no month 1,"):
        es.open_ensemble(year, anomaly="harmonics", base_period=(1999, 1999))
    with pytest.raises(es.InputError, match='have 3; use anomaly="month"'):
        es.open_ensemble(july.sel(time=july.time.dt.day < 11), anomaly="harmonics")


@pytest.mark.parametrize("average", ["month", "season"])
def test_harmonics_through_a_few_means_are_those_means(average):
    data = runs(members=2, steps=1500, freq="D", start="1999-12-01")
    options = {"season": "DJF", "average": average, "anomaly_by": "member"}
    sketch = sketched(data, anomaly="harmonics", **options)
    expected = sketched(data, anomaly="month", **options).projection
    np.testing.assert_allclose(sketch.projection, expected, atol=1e-9)
    np.testing.assert_allclose(sketch.transform(data), expected, atol=1e-9)


def test_drift_goes_with_each_leads_own_mean_whatever_its_name_and_unit():
    rng = np.random.default_rng(0)
    starts = pd.date_range("2000", periods=6, freq="YS")
    coords = {"time": starts, "step": pd.to_timedelta([1, 2, 3], "D"), "number": [0, 1]}
    data = xr.DataArray(rng.normal(size=(2, 6, 3, 40)), coords, ("number", "time", "step", "x"))
    data = data + 10 * xr.DataArray([1, 2, 3], dims="step")
    sketch = sketched(data, anomaly="mean", anomaly_by="lead")
    expected = projected((data - data.mean(["number", "time"])).values.reshape(-1, 40), sketch)
    rows = sketch.projection.set_index(sample=["number", "time", "step"]).unstack()
    rows = rows.transpose("number", "time", "step", ...).values.reshape(36, -1)
    np.testing.assert_allclose(rows, expected, atol=1e-9)
    hours = data.assign_coords(step=("step", [24, 48, 72], {"units": "hours"}))
    np.testing.assert_allclose(sketch.transform(hours), sketch.projection, atol=1e-9)


def test_members_without_times_can_lose_their_models_mean():
    data = runs(members=5).isel(time=0, drop=True)
    sketch = sketched(data, k=3, anomaly="mean", anomaly_by="model")
    expected = (data.groupby("model") - data.groupby("model").mean()).values[:4]  # r4 is alone
    np.testing.assert_allclose(sketch.projection, projected(expected, sketch), atol=1e-9)


def test_a_member_that_is_empty_or_too_short_has_no_climatology():
    data = runs()
    holed = data.copy()
    holed[1], holed[2, 2:] = np.nan, np.nan
    sketch = sketched(holed, anomaly="trend", anomaly_by="member", standardize=True)
    x = anomalies(data[[0, 3]], ["trend"], "member")
    np.testing.assert_allclose(sketch.projection, projected(x / x.std(0), sketch), atol=1e-8)
    for member in (1, 2):
        with pytest.raises(es.InputError, match=f"for member=r{member} from"):
            sketch.transform(data[member])


def test_strangers_are_refused_until_they_take_their_own_climatology():
    data = runs().assign_coords(member=range(4))
    sketch = sketched(data, k=30, anomaly="month", anomaly_by="member")
    seen = data.isel(member=2, drop=True) + 7
    for stranger in seen, seen.assign_coords(member=9):  # the first must not pass for member 0
        with pytest.raises(es.InputError, match=r"member.*own_climatology"):
            sketch.transform(stranger)
    own = es.own_climatology(seen.where(seen.time != seen.time[-1]))
    expected = projected(anomalies(seen[:-1].expand_dims("member"), ["month"]), sketch)
    np.testing.assert_allclose(sketch.transform(own), expected, atol=1e-8)
    found = es.analogues(sketch, es.own_climatology(seen), n=1)
    assert found["index"].values.ravel().tolist() == list(range(320, 480))
    np.testing.assert_allclose(found["distance"], 0, atol=1e-5)
    early = sketch.transform(es.own_climatology(seen, base_period=(1999, 2000)))
    expected = anomalies(seen.expand_dims("member"), ["month"], last_year=2000)
    np.testing.assert_allclose(early, projected(expected, sketch), atol=1e-8)
    with pytest.raises(es.InputError, match="holds no anomalies"):
        sketched(data).transform(own)


def test_a_members_file_finds_its_climatology_alone_and_other_data_by_a_key(tmp_path):
    data = runs(members=2).drop_vars(["member", "model"])
    for name, values in zip("ab", data, strict=True):
        values[:80].to_netcdf(tmp_path / f"{name}_early.nc")
        values[80:].to_netcdf(tmp_path / f"{name}_late.nc")
    sketch = sketched(tmp_path, anomaly="month", anomaly_by="member")
    for new in tmp_path / "b_late.nc", {"b": data[1, 80:]}:
        np.testing.assert_allclose(sketch.transform(new), sketch.projection[-80:], atol=1e-9)
    with pytest.raises(es.InputError, match="name no member"):
        sketch.transform(shutil.copy(tmp_path / "b_late.nc", tmp_path / "observed.nc"))


def test_groups_are_part_of_the_identity():
    data = runs(steps=24)
    regrouped = data.assign_coords(model=("member", ["M0", "M1", "M0", "M1"]))
    cases = (data, None), (data, "member"), (data, "model"), (regrouped, "model")
    assert len({sketched(x, anomaly="mean", anomaly_by=by).identity for x, by in cases}) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"anomaly_by": "member"}, "needs an anomaly"),
        ({"anomaly": "mean", "anomaly_by": "lead"}, "'lead'.*member, time"),
        ({"anomaly": "ensemble-mean", "anomaly_by": "member"}, "only zeros.*same member"),
        ({"anomaly": "mean", "anomaly_by": "phase"}, "one phase for each run"),
    ],
)
def test_groups_that_cannot_be_fitted_are_refused(options, words):
    with pytest.raises(es.InputError, match=words):
        es.open_ensemble(runs().assign_coords(phase=("time", np.arange(160) // 80)), **options)


def test_the_fit_grows_linearly_with_the_members():
    peaks = []
    for members in (50, 50, 400):  # the first imports
        data = runs(members=members, steps=30, freq="15D")
        tracemalloc.start()
        ensemble = es.open_ensemble(data, anomaly="harmonics", anomaly_by="member")
        assert ensemble.anomaly.steps[0].inverse.nnz <= 49 * members
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 10 * peaks[1]


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")
def test_daily_pressure_less_its_monthly_means_agrees_with_cdo(real_data, tmp_path):
    file, out = real_data / "variability/slp_daily_natl_2001-2010.nc", tmp_path / "cdo.nc"
    command = ["cdo", "-s", "-b", "F64", "--double", "ymonsub", file, "-ymonmean", file, out]
    subprocess.run(command, check=True)
    ours, theirs = sketched(file, k=50, anomaly="month"), sketched(out, k=50)
    error = float(abs(ours.projection.values - theirs.projection.values).max())
    assert error < 1e-5 * float(abs(theirs.projection).max()), error


def test_a_block_adds_to_just_the_terms_that_it_touches():
    terms = sparse.csr_array(([1.0, 2.0, 3.0], ([0, 1, 1], [7, 7, 19_999])), (2, 20_000))
    values, out = np.arange(200.0).reshape(2, 100), np.zeros((20_000, 100))
    tracemalloc.start()
    add_sums(terms, values, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(out, terms.toarray().T @ values)
    assert peak < out.nbytes / 10
