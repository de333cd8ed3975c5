"""The forced response, against planted forcings and plain NumPy."""

import numpy as np
import pytest
import scipy.linalg
import xarray as xr
from scipy.signal import lfilter

import ensketch as es
from ensketch.analyses.forced import variance
from ensketch.cli.app import main


def ensemble(seed, members=3, steps=90, cells=200, forcing=1.0, memory=0.6):
    """Members with offsets and red modes of their own; and the response that they share."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, steps)
    series = np.c_[time**2, np.sin(9 * time)]
    series = (series - series.mean(axis=0)) / series.std(axis=0) * [forcing, 0.6 * forcing]
    truth = series @ rng.standard_normal((2, cells))
    modes = lfilter([0.8], [1, -memory], rng.standard_normal((members, steps, 30)), axis=1)
    noise = modes / np.sqrt(np.arange(1, 31)) @ rng.standard_normal((30, cells))
    noise += 0.5 * rng.standard_normal(noise.shape) + 5 * rng.standard_normal((members, 1, cells))
    coords = {"time": xr.date_range("1900", periods=steps, freq="YS")}
    return xr.DataArray(280 + truth + noise, coords, ("member", "time", "x"), "tas"), truth


def error(result, truth):
    return np.square(result["scores"].values @ result["patterns"].values - truth).mean()


@pytest.mark.parametrize("members", [2, 3, 10])
def test_few_members_beat_their_plain_mean_by_about_what_is_claimed(members):
    data, truth = ensemble(members, members)
    result = es.forced_response(es.project(data, k=128, audit=False))
    mean = data.mean("member").values
    gain = np.square(mean - mean.mean(axis=0) - truth).mean() / error(result, truth)
    assert result.sizes["mode"] == 2
    assert gain > 4
    assert 0.4 < result["equivalent_members"] / (members * gain) < 2.5
    np.testing.assert_array_equal(result["time"], data["time"])


@pytest.mark.parametrize(("anomaly", "kept"), [(None, True), ("hour", True), ("month", False)])
def test_a_seasonal_cycle_is_mentioned_unless_it_was_removed(anomaly, kept):
    data = ensemble(0)[0].assign_coords(time=xr.date_range("1900", periods=90, freq="MS"))
    opened = es.open_ensemble(data, anomaly=anomaly)
    for result in es.forced_response(opened, maps=False), es.regress(data[0, :, 0], opened):
        assert ("seasonal cycle" in result.attrs["summary"]) == kept


def test_given_sizes_give_the_patterns_of_wills_et_al():
    data, _ = ensemble(0)
    result = es.forced_response(data, 2, n_eofs=20)
    anomalies = (data - data.mean("time")).values
    flat = anomalies.reshape(-1, 200)
    pcs = flat @ np.linalg.svd(flat, full_matrices=False)[2][:20].T
    mean = pcs.reshape(3, 90, 20).mean(axis=0)
    filters = scipy.linalg.eigh(mean.T @ mean, pcs.T @ pcs)[1][:, -2:]
    assert error(result, mean @ filters @ (pcs @ filters).T @ flat) < 1e-12


def test_the_split_of_ragged_members_is_that_of_least_squares(monkeypatch):
    monkeypatch.setattr(variance, "SLAB_VALUES", 50)
    rng = np.random.default_rng(0)
    members, times = np.nonzero(rng.random((4, 30)) < 0.8)
    times = np.unique(times, return_inverse=True)[1]
    values = rng.standard_normal((len(times), 5)) + 100 * members[:, None] + times[:, None] / 9
    design = np.c_[np.eye(4)[members], np.eye(times.max() + 1)[times]]
    fit, _, rank, _ = np.linalg.lstsq(design, values)
    split = variance.split_variance(values, members, times)
    assert split.internal == pytest.approx(
        np.square(values - design @ fit).sum() / (len(times) - rank)
    )
    np.testing.assert_allclose(np.diff(split.offsets, axis=0), np.diff(fit[:4], axis=0))


def test_the_forced_variance_of_two_members_is_unbiased():
    members, times = np.divmod(np.arange(180), 90)
    ratios = []
    for seed in range(40):
        data, truth = ensemble(seed, 2, cells=40)
        split = variance.split_variance(data.values.reshape(180, -1), members, times)
        ratios.append(split.forced / truth.var(axis=0, ddof=1).sum())
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


def test_ragged_members_are_filtered_at_every_time():
    data, truth = ensemble(1, 4)
    data[1, :40] = data[2, 70:] = data[3, ::7] = np.nan
    result = es.forced_response(data)
    assert error(result, truth) < 0.2 * truth.var()
    np.testing.assert_array_equal(result["member_count"], data[..., 0].count("member"))


@pytest.mark.parametrize(("members", "memory"), [(2, 0.6), (3, 0.97)])
def test_unforced_ensembles_get_none_found(members, memory):
    runs = (ensemble(seed, members, 50, 30, 0, memory)[0] for seed in range(12))
    assert sum("No forced response" not in es.forced_response(each).summary for each in runs) <= 1


@pytest.mark.parametrize("forcing", [0, 1])
def test_the_command_saves_a_result_that_the_report_shows(tmp_path, capsys, forcing):
    ensemble(0, cells=30, forcing=forcing)[0].to_netcdf(tmp_path / "tas.nc")
    es.project(tmp_path / "tas.nc", k=24, store=tmp_path / "s.zarr", audit=False)
    assert main(["forced-response", str(tmp_path / "s.zarr")]) == 0
    assert ("No forced response" in capsys.readouterr().out) == (not forcing)
    saved = es.open_sketch(tmp_path / "s.zarr").load("forced_response")
    assert saved["patterns"].shape == (2 * forcing, 30)
    assert saved.summary[:40] in es.report(tmp_path / "s.zarr", tmp_path / "r.html").read_text()


def test_blocks_on_a_client_give_the_same_response(out_of_core, client):
    data, _ = ensemble(2, cells=60)
    found = es.forced_response(out_of_core.sketch(data, 50))
    assert out_of_core.ran("gather", "principal-axes")
    plain = es.forced_response(data)
    assert error(found, plain["scores"].values @ plain["patterns"].values) < 1e-10


def test_data_that_cannot_show_a_forcing_is_refused():
    data, _ = ensemble(0, cells=10)
    for given, words in [
        (data[0], "at least 2 members"),
        (es.open_ensemble(data, anomaly="ensemble-mean"), "has removed the forced"),
        (data[[0, 0]], "vary alike"),
    ]:
        with pytest.raises(es.InputError, match=words):
            es.forced_response(given)


def test_a_sketch_of_real_members_gives_the_leading_pattern_of_all_the_data(real_data):
    data = es.open_ensemble(str(real_data / "geocat/TREFHT*"))
    sketches = es.project(data, k=1024, audit=False), es.project(data, kind="exact", audit=False)
    maps = [es.forced_response(each)["patterns"][0].values.ravel() for each in sketches]
    assert np.corrcoef(maps)[0, 1] > 0.99


@pytest.mark.parametrize("anomaly", ["trend", "month"])
def test_the_error_of_a_base_period_is_no_forcing(anomaly):
    def found(forcing):
        data, _ = ensemble(1, steps=360, cells=40, forcing=forcing, memory=0)
        data["time"] = xr.date_range("1950", periods=360, freq="MS")
        data = data - data.mean("time")
        opened = es.open_ensemble(data, anomaly=anomaly, base_period=("1950", "1952"))
        return es.forced_response(opened, maps=False)

    assert found(0)["p_value"] > 0.05
    assert found(1).sizes["mode"] > 0


def test_the_number_of_eofs_does_not_hang_on_the_seed_of_the_sketch(real_data):
    source = str(real_data / "geocat/TREFHT*")
    sketches = (es.project(source, seed=seed, audit=False) for seed in (0, 907))
    assert len({es.forced_response(each, maps=False).n_eofs for each in sketches}) == 1
