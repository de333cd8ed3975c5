"""`separated` is a test at the 5% level."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import ensketch as es
from ensketch.analyses.eof.separation import effective_samples, separation_p_values

SHAPE = members, steps, _ = 10, 100, 5
KINDS = {
    "white": lambda rng: rng.standard_normal(SHAPE),
    "red": lambda rng: lfilter([1], [1, -0.8], rng.standard_normal(SHAPE), axis=1),
    "shared": lambda rng: rng.standard_normal(SHAPE) + 3 * rng.standard_normal(SHAPE[1:]),
    "offsets": lambda rng: rng.standard_normal(SHAPE) + 2 * rng.standard_normal((members, 1, 5)),
    "heavy tails": lambda rng: rng.standard_t(5, SHAPE),
}


def share_separated(kind, first):
    series, moments, found = *np.divmod(np.arange(members * steps), steps), []
    for seed in range(200):
        x = (KINDS[kind](np.random.default_rng(seed)) * [first, 3, 1, 1, 1]).reshape(-1, 5)
        scores, values, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        effective = np.array([effective_samples(each, series, moments) for each in scores.T[:2]])
        found.append(separation_p_values(values[:3] ** 2, effective)[0] <= 0.05)
    return np.mean(found)


@pytest.mark.parametrize("kind", KINDS)
def test_level_and_power(kind):
    assert share_separated(kind, 3) <= 0.09  # 5%, and 2.6 standard errors
    assert share_separated(kind, 12) >= 0.9


def test_copies_of_a_member_add_nothing_even_if_stamped_on_other_days():
    x = np.random.default_rng(0).standard_normal((120, 6)) * np.arange(6, 0, -1)
    months = xr.date_range("2000", periods=120, freq="MS")
    copies = [
        xr.DataArray(x, {"time": months.shift(day, "D")}, ("time", "cell"), "v") for day in range(5)
    ]
    one, five = (es.eof(given, 2)["north_error_serial"] for given in (copies[0], copies))
    np.testing.assert_allclose(five, one, rtol=0.1)
