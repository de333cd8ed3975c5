"""Regression maps against SciPy, their matching of samples, and their false alarms."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

import ensketch as es
from climate import member_files, temperatures
from ensketch.analyses.regress.significance import Probes, discoveries
from ensketch.cli.app import main


def linked(members=3, steps=60):
    """An index by member and time, and a field whose first three rows follow it."""
    field = temperatures(members, steps).rename("pr")
    index = field[..., 0, 0].drop_vars(["lat", "lon"])
    index = index.copy(data=np.random.default_rng(5).standard_normal(index.shape))
    field[:, :, :3] += 6 * index.values[..., None, None].astype("f4")
    return index, field


def assert_as_scipy(result, index, field):
    index, field = xr.align(index.broadcast_like(field[..., 0, 0]), field.astype("f8"))
    x, y = index.values.ravel(), field.values.reshape(index.size, -1)
    both = np.isfinite(x) & np.isfinite(y).any(axis=1)
    fits = np.array([stats.linregress(x[both], each) for each in y[both].T])
    np.testing.assert_allclose(result["slope"].values.ravel(), fits[:, 0], atol=1e-5)
    np.testing.assert_allclose(result["correlation"].values.ravel(), fits[:, 2], atol=1e-5)
    assert result.n_samples == both.sum()


def test_one_read_gives_scipys_slopes_and_finds_the_linked_cells(tmp_path):
    index, field = linked()
    field[..., 5, 0] = np.nan
    field.drop_vars("member").chunk(member=1, time=25, lon=4).to_zarr(
        tmp_path / "pr.zarr", consolidated=False
    )
    result = es.regress(index.values.ravel(), tmp_path / "pr.zarr")
    assert result.reads == 1
    assert_as_scipy(result, index, field)
    assert result["significant"][0, :3].all()
    assert result["significant"][0, 3:].sum() <= 2


def test_white_noise_has_about_scipys_p_values():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal(800), rng.standard_normal((800, 100))
    plain = stats.pearsonr(x[:, None], y, axis=0).pvalue
    np.testing.assert_allclose(es.regress(x, y)["p_value"][0], plain, rtol=0.1, atol=0.03)


def test_samples_are_matched_by_member_and_month_not_by_position_or_stamp():
    index, field = linked()
    given = index.isel(member=[2, 0], time=slice(50, 5, -1))
    given[0, 3] = np.nan
    stamps = xr.date_range("2000", periods=60, freq="MS", calendar="noleap", use_cftime=True)
    moved = field.assign_coords(time=stamps.shift(14, "D"))
    assert_as_scipy(es.regress(given, moved), given, field)


@pytest.mark.parametrize("form", ["DataArray", "Series", "array"])
def test_an_index_by_time_alone_serves_every_member(form):
    index, field = linked()
    index = index.isel(member=0, drop=True)
    given = {"DataArray": index, "Series": pd.Series(index, index["time"]), "array": index.values}
    assert_as_scipy(es.regress(given[form], field), index, field)


def test_an_index_by_year_meets_yearly_dates():
    field = temperatures(2, 30, freq="YS-JUL")
    values = np.random.default_rng(0).standard_normal(30)
    same = xr.DataArray(values[:25], {"time": field["time"][5:]})
    for given in (
        pd.Series(values, range(2005, 2035)),
        xr.DataArray(values, {"year": np.arange(2005, 2035)}),
    ):
        assert_as_scipy(es.regress(given, field), same, field)


def test_empty_samples_and_anomalies_are_allowed_for():
    index, field = linked()
    field[1, :7] = np.nan
    result = es.regress(index, es.open_ensemble(field, anomaly="month"))
    months = field.astype("f8").groupby("time.month")
    assert_as_scipy(result, index, months - months.mean(["member", "time"]))
    assert result.reads == 2


@pytest.mark.parametrize(
    ("members", "steps", "memory", "offset"),
    [(1, 200, 0.8, 0), (1, 200, 1, 0), (2, 80, 0.95, 0), (5, 60, 0.5, 2)],
)
def test_unrelated_noise_seldom_has_a_significant_cell(members, steps, memory, offset):
    rng, alarms, naive = np.random.default_rng(0), 0, 0
    for _ in range(100):
        noise = lfilter([1], [1, -memory], rng.standard_normal((members, steps, 101)), axis=1)
        noise = (noise + offset * rng.standard_normal((members, 1, 101))).reshape(-1, 101)
        noise = stats.zscore(noise) / np.sqrt(len(noise))
        x, y = noise[:, :1], noise[:, 1:]
        probes = Probes.of(x, np.arange(len(x)) // steps)
        chance, _ = probes.p_values(0, x[:, 0] @ y, probes.columns.T @ y, np.ones(100), 0)
        alarms += discoveries(chance, 0.05, 1)[0].any()
        naive += discoveries(stats.pearsonr(x, y, axis=0).pvalue, 0.05, 1)[0].any()
    assert alarms <= 6
    assert naive > 50


def test_a_map_that_passes_has_the_cells_of_benjamini_and_hochberg():
    chance = np.random.default_rng(0).random(500) ** 4
    expected = stats.false_discovery_control(chance) <= 0.05
    np.testing.assert_array_equal(discoveries(chance, 0.05, 3)[0], expected)


def test_the_result_goes_to_the_sketch_of_the_scores_and_its_report(tmp_path, capsys, client):
    (_, field), store = linked(), str(tmp_path / "s.zarr")
    files = member_files(field, tmp_path)
    es.project(es.open_ensemble(files, anomaly="month"), k=16, store=store, audit=False)
    modes = es.eof(store, 2, by="member")
    result = es.regress(modes["scores"].sel(mode=2), es.open_ensemble(files, anomaly="month"))
    np.testing.assert_allclose(
        (result["slope"] * result["score_std"])[0], modes["regression"][1], atol=1e-4
    )
    assert es.open_sketch(store).load("regress")["mode"].values.tolist() == [2]
    assert main(["regress", store, files, "--anomaly", "month"]) == 0
    assert "varies with mode 1" in capsys.readouterr().out
    assert es.open_sketch(store).load("regress")["significant"].dtype == bool
    assert "varies with mode 1" in es.report(store, tmp_path / "r.html").read_text()


def test_scores_that_cannot_be_paired_are_refused():
    index, field = linked()
    for scores, data, words in [
        (index, field.isel(member=0, drop=True), "several values"),
        (index.assign_coords(member=["a", "b", "c"]), field, "No sample"),
        (index[:, ::12], field, "days apart"),
        (np.arange(7.0), field, "one for each sample"),
        (0 * index, field, "constant"),
        (es.project(field, k=8, audit=False), field, "no saved eof"),
    ]:
        with pytest.raises(es.InputError, match=words):
            es.regress(scores, data)


def monthly_members():
    coords = {"member": ["b", "a", "c"], "time": xr.date_range("2000", periods=30, freq="MS")}
    values = np.random.default_rng(0).standard_normal((3, 30, 6))
    return xr.DataArray(values, coords, ("member", "time", "x"), "tas")


def test_the_scores_of_a_lone_run_serve_all_members():
    data = monthly_members()
    scores = es.eof(data.isel(member=0, drop=True), n_modes=1)["scores"]
    slopes = np.polyfit(np.tile(scores.values[:, 0], 3), data.values.reshape(90, 6), 1)[0]
    np.testing.assert_allclose(es.regress(scores, data)["slope"][0], slopes, atol=1e-6)


def test_unstacked_scores_keep_their_members_beside_a_selection_of_members_modes():
    data = monthly_members()
    modes = es.eof(data, n_modes=2, by="member")
    scores = es.unstack(modes.sel(member=["a"]))["scores"]
    found = es.regress(scores, data)
    np.testing.assert_allclose(found["slope"] * found["score_std"], modes["regression"], atol=1e-6)
    assert es.regress(scores.sel(member_label="c"), data).attrs["n_samples"] == 30


def test_forecasts_take_a_dated_index_at_their_valid_times():
    rng, months = np.random.default_rng(0), xr.date_range("2000", periods=40, freq="MS")
    index = xr.DataArray(rng.standard_normal(40), {"time": months + np.timedelta64(14, "D")})
    met = index.values[np.arange(30)[:, None] + np.arange(4)]
    coords = {"init": months[:30], "lead": ("lead", np.arange(4), {"units": "months"})}
    values = met[..., None] + rng.standard_normal((30, 4, 5))
    forecasts = xr.DataArray(values, coords, ("init", "lead", "x"))
    opened = es.open_ensemble(forecasts, sample_dims=["init", "lead"])
    slopes = np.polyfit(met.ravel(), values.reshape(120, 5), 1)[0]
    np.testing.assert_allclose(es.regress(index, opened)["slope"][0], slopes, rtol=1e-6)
    with pytest.raises(es.InputError, match="shorter steps"):
        es.regress(index[::12], opened)
    with pytest.raises(es.InputError, match=r"time 2010-01-01 to 2013-04-01\)"):
        es.regress(index.assign_coords(time=months.shift(120)), opened)
