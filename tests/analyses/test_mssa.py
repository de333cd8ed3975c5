import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import ensketch as es
from ensketch.analyses.mssa import channels, lagged
from ensketch.analyses.mssa.reconstruction import mssa_reconstruction

X = np.linspace(0, 2 * np.pi, 200, endpoint=False)


def red(seed, steps=300, cells=200, memory=0.7):
    shocks = np.random.default_rng(seed).standard_normal((steps + 50, cells))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[50:]


def wave(period, number, steps=300):
    return np.cos(number * X - 2 * np.pi * np.arange(steps)[:, None] / period)


def gappy():
    """Two members, each with runs of 70, 4 and 50 days."""
    days = np.r_[0:70, 80:84, 90:140]
    values = 280 + np.stack([red(seed, 124, 6) for seed in (0, 1)])
    coords = {
        "member": [1, 2],
        "time": np.datetime64("2000-01-01", "ns") + days * np.timedelta64(1, "D"),
    }
    return xr.DataArray(values, coords, ("member", "time", "x"), "v")


@pytest.mark.parametrize(("direct", "dense"), [(1000, 0), (0, 1000), (0, 0)])
def test_matches_the_svd_of_windows_that_cross_no_gap(monkeypatch, direct, dense):
    monkeypatch.setattr(lagged, "_DIRECT_WINDOWS", direct)
    monkeypatch.setattr(lagged, "_DENSE_WINDOWS", dense)
    data, window = gappy(), 45
    rows = data.values.reshape(248, 6)
    used = np.tile(np.r_[[True] * 70, [False] * 4, [True] * 50], 2)
    rows = rows - rows[used].mean(axis=0)
    starts = np.r_[0:26, 74:80, 124:150, 198:204]
    trajectory = np.stack([rows[start : start + window].ravel() for start in starts])
    u, s, vt = np.linalg.svd(trajectory, full_matrices=False)

    result = es.mssa(data, window, 4, surrogates=0)
    np.testing.assert_allclose(result.explained_variance_ratio, s[:4] ** 2 / (s**2).sum(), 1e-8)
    np.testing.assert_array_equal(np.flatnonzero(result.scores[:, 0].notnull()), starts)
    np.testing.assert_allclose(abs(result.scores[starts]), abs(u * s)[:, :4], atol=1e-5)
    assert "8 samples in runs shorter" in result.summary and result.period.units.startswith("day")

    total, cover = np.zeros(rows.shape), np.zeros((248, 1))
    for start, part in zip(starts, (u * s)[:, 1:3] @ vt[1:3], strict=True):
        total[start : start + window] += part.reshape(window, 6)
        cover[start : start + window] += 1
    rebuilt = mssa_reconstruction(result, data, [2, 3]).v
    np.testing.assert_allclose(rebuilt, total / np.where(cover, cover, np.nan), atol=1e-5)


@pytest.mark.parametrize("truncated", [False, True])
def test_travelling_waves_in_red_noise(tmp_path, monkeypatch, truncated):
    if truncated:
        monkeypatch.setattr(channels, "_FEW_SAMPLES", 0)
        monkeypatch.setattr(channels, "_FEW_VALUES", 0)
        monkeypatch.setattr(channels, "_CHANNELS", 20)
    data = 280 + red(0) + 1.0 * wave(23, 2) + 0.6 * wave(7.4, 5)
    sketch = es.project(data, k=40, store=tmp_path / "s.zarr", audit=False)
    result = es.mssa(sketch, 40, 10, surrogates=39)
    found = result.isel(oscillation=result.oscillation_significant.values)
    np.testing.assert_allclose(found.oscillation_period, [23, 7.4], rtol=0.01)
    assert result.significant[:4].all() and list(result.pair[:4]) == [1, 1, 2, 2]
    np.testing.assert_array_equal(
        result.significant, result.explained_variance_ratio > result.red_noise_high
    )
    # The composites are the planted wave, in its own units, moving east by 45° a phase.
    harmonic = found.patterns[0].values @ np.exp(2j * X) / 100
    np.testing.assert_allclose(np.abs(harmonic), 1, atol=0.12)
    np.testing.assert_allclose(np.angle(harmonic[1:] / harmonic[:-1], deg=True), 45, atol=6)
    xr.testing.assert_equal(es.open_sketch(tmp_path / "s.zarr").load("mssa"), result)


