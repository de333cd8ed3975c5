import dask.array as da
import numpy as np
import pytest

from ensketch.graphs import principal
from ensketch.graphs.principal import principal_axes
from ensketch_storage.errors import InputError


def decaying(n, k, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.standard_normal((n, 30)) / np.arange(1, 31)) @ rng.standard_normal((30, k))
    return (signal + 0.05 * rng.standard_normal((n, k)) + 1e4).astype("f4")


def assert_matches_svd(found, matrix, rows, q):
    fitted = matrix[rows].astype("f8")
    _, singular, axes = np.linalg.svd(fitted - fitted.mean(0), full_matrices=False)
    variances = singular**2 / (len(fitted) - 1)
    np.testing.assert_allclose(found.mean, fitted.mean(0), rtol=1e-12)
    np.testing.assert_allclose(found.variances, variances[:q], rtol=1e-4)
    np.testing.assert_allclose(found.total, variances.sum(), rtol=1e-9)
    np.testing.assert_allclose(np.abs(np.diag(axes[:q] @ found.axes)), 1, atol=1e-4)
    scores = found.scores(matrix)[rows]
    np.testing.assert_allclose(np.cov(scores.T), np.diag(found.variances), atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 300), (300, 60), (200, 210)])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_every_route_matches_the_svd(monkeypatch, shape, lazy, masked):
    monkeypatch.setattr(principal, "_DIRECT", 100)
    monkeypatch.setattr("ensketch.graphs.rows._HELD_BYTES", 0)
    monkeypatch.setattr("ensketch.graphs.rows._SLAB_VALUES", 1)
    matrix = decaying(*shape)
    rows = np.arange(shape[0]) >= (30 if masked else 0)
    given = da.from_array(matrix, chunks=(25, -1)) if lazy else matrix
    found = principal_axes(given, 5, rows if masked else None)
    assert_matches_svd(found, matrix, rows, 5)
    np.testing.assert_allclose(found.scores(given), found.scores(matrix), atol=1e-9)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_iteration_in_float32_neither_overflows_nor_vanishes(monkeypatch, unit):
    monkeypatch.setattr(principal, "_DIRECT", 100)
    matrix = decaying(200, 210) - np.float32(1e4)
    plain, scaled = principal_axes(matrix, 5), principal_axes(matrix * np.float32(unit), 5)
    np.testing.assert_allclose(scaled.variances / unit**2, plain.variances, rtol=1e-6)


def test_on_worker_processes(monkeypatch, client):
    monkeypatch.setattr("ensketch.graphs.rows._HELD_BYTES", 0)
    matrix = decaying(300, 60)
    found = principal_axes(da.from_array(matrix, chunks=(50, -1)), 5)
    assert_matches_svd(found, matrix, slice(None), 5)


@pytest.mark.parametrize("shape", [(20, 300), (300, 20), (200, 210)])
@pytest.mark.parametrize("rank", [0, 2])
def test_axes_stop_at_the_rank(monkeypatch, shape, rank):
    monkeypatch.setattr(principal, "_DIRECT", 100)
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1])) + 3
    assert principal_axes(matrix, 5).axes.shape == (shape[1], rank)


def test_one_sample_is_refused():
    with pytest.raises(InputError, match="at least 2 samples"):
        principal_axes(np.ones((1, 4)), 1)
