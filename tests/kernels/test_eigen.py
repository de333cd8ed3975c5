import numpy as np
import pytest

from ensketch.linalg.eigen import iterate


@pytest.mark.parametrize("decay", [0.15, 0.3, 0.5])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_the_error_estimate_tracks_the_true_error(decay, tolerance):
    rng = np.random.default_rng(0)
    singular = np.arange(1, 1001) ** -decay

    def products(columns):
        return singular[:, None] * columns, singular[:, None] ** 2 * columns

    modes = iterate(products, rng.standard_normal((1000, 30)), 8, tolerance, 30)
    true = max(
        (1 - np.abs(modes.axes.diagonal())).max(), (1 - modes.values / singular[:8] ** 2).max()
    )
    estimate = max(modes.axis_error.max(), modes.value_error.max())
    assert estimate <= tolerance
    assert estimate / 30 < true < estimate
