import numpy as np
import pytest
import xarray as xr
from scipy.signal import butter, lfilter

import ensketch as es
from ensketch.analyses.mssa import channels, peaks
from ensketch.analyses.mssa.periodogram import equal_pieces, periodograms


def noise(seed, steps, cells, top=(1,), bottom=(1,)):
    shocks = np.random.default_rng(seed).standard_normal((steps + 100, cells))
    return lfilter(top, bottom, shocks, axis=0)[100:]


def wave(period, steps, cells, number=1):
    turns = number * np.arange(cells) / cells - np.arange(steps)[:, None] / period
    return np.cos(2 * np.pi * turns)


def monthly(values):
    time = xr.date_range("1900", periods=len(values), freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", "x"), "v")


def quick(data, window=None, n_modes=8, surrogates=39):
    return es.mssa(data, window, n_modes, surrogates=surrogates, maps=False)


def found(result):
    return result.oscillation_period.values[result.oscillation_significant.values]


def legend(result):
    return [text.get_text() for text in es.plot_mssa(result).axes[0].get_legend().get_texts()]


NOISE = {
    "many cells": lambda seed: noise(seed, 48, 2000),
    "running mean": lambda seed: noise(seed, 200, 100, np.ones(12)),
    "red plus white": lambda seed: noise(seed, 200, 5, bottom=(1, -0.9)) + noise(99 + seed, 200, 5),
    "low-pass": lambda seed: noise(seed, 200, 20, *butter(4, 0.2)),
    "blue": lambda seed: noise(seed, 200, 20, (1, -1)),
    "short anomalies": lambda seed: es.open_ensemble(
        monthly(noise(seed, 42, 1000)), anomaly=["month", "trend"]
    ),
}


@pytest.mark.parametrize("kind", NOISE)
def test_a_spectrum_without_a_peak_has_no_significant_mode(kind):
    results = [quick(NOISE[kind](seed)) for seed in range(6)]
    assert all(each.tested.any() for each in results)
    assert sum(each.significant.any().item() for each in results) <= 1


@pytest.mark.parametrize("amplitude", [0, 0.12, 1])
def test_stopping_early_gives_the_verdict_of_all_surrogates(amplitude, monkeypatch):
    data = noise(0, 200, 20, bottom=(1, -0.5)) + amplitude * wave(11, 200, 20)
    drawn, real = [], peaks._noise

    def counted(searches, best, test):
        drawn.append(len(scores := real(searches, best, test)))
        return scores

    monkeypatch.setattr(peaks, "_noise", counted)
    early = quick(data, surrogates=99)
    assert 19 <= drawn[-1] < 99  # the round that found nothing more
    monkeypatch.setattr(peaks, "_noise", lambda searches, _, test: real(searches, np.inf, test))
    full = quick(data, surrogates=99)
    xr.testing.assert_equal(early.significant, full.significant)
    xr.testing.assert_equal(*(each.p_value[full.significant] for each in (early, full)))
    assert full.significant.any() == (amplitude == 1)


def test_leading_components_make_no_peak_of_their_own(monkeypatch):
    for name, value in {"_FEW_SAMPLES": 0, "_FEW_VALUES": 0, "_CHANNELS": 20}.items():
        monkeypatch.setattr(channels, name, value)
    results = [quick(noise(seed, 300, 1000, bottom=(1, -0.7))) for seed in range(8)]
    assert all(each.channels == 20 for each in results)
    assert sum(each.significant.any().item() for each in results) <= 1


def test_a_wave_is_found_out_of_core(out_of_core):
    result = quick(out_of_core.sketch(noise(0, 300, 200) + wave(11, 300, 200), 100, k=150))
    assert out_of_core.ran("mixtures")
    np.testing.assert_allclose(found(result), [11], rtol=0.01)


def test_a_damped_oscillator_lies_within_its_range():
    result = quick(noise(0, 1000, 1, bottom=(1, -1.8 * np.cos(2 * np.pi / 20), 0.81)), 30)
    first = result.isel(oscillation=0)
    assert first.oscillation_significant and result.verdict == "oscillations"
    assert 14 < first.oscillation_period_low < 20 < first.oscillation_period_high < 35


def test_noise_gains_nothing_from_a_wave_and_a_weak_wave_loses_nothing():
    data = noise(0, 400, 20) + 30 * wave(20.3, 400, 20) + 0.5 * wave(13, 400, 20, 3)
    result = quick(data, n_modes=20)
    np.testing.assert_allclose(found(result), [20.3, 13], rtol=0.02)
    assert result.significant.sum() == 4
    assert result.period_high[0] / result.period_low[0] < 1.15


def test_a_weak_wave_is_found_on_a_slope():
    reds = (noise(seed, 400, 50, (0.71,), (1, -0.7)) for seed in range(4))
    results = [quick(red + 0.25 * wave(17.3, 400, 50), 40) for red in reds]
    assert all(found(each) == pytest.approx([17.3], rel=0.03) for each in results)


def test_members_that_move_together_count_once():
    apart = noise(0, 4000, 1)
    pieces = equal_pieces(np.repeat(np.arange(10), 400))
    for series, scatter in (apart, 10**-0.5), (np.tile(apart[:400], (10, 1)), 1):
        assert periodograms(series, pieces)[0].scatter.mean() == pytest.approx(scatter, rel=0.1)


def test_too_short_a_record_gets_no_verdict():
    result = quick(noise(0, 24, 50) + 5 * wave(5, 24, 50))
    assert result.verdict == "too short" and result.summary.startswith("No verdict")
    assert not (result.tested.any() or result.oscillation_significant.any())
    assert legend(result) == ["not tested against noise"]


def test_a_seasonal_remnant_is_named_and_not_counted():
    growing = np.linspace(0, 6, 360)[:, None] * wave(12, 360, 10)
    data = monthly(noise(0, 360, 10) + growing + wave(31, 360, 10, 2))
    result = quick(es.open_ensemble(data, anomaly="month"))
    np.testing.assert_allclose(found(result), [31], rtol=0.03)
    assert result.oscillation_period[result.oscillation_seasonal][0] == pytest.approx(12, rel=0.05)
    assert "A remnant of the seasonal cycle" in result.summary
    assert "seasonal cycle, or its remnant" in legend(result)
    whole = quick(data)
    assert whole.oscillation_significant[0] and "The seasonal cycle" in whole.summary


def test_a_single_mode_is_named_in_the_summary_and_the_figure():
    result = quick(noise(0, 200, 10) + 2 * wave(9, 200, 10), n_modes=1)
    assert result.significant[0] and result.verdict == "no oscillation"
    assert "single modes with no partner" in result.summary
    assert "single mode above noise" in legend(result)


def test_published_oscillations(real_data):
    sst = xr.open_dataset(real_data / "variability/sst_anom_pacific.nc").sst
    soi = xr.open_dataset(real_data / "geocat/SOI_Darwin.nc", decode_times=False).DSOI
    for record in sst.sel(time=slice("1950", None)), soi.expand_dims("cell", 1):
        assert 36 < found(es.mssa(record, maps=False))[0] < 72
    nino = sst.sel(lat=slice(-5, 5), lon=slice(-170, -120)).mean(("lat", "lon"))
    result = quick(nino.expand_dims("cell", 1), surrogates=0)
    assert list(result.pair[:4]) == [1, 1, 0, 0] and result.period[2] > 3 * result.period[3]
    assert result.period_low[0] < 44 and result.period_high[0] > 69
