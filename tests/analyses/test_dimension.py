import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.spatial.distance import pdist

import ensketch as es
from ensketch.analyses.dimension import panels as pair_counts
from ensketch.engine.memory import Share
from ensketch.kernels.lorenz import lorenz63


def assert_counts(result, distances):
    """Each count is exact for a radius that is within 0.01% of the one reported."""
    distances, radii = np.sort(distances), result.radius.values
    closer = np.round(result.correlation_sum.values * len(distances))
    assert result.pairs == len(distances)
    assert (closer >= np.searchsorted(distances, radii * (1 - 1e-4))).all()
    assert (closer <= np.searchsorted(distances, radii * (1 + 1e-4))).all()


@pytest.fixture
def in_panels(monkeypatch):
    monkeypatch.setattr(pair_counts, "_PANEL_ROWS", 70)
    monkeypatch.setattr(pair_counts, "PANELS", Share(1, 30_000))


@pytest.mark.parametrize("window", [0, 5, 1000])
def test_the_theiler_window_stays_within_members(in_panels, window):
    values = np.random.default_rng(0).standard_normal((3, 100, 20))
    data = xr.DataArray(values, dims=("member", "time", "x"), name="v")
    i, j = np.triu_indices(300, 1)
    counted = (i // 100 != j // 100) | (j - i > window)
    result = es.correlation_dimension(data, theiler=window)
    assert_counts(result, pdist(values.reshape(300, 20))[counted])


@pytest.mark.parametrize(("dtype", "offset", "nudge"), [("f4", 300, 1e-4), ("f8", 1e7, 1e-7)])
def test_near_duplicates_on_a_large_offset(dtype, offset, nudge):
    rng = np.random.default_rng(0)
    twins = np.repeat(rng.standard_normal((300, 64)), 2, axis=0)
    rows = (offset + twins + nudge * rng.standard_normal(twins.shape)).astype(dtype)
    assert_counts(es.correlation_dimension(rows), pdist(rows))


def test_a_stored_sketch_on_worker_processes(in_panels, out_of_core, client):
    rows = np.random.default_rng(0).standard_normal((200, 20))
    assert_counts(es.correlation_dimension(out_of_core.sketch(rows, 30)), pdist(rows))
    assert out_of_core.ran("pair-distances")


def test_a_sample_of_pairs_estimates_the_same_curve(in_panels, monkeypatch):
    monkeypatch.setattr(pair_counts, "PANELS", Share(1))
    states = lorenz63(2000)
    result = es.correlation_dimension(states, pairs=200_000)
    assert not result.all_pairs and result.pairs == pytest.approx(200_000, rel=0.1)
    radii = np.quantile(pdist(states), [0.01, 0.1, 0.5])
    np.testing.assert_allclose(result.correlation_sum.interp(radius=radii), [0.01, 0.1, 0.5], 0.1)


def test_lorenz63_through_a_projection(tmp_path):
    sketch = es.project(lorenz63(2000, 1000), k=200, store=tmp_path / "s.zarr", audit=False)
    result = es.correlation_dimension(sketch)
    assert result.dimension == pytest.approx(2.05, abs=0.1)
    inside = result.fitted_sum.notnull()
    np.testing.assert_allclose(result.fitted_sum[inside], result.correlation_sum[inside], rtol=0.3)
    np.testing.assert_allclose(result.local_slope[inside].median(), 2.05, atol=0.15)
    xr.testing.assert_equal(
        es.open_sketch(tmp_path / "s.zarr").load("correlation_dimension"), result
    )


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_torus_has_its_own_dimension(d):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (2500, d))
    result = es.correlation_dimension(np.hstack([np.cos(angles), np.sin(angles)]))
    assert result.dimension == pytest.approx(d, rel=0.07)


@pytest.mark.parametrize("memory", [0, 0.99, 1])
def test_noise_gets_no_number(memory):
    noise = lfilter([1], [1, -memory], np.random.default_rng(0).standard_normal((2000, 30)), axis=0)
    result = es.correlation_dimension(noise)
    assert np.isnan(result.dimension) and result.summary.startswith("No dimension")
    assert (result.theiler > 50) == (memory > 0)


def test_a_faint_memory_in_many_dimensions_gets_a_window():
    noise = lfilter([1], [1, -0.3], np.random.default_rng(0).standard_normal((300, 500)), axis=0)
    assert 2 <= es.correlation_dimension(noise).theiler <= 16


def test_the_window_looks_across_gaps():
    walk = np.random.default_rng(0).standard_normal((3000, 50)).cumsum(axis=0)
    walk[7::8] = np.nan
    result = es.correlation_dimension(xr.DataArray(walk, {"time": np.arange(3000)}, ("time", "x")))
    assert result.theiler >= 512 and np.isnan(result.dimension)


def test_a_random_walk_would_fool_a_sum_without_the_window():
    walk = np.random.default_rng(0).standard_normal((2000, 30)).cumsum(axis=0)
    assert es.correlation_dimension(walk, theiler=0).dimension < 3


@pytest.mark.parametrize("rows", [np.ones((50, 3)), np.eye(2), np.eye(40), lorenz63(40)])
def test_too_few_or_degenerate_samples_get_no_number(rows):
    assert np.isnan(es.correlation_dimension(rows).dimension)


def test_a_window_that_leaves_nothing_is_refused():
    with pytest.raises(es.InputError, match="leaves no pairs"):
        es.correlation_dimension(np.eye(5), theiler=4)
