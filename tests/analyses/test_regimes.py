from itertools import groupby

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import ensketch as es
from ensketch.analyses.regimes import search as fitting
from ensketch.kernels.planted import planted

SMALL = {"members": 10, "steps": 400, "grid": (40,), "modes": 20, "separation": 10}


def ensemble(values):
    members = [f"r{number}" for number in range(len(values))]
    return xr.DataArray(values, {"member": members}, ("member", "time", "x"), "tas")


def agreement(truth, result):
    return adjusted_rand_score(np.ravel(truth), result["label"])


@pytest.fixture(scope="module")
def three():
    truth = planted((0.5, 0.3, 0.2), outliers=0.01, **SMALL)
    return truth, es.regimes(ensemble(truth.values))


def test_regimes_beneath_the_leading_eofs_are_found(three):
    truth, result = three
    assert (result.attrs["verdict"], result["n_regimes"], result["supported"]) == (
        "regimes",
        3,
        True,
    )
    assert (result["label"] == truth.labels.ravel()).mean() > 0.99
    assert max(abs(np.corrcoef(pc, result["label"] == 0)[0, 1]) for pc in result["scores"].T) < 0.3
    np.testing.assert_allclose(result["probability"].sum("regime"), 1, rtol=1e-5)


def test_outliers_are_reported(three):
    truth, result = three
    np.testing.assert_array_equal(result["outlier"], truth.labels.ravel() < 0)
    assert "outliers: 40 of 4,000" in result.attrs["summary"]


def test_patterns_are_composite_anomalies(three):
    truth, result = three
    x, labels = truth.values.reshape(4000, -1).astype("f8"), result["label"].values
    expected = [
        x[labels == regime].mean(axis=0) - x[labels >= 0].mean(axis=0) for regime in range(3)
    ]
    np.testing.assert_allclose(result["patterns"], expected, atol=1e-4)


def test_dynamics_stay_within_members(three):
    result = three[1]
    runs, counts = result["label"].values.reshape(10, 400), np.zeros((4, 4), int)
    np.add.at(counts, (runs[:, :-1], runs[:, 1:]), 1)
    counts = counts[:3, :3]
    np.testing.assert_array_equal(result["transition_count"], counts)
    np.testing.assert_allclose(result["transition"], counts / counts.sum(axis=1, keepdims=True))
    assert result["series_member"][7] == "r7"
    assert result["frequency"][7, 1] == pytest.approx((runs[7] == 1).sum() / (runs[7] >= 0).sum())
    stays = [
        len(list(stay)) for run in runs for label, stay in groupby(run[run >= 0]) if label == 2
    ]
    assert result["persistence"][2] == pytest.approx(np.mean(stays), rel=0.1)


def test_whole_members_are_held_out(three):
    assert sorted(three[1]["held_out"].values.reshape(10, 400).sum(axis=1)) == [0] * 7 + [400] * 3


@pytest.mark.parametrize(
    "case", [{"shares": (1, 1)}, {"shares": (1,) * 5, "ring": True}, {"shares": (0.95, 0.05)}]
)
def test_one_long_run(case):
    truth = planted(**case, **SMALL | {"members": 1, "steps": 8000})
    result = es.regimes(truth.values[0])
    assert result["n_regimes"] == len(case["shares"])
    assert agreement(truth.labels, result) > 0.95


