"""k-means regimes, the choice between them and the search, and groups that the calendar makes."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, confusion_matrix

import ensketch as es
from ensketch.analyses.regimes import kmeans as regime_kmeans
from ensketch.kernels.planted import planted


def red(seed, steps, cells, memory=0.6):
    shocks = np.random.default_rng(seed).standard_normal((steps, cells))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=0)


def dated(values, freq="MS"):
    time = xr.date_range("1700", periods=len(values), freq=freq, calendar="noleap", use_cftime=True)
    return xr.DataArray(values, {"time": time}, ("time", "x"), "v")


@pytest.fixture(scope="module")
def overlapping():
    """Three persistent states, too close for a valley, and faint cells that whitening inflates."""
    states = np.random.default_rng(0).integers(3, size=300).repeat(5)
    x = red(1, 1500, 12, memory=0.2) * np.r_[1, 1, np.full(10, 0.1)]
    x[:, :2] += 1.5 * np.c_[np.cos(states * 2 * np.pi / 3), np.sin(states * 2 * np.pi / 3)]
    return x, es.regimes(x, 3)


def test_overlapping_regimes_are_those_of_k_means(overlapping):
    x, result = overlapping
    expected = KMeans(3, n_init=10, random_state=0).fit_predict(x)
    assert (result.method, result.evidence, result.verdict) == (
        "kmeans",
        "significant",
        "non-gaussian",
    )
    assert adjusted_rand_score(expected, result["label"]) > 0.95 and not result["supported"]
    assert adjusted_rand_score(es.regimes(x, 3, seed=1)["label"], result["label"]) > 0.95
    labels = result["label"].values
    composites = [x[labels == n].mean(axis=0) - x[labels >= 0].mean(axis=0) for n in range(3)]
    np.testing.assert_allclose(result["patterns"], composites, atol=1e-5)
    assert (result["persistence"] > 2).all() and (np.diff(result["share"]) <= 0).all()


def test_k_means_out_of_core_is_stored_applied_and_drawn(overlapping, out_of_core):
    x, expected = overlapping
    sketch = out_of_core.sketch(x, 500)
    es.regimes(sketch, 3)
    assert out_of_core.ran("screen", "whiten", "regime-labels")
    stored = es.open_sketch(str(sketch.store.place)).load("regimes")
    np.testing.assert_array_equal(stored["label"], expected["label"])
    np.testing.assert_array_equal(es.apply_regimes(stored, x)["label"], expected["label"])
    figure = es.plot_regimes(stored)
    (panel,) = [axes for axes in figure.axes if axes.get_title("left") == "Reproducibility"]
    assert panel.lines[1].get_ydata() == stored["half_agreement"].values
    assert figure.png()


def test_k_means_chooses_the_number_and_says_when_valleys_agree():
    x, truth = make_blobs(450, centers=[[0, 0], [9, 0], [4, 8]], random_state=0)
    result = es.regimes(x, method="kmeans", max_regimes=4, independent=True)
    assert result["n_groups"].values.tolist() == [2, 3, 4]
    assert (result.method, result.verdict, result.evidence) == ("kmeans", "regimes", "confirmed")
    assert adjusted_rand_score(truth, result["label"]) == 1
    assert result["half_agreement"].sel(n_groups=3) == 1 > result["half_agreement"].sel(n_groups=4)
    within = sum(((x[truth == n] - x[truth == n].mean(axis=0)) ** 2).sum() for n in range(3))
    explained = 1 - within / (len(x) * x.var(axis=0).sum())
    assert result["explained"].sel(n_groups=3) == pytest.approx(explained, rel=1e-4)


def test_a_valley_elsewhere_does_not_confirm_k_means_groups():
    x = red(0, 1500, 4, memory=0) * [30, 20, 1, 1]
    x[::2, 3] += 9
    result = es.regimes(x, 2, method="kmeans", max_regimes=2)
    assert result["p_multimodal"] < 0.01 and not result["supported"]
    assert (result.verdict, result.evidence) == ("non-gaussian", "none")
    assert es.regimes(x, 2).method == "bcm"


def test_k_means_finds_one_group_in_slow_noise():
    """Its lumps are significant once their order, and so their spectrum, is disowned."""
    runs = [red(seed, 400, 3, memory=0.98) for seed in range(3)]
    options = {"method": "kmeans", "max_regimes": 3, "patterns": False}
    assert [es.regimes(x, **options)["n_regimes"] for x in runs] == [1, 1, 1]
    assert es.regimes(runs[0], independent=True, **options)["n_regimes"] > 1


@pytest.mark.parametrize("steps", [64, 65])
def test_surrogates_keep_every_lagged_covariance(steps):
    x = red(0, steps, 3).cumsum(axis=1)
    other = regime_kmeans.surrogate(x, np.random.default_rng(0))
    for lag in (0, 1, 7):
        np.testing.assert_allclose(other.T @ np.roll(other, lag, 0), x.T @ np.roll(x, lag, 0))
    assert abs(other - x).mean() > 0.5


def test_reproducible_groups_beneath_the_leading_eofs_stay_with_the_search():
    truth = planted((3, 2, 1), members=10, steps=300, grid=(30,), modes=25, separation=3.8)
    result = es.regimes(truth.values.reshape(3000, 30), 3)
    assert (result.method, result.evidence) == ("bcm", "reproducible")
    assert adjusted_rand_score(truth.labels.ravel(), result["label"]) > 0.65


def test_a_mirror_image_is_no_reproduction():
    """The likeliest mixtures cut the tip off either wing, and starts can agree on one by luck."""
    states = es.lorenz63(10_000)
    result = es.regimes(states, 2, seed=3, patterns=False)
    assert adjusted_rand_score(states[:, 0] > 0, result["label"]) > 0.75


@pytest.mark.parametrize("method", ["auto", "bcm", "kmeans"])
@pytest.mark.parametrize(("shape", "count"), [((14, 30), 6), ((200, 1), 9), ((60, 3), 1)])
def test_a_given_count_is_always_filled(method, shape, count):
    result = es.regimes(red(0, *shape), count, method=method, max_regimes=2, patterns=False)
    assert set(result["label"].values) - {-1} == set(range(count))


def rain(seed, steps, cells, period=12):
    wet = np.cos(2 * np.pi * np.arange(steps) / period)[:, None]
    return np.maximum(red(seed, steps, cells, memory=0.3) - 0.5 + wet, 0) ** 1.5


@pytest.mark.parametrize(("freq", "period"), [("MS", 12), ("6h", 4)])
def test_the_calendar_makes_no_regimes(freq, period):
    cycle = np.arange(3000) % period < period / 2
    values = red(0, 3000, 3) + 7 * cycle[:, None]
    assert es.regimes(values).verdict == "regimes"
    result = es.regimes(dated(values, freq).rename(time="valid"))
    assert result["n_regimes"] == 1 and "follow the seasons" in result.summary


def test_the_seasons_of_forecasts_are_those_that_they_are_for():
    starts = xr.date_range("1900", periods=100, freq="YS")
    coords = {"init": starts, "lead": ("lead", np.arange(12), {"units": "months"})}
    values = red(0, 1200, 3).reshape(100, 12, 3) + 7 * (np.arange(12) < 6)[:, None]
    forecasts = xr.DataArray(values, coords, ("init", "lead", "x"))
    result = es.regimes(es.open_ensemble(forecasts, sample_dims=["init", "lead"]))
    assert result["n_regimes"] == 1 and "follow the seasons" in result.summary


def test_a_dry_season_makes_no_regimes():
    anomalies = es.project(es.open_ensemble(dated(rain(0, 4800, 12)), anomaly="month"))
    assert es.regimes(anomalies).verdict == "non-gaussian"


def test_a_regime_of_one_season_is_kept():
    winter = np.arange(3600) % 12 < 5
    blocked = winter & (np.random.default_rng(0).random(3600) < 0.5)
    values = red(0, 3600, 4)
    values[:, 0] += 8 * blocked
    result = es.regimes(dated(values))
    assert result.verdict == "regimes" and adjusted_rand_score(blocked, result["label"]) > 0.98


def test_the_published_regimes_of_era_20c(real_data):
    scores, published = xr.align(
        *(
            xr.load_dataarray(real_data / "variability" / name).reset_coords(drop=True)
            for name in ("era_pcs.nc", "CCR_K4_states.nc")
        )
    )
    table = confusion_matrix(published, es.regimes(scores, 4, patterns=False)["label"])
    assert table[linear_sum_assignment(-table)].sum() > 0.93 * table.sum()
