import numpy as np
import pytest

from ensketch.kernels.listed_pairs import listed_squares


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_number_of_pairs_and_columns(dtype):
    rng = np.random.default_rng(0)
    for count, columns in [(0, 5), (1, 1), (6, 17), (8, 512), (11, 1100)]:
        rows = rng.standard_normal((9, columns + 3)).astype(dtype)[:, 3:]
        i, j = rng.integers(9, size=(2, count))
        true = np.square(rows[i].astype(float) - rows[j]).sum(axis=1)
        np.testing.assert_allclose(listed_squares(i, j, rows), true, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_that_is_not_there_is_refused(row):
    with pytest.raises(IndexError):
        listed_squares(np.array([0]), np.array([row]), np.ones((3, 4)))