def test_one_read_brings_a_small_sketch_to_the_exact_modes():
    patterns = np.random.default_rng(1).standard_normal((30, 200))
    data = red(0, cells=30) @ patterns + 3 * wave(23, 2)
    exact = es.mssa(data, 40, 6, surrogates=0, maps=False)
    sketch = es.project(data, k=40, audit=False)
    rough, refined = (es.mssa(sketch, 40, 6, surrogates=0, refine=each) for each in (False, True))
    shares = exact.explained_variance_ratio
    np.testing.assert_allclose(refined.explained_variance_ratio, shares, rtol=0.005)
    assert abs(rough.explained_variance_ratio / shares - 1).max() > 0.03


def test_short_members_still_give_the_period():
    members = np.stack([red(seed, 50) + wave(12, 3, 50 + seed)[seed:] for seed in range(8)])
    data = xr.DataArray(members, dims=("member", "time", "x"), name="v")
    result = es.mssa(data, 45, 4, surrogates=0, maps=False)
    assert result.oscillation_period[0] == pytest.approx(12, rel=0.01)


def test_a_trend_is_no_oscillation(tmp_path):
    data = red(0) + np.linspace(-3, 3, 300)[:, None]
    np.save(tmp_path / "x.npy", data)
    es.project(tmp_path / "x.npy", k=20, store=tmp_path / "s.zarr")
    (tmp_path / "x.npy").unlink()
    result = es.mssa(tmp_path / "s.zarr", 30, 1, surrogates=19)
    assert result.pair[0] == 0 and result.sizes["oscillation"] == 0
    assert result.summary.startswith("No oscillation") and "source is missing" in result.summary
    assert es.open_sketch(tmp_path / "s.zarr").load("mssa").sizes["oscillation"] == 0


def drifting(kind, seed):
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, 160)[:, None]
    if kind == "offsets":
        values = rng.normal(size=(4, 60, 8)) + 3 * rng.normal(size=(4, 1, 8))
        return xr.DataArray(values, dims=("member", "time", "x"))
    return 5 * time ** (1 + (kind == "curved")) * rng.normal(size=8) + rng.normal(size=(160, 8))


@pytest.mark.parametrize("kind", ["straight", "curved", "offsets"])
def test_trends_and_offsets_raise_no_false_alarms(kind):
    results = [es.mssa(drifting(kind, s), 20, 12, surrogates=19, maps=False) for s in range(6)]
    assert sum(each.oscillation_significant.any().item() for each in results) <= 1
    assert not any(each.tested[0] for each in results)


def test_a_wave_is_found_on_a_trend():
    data = drifting("straight", 0) + wave(9, 25, 160)[:, :8]
    result = es.mssa(data, 20, 8, surrogates=19, maps=False)
    found = result.oscillation_period[result.oscillation_significant]
    np.testing.assert_allclose(found, [9], rtol=0.02)


def test_a_trend_alone_is_not_tested():
    result = es.mssa(np.outer(np.arange(60.0), [1, 2]), surrogates=19)
    assert not result.tested.any() and result.p_value.isnull().all()


@pytest.mark.parametrize(
    ("time", "period", "units"),
    [
        (np.arange(80), 10, "steps"),
        (np.arange(80) / 4, 2.5, "time units"),
        (("time", 5 * np.arange(80), {"units": "kyr"}), 50, "kyr"),
        (np.arange(80) * np.timedelta64(6, "h").astype("m8[ns]"), 60, "hours"),
    ],
)
def test_periods_are_in_the_units_of_the_time_axis(time, period, units):
    data = xr.DataArray(wave(10, 1, 80), {"time": time}, ("time", "x"))
    found = es.mssa(data, 20, surrogates=0, maps=False).oscillation_period
    assert found.item() == pytest.approx(period, rel=0.01) and found.units == units