@pytest.mark.parametrize("members", [1, 10])
@pytest.mark.parametrize(
    ("noise", "verdict"),
    [("gaussian", "no evidence"), ("skewed", "non-gaussian"), ("heavy", "non-gaussian")],
)
def test_noise_has_no_regimes(noise, verdict, members):
    truth = planted([1], noise=noise, **SMALL | {"members": members, "steps": 4000 // members})
    result = es.regimes(ensemble(truth.values))
    assert (result.attrs["verdict"], result["n_regimes"]) == (verdict, 1)
    assert noise != "gaussian" or result["n_outliers"] == 0


def test_the_lumps_of_slow_noise_are_not_regimes():
    runs = lfilter(
        [1], [1, -0.998], np.random.default_rng(0).standard_normal((12, 4000, 2)), axis=1
    )
    assert {es.regimes(run).attrs["verdict"] for run in runs} == {"too few samples"}
    fooled = [es.regimes(run, independent=True).attrs["verdict"] for run in runs]
    assert fooled.count("regimes") > 3


@pytest.mark.parametrize("n", [5, 12, 80])
def test_too_few_samples_is_not_no_regimes(n):
    result = es.regimes(np.random.default_rng(0).standard_normal((n, 30)))
    assert result.attrs["verdict"] == "too few samples"
    assert np.isnan(result["p_multimodal"]) and not result["supported"]


@pytest.mark.parametrize(
    ("centres", "forced", "supported"), [(1, 3, False), (3, 3, True), (3, 5, False), (3, 1, False)]
)
def test_a_forced_count_is_flagged_without_support(centres, forced, supported):
    result = es.regimes(make_blobs(1000, 6, centers=centres, random_state=0)[0], forced)
    assert result["n_regimes"] == result.sizes["regime"] == forced
    assert result["supported"] == supported == ("do not support" not in result.attrs["summary"])
    assert (result.attrs["verdict"] == "regimes") == (centres > 1)


@pytest.mark.parametrize("distance", [7, 40])
def test_a_small_distant_regime_is_not_screened_out(distance):
    rng = np.random.default_rng(0)
    x, rare = rng.standard_normal((3000, 40)), rng.random(3000) < 0.06
    x[:, 3] += distance * rare
    result = es.regimes(x)
    assert agreement(rare, result) > 0.97 and result["n_outliers"] == 0


@pytest.mark.parametrize(("share", "width"), [(0.2, 2), (0.05, 3)])
def test_a_broad_regime_is_not_screened_out(share, width):
    rng = np.random.default_rng(0)
    broad, x = rng.random(3000) < share, rng.normal(size=(3000, 50))
    x[broad] *= width
    x[broad, 0] += 10 * width
    result = es.regimes(x)
    assert result["n_regimes"] == 2 and agreement(broad, result) > 0.98


def test_many_outliers_are_evidence_against_a_gaussian():
    x = np.random.default_rng(0).normal(size=(3000, 20))
    x[::10] *= 30
    result = es.regimes(x)
    assert (result.attrs["verdict"], result["n_outliers"]) == ("non-gaussian", 300)


def test_one_group_is_never_called_regimes():
    result = es.regimes(np.maximum(np.random.default_rng(2).normal(size=(3000, 4)), 0))
    assert result.attrs["verdict"] == ("regimes" if result["n_regimes"] > 1 else "non-gaussian")


@pytest.mark.parametrize(("shift", "count"), [(0, 1), (25, 2)])
def test_the_gaps_between_counts_are_not_valleys(shift, count):
    rng = np.random.default_rng(0)
    x = rng.poisson(3 + shift * (rng.random((3000, 1)) < 0.3), (3000, 4))
    assert es.regimes(0.1 * x)["n_regimes"] == count


@pytest.mark.parametrize(("fit", "apply"), [(es.regimes, es.apply_regimes), (es.bcm, es.apply_bcm)])
def test_only_the_fitted_sketch_transforms_new_samples(fit, apply):
    x = np.random.default_rng(0).normal(size=(200, 40))
    result = fit(es.project(x, k=8, audit=False))
    assert apply(result, x, sketch=es.project(x, k=8, audit=False)).sizes["sample"] == 200
    for data, seed in ((x, 1), (2 * x, 0)):
        with pytest.raises(es.InputError, match="another sketch"):
            apply(result, x, sketch=es.project(data, k=8, seed=seed, audit=False))


@pytest.mark.parametrize(
    ("fit", "dims"), [(es.regimes, ("direction", "series")), (es.bcm, ("input", "pc"))]
)
def test_a_grid_may_use_the_names_of_a_result(fit, dims):
    x = np.random.default_rng(0).normal(size=(200, 3, 4))
    data = xr.DataArray(x, {dims[0]: [0, 90, 180]}, ("time", *dims), "u")
    result = fit(es.open_ensemble(data, sample_dims="time"))
    assert result["patterns"].dims[1:] == tuple(f"{dim}_u" for dim in dims)


def test_sorted_samples_need_to_be_called_independent():
    x, truth = make_blobs(600, 5, centers=2, shuffle=False, random_state=0)
    assert es.regimes(x).attrs["verdict"] == "too few samples"
    assert agreement(truth, es.regimes(x, independent=True)) == 1


def test_a_seasonal_cycle_is_named():
    time = xr.date_range("1900-01-01", periods=1200, freq="MS", calendar="noleap", use_cftime=True)
    summer = 8 * (np.arange(1200) % 12 < 6)[:, None]
    values = summer + np.random.default_rng(0).standard_normal((1200, 4))
    data = xr.DataArray(values, {"time": time}, ("time", "x"))
    free, forced = es.regimes(data), es.regimes(data, 2)
    assert (free["n_regimes"], free.verdict, forced.verdict) == (1, "non-gaussian", "non-gaussian")
    assert "follow the seasons" in free.summary and "follow the seasons" in forced.summary
    assert agreement(summer, forced) == 1
    assert es.regimes(es.open_ensemble(data, anomaly="month"))["n_regimes"] == 1


def test_a_stored_result_labels_new_members(tmp_path):
    truth = planted((2, 1), outliers=0.01, **SMALL | {"members": 12})
    data = ensemble(truth.values)
    data[:10].to_netcdf(tmp_path / "tas.nc")
    es.project(tmp_path / "tas.nc", k=36, store=tmp_path / "s.zarr", audit=False)
    (tmp_path / "tas.nc").unlink()
    result = es.regimes(tmp_path / "s.zarr")
    assert "patterns" not in result and "source is missing" in result.attrs["summary"]
    sketch = es.open_sketch(tmp_path / "s.zarr")
    stored = sketch.load("regimes")
    np.testing.assert_array_equal(
        es.apply_regimes(stored, sketch.projection)["label"], result["label"]
    )
    new = es.apply_regimes(stored, data[10:], sketch=sketch)
    assert (new["label"] == truth.labels[10:].ravel()).mean() > 0.98
    with pytest.raises(es.InputError, match="missing"):
        es.apply_regimes(stored, np.full(36, np.nan))


def test_blocks_on_worker_processes_give_the_same_labels(three, client, out_of_core):
    sketch = out_of_core.sketch(ensemble(three[0].values), 1000)
    assert (es.regimes(sketch)["label"] == three[1]["label"]).mean() > 0.999
    assert out_of_core.ran("screen", "whiten", "regime-labels")


def test_a_sample_of_the_rows_is_enough(three, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 1500)
    assert agreement(three[0].labels, es.regimes(ensemble(three[0].values))) > 0.97


def test_the_number_of_threads_changes_nothing(three):
    again = es.regimes(ensemble(three[0].values), workers=1)
    np.testing.assert_array_equal(again["label"], three[1]["label"])


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (np.ones((100, 3)), {}),
        (np.eye(3), {}),
        (np.eye(8), {"n_regimes": 7}),
        (np.eye(8), {"n_regimes": 0}),
        (np.eye(8), {"n_regimes": 1000}),
        (np.eye(8), {"alpha": 5}),
        (np.eye(8), {"method": "ward"}),
        (np.tile(np.eye(3), (40, 1)), {"n_regimes": 4}),
    ],
)
def test_bad_calls(x, options):
    with pytest.raises(es.InputError):
        es.regimes(x, **options)


def test_annual_temperatures_have_no_regimes(real_data):
    sketch = es.project(real_data / "geocat" / "TREFHT*", k=256, audit=False)
    assert es.regimes(sketch, patterns=False)["n_regimes"] == 1
