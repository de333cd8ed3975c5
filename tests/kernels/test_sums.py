import numpy as np
import pytest

from ensketch.kernels.sums import Moments


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_moments_are_those_of_numpy_for_blocks_of_any_shape(dtype, order):
    values = np.array(1e4 + np.random.default_rng(0).standard_normal((30, 43)), dtype, order=order)
    for width in (1, 8, 43):
        moments = Moments.around(values[0, :width], 0)
        for block in np.split(values[:, :width], [0, 3, 11]):
            moments.add(block, None)
        exact = values[:, :width].astype(float)
        np.testing.assert_allclose(moments.spread(None), 30 * exact.var(axis=0), rtol=1e-11)
        np.testing.assert_allclose(moments.origin + moments.total / 30, exact.mean(axis=0), 1e-14)
