import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ensketch.analyses.dimension.pair_counts import count_pairs, rough_squared_distances


@given(
    seed=st.integers(0, 1000),
    clusters=st.sampled_from([1, 2, 10, 150]),
    closeness=st.sampled_from([0, 1e-9, 1e-4, 1e-2]),
    offset=st.sampled_from([0, 1e6]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_distances_keep_their_digits_in_tight_clusters(seed, clusters, closeness, offset, dtype):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((clusters, 50))[rng.integers(clusters, size=300)]
    rows = (offset + centres + closeness * rng.standard_normal((300, 50))).astype(dtype)
    found = rough_squared_distances(rows[:200], rows[100:], 1.0)
    np.testing.assert_allclose(found, cdist(rows[:200], rows[100:], "sqeuclidean"), rtol=3e-4)


@pytest.mark.parametrize("closeness", [0, 1e-4, 1])
def test_long_rows_against_themselves_keep_their_digits(closeness):
    rng = np.random.default_rng(0)
    centres = 280 + rng.standard_normal((5, 400))[rng.integers(5, size=120)]
    rows = (centres + closeness * rng.standard_normal((120, 400))).astype("f4")
    found = rough_squared_distances(rows, rows, 0.5)
    np.testing.assert_allclose(4 * found, cdist(rows, rows, "sqeuclidean"), rtol=3e-4)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_counts_do_not_depend_on_the_unit(unit):
    rows = unit * np.random.default_rng(0).standard_normal((200, 5))
    rows[7] = rows[100]
    clock = np.arange(200)
    radii, closer = count_pairs(rows, rows, (clock, clock), 3).cumulative()
    exact = np.sort(cdist(rows, rows)[np.triu_indices(200, 4)])
    assert closer[0] == 1 and closer[-1] == len(exact)
    assert np.abs(closer - np.searchsorted(exact, radii)).max() <= 2
