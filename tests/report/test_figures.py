import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.text import Text

import ensketch as es
from ensketch.figures.timeline import Timeline
from ensketch.kernels.lorenz import lorenz63


def panel(figure, title):
    return next(axes for axes in figure.axes if title in axes.get_title("left"))


def words(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_the_audit_shows_every_violation_against_the_band_and_theory():
    audit = es.project(np.random.default_rng(0).standard_normal((30, 200)), 0.2, 50).audit
    figure = es.plot_audit(audit)
    assert isinstance(figure, Figure)
    histogram = panel(figure, f"{int(audit['violations'])} of 435 pairs outside")
    band, *bars = histogram.patches
    assert (band.get_x(), band.get_width()) == (-0.2, 0.4)
    assert sum(bar.get_height() for bar in bars) == 435
    np.testing.assert_array_equal(histogram.lines[0].get_ydata(), audit["expected_histogram"])
    outside = figure.axes[1].collections[1].get_offsets()
    assert len(outside) == audit["violations"] > 0
    assert np.abs(outside[:, 1]).min() > 0.2


def test_eofs_show_maps_spectrum_and_a_line_for_each_member(analysed):
    result = analysed.load("eof")
    figure = es.plot_eof(result, 2)
    image = panel(figure, "EOF 2: ").images[0].get_array()
    np.testing.assert_array_equal(image.filled(np.nan), result["regression"].sel(mode=2))
    drawn = np.concatenate([bars[0].get_ydata() for bars in panel(figure, "Spectrum").containers])
    assert sorted(drawn, reverse=True) == pytest.approx(
        100 * result["explained_variance_ratio"].values
    )
    _, *members = panel(figure, "by member").lines
    assert len(members) == 10
    assert sum(np.isnan(line.get_ydata()).sum() for line in members) == 1  # the empty sample
    assert 950 == members[0].get_xdata()[0] < members[0].get_xdata()[-1] < 960


def test_eofs_without_maps_still_have_a_figure(analysed):
    figure = es.plot_eof(analysed.load("eof").drop_vars("regression"))
    assert "Spectrum" in words(figure)
    assert not any(axes.images for axes in figure.axes)


def test_the_mssa_spectrum_has_its_band_and_names_the_oscillation(analysed):
    result = analysed.load("mssa")
    figure = es.plot_mssa(result)
    tops = [bar.get_y() + bar.get_height() for bar in panel(figure, "MSSA spectrum").patches]
    assert tops == pytest.approx(100 * result["red_noise_high"].values, nan_ok=True)
    assert "The 12-month oscillation through half a cycle" in words(figure)
    with pytest.raises(es.InputError, match="no oscillation 9"):
        es.plot_mssa(result, 9)


def test_raw_and_projected_correlation_curves_lie_side_by_side():
    states = lorenz63(1500) @ np.random.default_rng(0).standard_normal((3, 80))
    raw, projected = map(es.correlation_dimension, (states, es.project(states, k=40)))
    lines = panel(es.plot_dimension(projected, raw), "Correlation sum").lines
    assert [line.get_label() for line in lines] == ["raw", "projected"]
    for line, result in zip(lines, (raw, projected), strict=True):
        assert set(line.get_ydata()) == set(result["correlation_sum"].values) - {0}


def test_bcm_shows_training_and_held_out_responses_beside_principal_components(analysed):
    result = analysed.load("bcm")
    figure = es.plot_bcm(result)
    risks = [line.get_ydata() for line in panel(figure, "Training").lines]
    np.testing.assert_array_equal(risks, result["history"].T)
    for title in ("Neuron 1", "PC 1"):
        outline = panel(figure, title).patches[0].get_xy()[:, 1]
        assert outline.sum() / 2 == result["held_out"].sum()


def test_regimes_show_their_timeline_and_transitions(analysed):
    result = analysed.load("regimes")
    assert result["n_regimes"] > 1
    figure = es.plot_regimes(result)
    timeline = panel(figure, "Regime of each sample").images[0].get_array()
    months = timeline[:, ((np.arange(120) + 0.5) * timeline.shape[1] / 120).astype(int)]
    assert np.argwhere(months.mask).tolist() == [[2, 5]]
    np.testing.assert_array_equal(months.compressed(), result["label"])
    transitions = panel(figure, "Transitions").images[0].get_array()
    np.testing.assert_allclose(transitions, 100 * result["transition"])


def test_noise_gets_no_regime_maps_and_no_valley_that_was_only_fitted():
    figure = es.plot_regimes(es.regimes(np.random.default_rng(0).standard_normal((400, 20))))
    assert panel(figure, "Best candidate").get_ylabel() == "held-out samples"
    assert not any(axes.images for axes in figure.axes)


def test_each_split_shows_only_the_samples_that_it_divides():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [14, 7], [14, -7]])  # the first lies on the cut between the others
    result = es.regimes(
        np.repeat(centres, 400, 0) + rng.standard_normal((1200, 2)), independent=True
    )
    assert result["n_regimes"] == 3
    figure = es.plot_regimes(result)
    for title, count in (("Split 1", 1200), ("Split 2", 800)):
        outlines = [patch.get_xy() for patch in panel(figure, title).patches]
        top = max(outlines, key=lambda xy: xy[:, 1].sum())
        top = top[: len(top) // 2 + 1]
        assert top[:, 1].sum() / 2 == pytest.approx(count, rel=0.03)
        assert top[np.abs(top[:, 0]) < 0.3, 1].max() <= 5


def test_a_timeline_of_winters_leaves_out_the_summers():
    days = xr.date_range("2000-12-01", "2006-02-28")
    winters = days[np.isin(days.month, [12, 1, 2])]
    timeline = Timeline.of(xr.Dataset(coords={"time": ("sample", winters)}))
    assert len(winters) * timeline.step > 0.9 * np.ptp(timeline.times)
    places, names = timeline.ticks
    assert names == [str(year) for year in range(2001, 2007)]
    assert set(winters[np.searchsorted(timeline.times, places)].month) == {1}
    assert Timeline.of(xr.Dataset(coords={"time": ("sample", days)})).ticks is None


def test_a_short_record_counts_days():
    time = xr.date_range("2001-02-29", periods=4, freq="12h", calendar="360_day")
    timeline = Timeline.of(xr.Dataset(coords={"time": ("sample", time)}))
    assert timeline.label == "days since 2001-02-29"
    assert timeline.times.tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("name", ["audit", "eof", "mssa", "dimension", "bcm", "regimes"])
def test_another_kind_of_result_is_refused(name):
    with pytest.raises(es.InputError, match=name):
        getattr(es, f"plot_{name}")(xr.Dataset())
