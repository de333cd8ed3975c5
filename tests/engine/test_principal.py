import numpy as np
import pytest
from distributed import get_task_stream

from ensketch.linalg import principal
from ensketch.linalg.principal import principal_axes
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


@pytest.fixture
def routes(monkeypatch):
    """The names of the routes taken, with 100 columns as the most that need no iteration."""
    taken = set()

    def noting(name, real):
        return lambda *arguments: taken.add(name) or real(*arguments)

    monkeypatch.setattr(principal, "_DIRECT", 100)
    monkeypatch.setattr("ensketch.engine.rows._SLAB_VALUES", 1)
    for name in ("_from_samples", "_scatter", "_search"):
        monkeypatch.setattr(principal, name, noting(name, getattr(principal, name)))
    return taken


def check(given, matrix, masked):
    rows = np.arange(len(matrix)) >= (30 if masked else 0)
    found = principal_axes(given, 5, rows if masked else None)
    assert_matches_svd(found, matrix, rows, 5)
    np.testing.assert_allclose(found.scores(given), found.scores(matrix), atol=1e-9)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("shape", "route"),
    [((60, 300), "_from_samples"), ((300, 60), "_scatter"), ((200, 210), "_search")],
)
def test_every_route_in_memory_matches_the_svd(routes, shape, route, masked):
    matrix = decaying(*shape)
    check(matrix, matrix, masked)
    assert routes == {route}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("shape", "route"), [((60, 300), "_search"), ((300, 60), "_scatter")])
def test_every_route_from_a_store_matches_the_svd(routes, out_of_core, shape, route, masked):
    stored = out_of_core.sketch(decaying(*shape), 25).matrix
    check(stored, stored.compute(), masked)
    assert routes == {route} and out_of_core.ran("principal-axes", "scores")


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_iteration_in_float32_neither_overflows_nor_vanishes(monkeypatch, unit):
    monkeypatch.setattr(principal, "_DIRECT", 100)
    matrix = decaying(200, 210) - np.float32(1e4)
    plain, scaled = principal_axes(matrix, 5), principal_axes(matrix * np.float32(unit), 5)
    np.testing.assert_allclose(scaled.variances / unit**2, plain.variances, rtol=1e-6)


def test_on_worker_processes(out_of_core, client):
    stored = out_of_core.sketch(decaying(300, 60), 50).matrix
    with get_task_stream(client) as stream:
        found = principal_axes(stored, 5)
    assert_matches_svd(found, stored.compute(), slice(None), 5)
    assert any("principal-axes" in str(task["key"]) for task in stream.data)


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
