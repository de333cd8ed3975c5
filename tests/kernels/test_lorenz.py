import numpy as np
import pytest
from scipy.spatial.distance import pdist

from ensketch.kernels.lorenz import lorenz63, lorenz96
from ensketch_storage.errors import InputError


def rate(states, dt):
    return (states[2:] - states[:-2]) / (2 * dt)


def test_lorenz63_follows_its_equations():
    states = lorenz63(200, dt=1e-3)
    x, y, z = states[1:-1].T
    expected = np.c_[10 * (y - x), 28 * x - y - x * z, x * y - 8 / 3 * z]
    np.testing.assert_allclose(rate(states, 1e-3), expected, atol=0.02)


def test_lorenz96_follows_its_equations():
    states = lorenz96(50, 9, dt=1e-3)
    x = states[1:-1]
    expected = (np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1) - x + 8
    np.testing.assert_allclose(rate(states, 1e-3), expected, atol=0.02)


def test_embedding_keeps_distances_and_seeds_differ():
    np.testing.assert_allclose(pdist(lorenz63(20, 500)), pdist(lorenz63(20)))
    assert not np.allclose(lorenz63(20, seed=1), lorenz63(20))


@pytest.mark.parametrize(
    "call", [lambda: lorenz63(0), lambda: lorenz96(5, 3), lambda: lorenz63(5, dt=0)]
)
def test_impossible_sizes_are_refused(call):
    with pytest.raises(InputError, match=r"^(n|d|dt) must be"):
        call()