@pytest.mark.parametrize("name", ["phase", "oscillation", "mode", "period"])
def test_a_grid_dimension_may_share_a_name_with_the_result(name):
    data = xr.DataArray(wave(10, 1, 80), {name: X}, ("time", name), "v")
    assert es.mssa(data, 20, surrogates=0).patterns.dims == ("oscillation", "phase", f"{name}_v")


@pytest.mark.parametrize("name", ["eof", "mssa"])
def test_a_result_without_the_source_replaces_only_its_like(tmp_path, name):
    def run(count, source=None):
        keywords = {"surrogates": 0} if name == "mssa" else {}
        result = getattr(es, name)(tmp_path / "s.zarr", n_modes=count, source=source, **keywords)
        return result, es.open_sketch(tmp_path / "s.zarr").load(name)

    np.save(tmp_path / "a.npy", red(0, 60))
    es.project(tmp_path / "a.npy", k=20, store=tmp_path / "s.zarr", audit=False)
    (tmp_path / "a.npy").rename(tmp_path / "b.npy")
    assert [run(count)[1].sizes["mode"] for count in (1, 2)] == [1, 2]
    refined, _ = run(3, tmp_path / "b.npy")
    alone, stored = run(4)
    assert alone.sizes["mode"] == 4 and "not saved" in alone.summary
    xr.testing.assert_equal(stored, refined)


def test_the_wrong_result_or_scores_are_refused():
    data = red(0, 40, 5)
    cycles, modes = es.mssa(data, surrogates=0), es.eof(data, 2)
    for call, message in [
        (lambda: es.eof_scores(cycles, data, data), "that eof returned"),
        (lambda: es.eof_reconstruction(cycles), "that eof returned"),
        (lambda: es.mssa_reconstruction(modes, data), "that mssa returned"),
        (lambda: es.eof_reconstruction(modes, scores=modes.scores.values), "must be a DataArray"),
        (lambda: es.eof_reconstruction(modes, scores=modes.scores[:, :1]), "every mode"),
    ]:
        with pytest.raises(es.InputError, match=message):
            call()


def test_a_pure_wave_has_two_modes():
    result = es.mssa(wave(10, 1), 20, surrogates=19)
    assert result.sizes["mode"] == 2 and result.oscillation_significant.all()
    assert result.oscillation_period[0] == pytest.approx(10, rel=1e-3)


def test_worker_processes_give_the_same_answer(request):
    data = red(0, 120, 10)
    alone = es.mssa(data, 12, 4, surrogates=19)
    request.getfixturevalue("client")
    xr.testing.assert_allclose(es.mssa(data, 12, 4, surrogates=19), alone, rtol=1e-3)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (gappy(), {"window": 71}, "has 70 samples"),
        (gappy(), {"window": 1}, "window must be"),
        (gappy(), {"surrogates": 10}, "at least 19 surrogates"),
        (gappy(), {"level": 5}, "level must"),
        (np.ones((10**5, 2)), {"window": 50_000, "memory": "2GB"}, "of memory"),
        (gappy(), {"level": "a"}, "level must"),
        (np.ones((30, 3)), {}, "does not vary"),
        (np.full((200, 6), 273.15), {}, "does not vary"),
        (np.full((30, 60), 273.15), {}, "does not vary"),
    ],
)
def test_bad_input(data, keywords, message):
    with pytest.raises(es.InputError, match=message):
        es.mssa(data, **keywords)


@pytest.mark.parametrize(("n", "length"), [(700, 1), (700, 45), (333, 100), (90, 7)])
def test_products_by_fft_are_those_of_the_trajectory_matrix(n, length):
    rng, segments = np.random.default_rng(0), np.arange(n) * 3 // n
    series, windows = rng.standard_normal((n, 3)), lagged.Windows.within(segments, length)
    rows = np.array([series[start : start + length].ravel() for start in windows.starts])
    weights = rng.standard_normal(len(rows))
    found = lagged._gram_operator(series, windows) @ weights
    np.testing.assert_allclose(found, rows @ (rows.T @ weights), atol=1e-9)
