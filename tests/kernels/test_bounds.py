from math import comb

import pytest
from scipy.stats import chi2
from sklearn.random_projection import johnson_lindenstrauss_min_dim

import ensketch as es
from ensketch.kernels.bounds import default_dim, expected_eps


def test_published_values():
    assert es.min_dim(2000, 0.1) == 6516
    assert es.min_dim(2000, 0.1, bound="frankl-maehara") == 7331
    assert es.min_dim(2000, 0.1, bound="chi2") == 7027


@pytest.mark.parametrize(("n", "eps"), [(2, 0.5), (372, 0.1), (10**7, 0.03)])
def test_bounds_agree_with_independent_formulas(n, eps):
    assert es.min_dim(n, eps) == johnson_lindenstrauss_min_dim(n, eps=eps) + 1

    def failure(k):
        return comb(n, 2) * (chi2.cdf(k * (1 - eps), k) + chi2.sf(k * (1 + eps), k))

    k = es.min_dim(n, eps, "chi2", confidence=0.95)
    assert failure(k) <= 0.05 < failure(k - 1)
    least = max(es.min_dim(n, eps), es.min_dim(n, eps, "chi2"))
    assert least <= default_dim(n, eps) <= 1.12 * least
    assert expected_eps(n, es.min_dim(n, eps, "chi2")) == pytest.approx(eps, rel=0.02)


@pytest.mark.parametrize(
    "arguments", [(1, 0.1), (10, 0), (10, 1), (10, float("nan")), (10, "0.1"), (10, 0.1, "best")]
)
def test_bad_arguments(arguments):
    with pytest.raises(es.InputError):
        es.min_dim(*arguments)
