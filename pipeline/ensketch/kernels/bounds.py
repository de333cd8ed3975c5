"""How many dimensions keep all pairwise distances within ε (Johnson–Lindenstrauss)."""

import math
from bisect import bisect_left
from numbers import Integral

from scipy.special import chdtr, chdtrc

from ensketch import checks
from ensketch.kernels.fourier import smooth_length
from ensketch_storage.errors import InputError

BOUNDS = ("dasgupta-gupta", "frankl-maehara", "chi2")
CONFIDENCE = 0.99
_LEAST_EPS = 1e-6


def min_dim(
    n: int, eps: float = 0.1, bound: str = "dasgupta-gupta", confidence: float = CONFIDENCE
) -> int:
    """Give the number of dimensions that keeps the distances between n samples.

    Parameters
    ----------
    n
        The number of samples.
    eps
        The most that any squared distance may change, as a fraction.
    bound
        "dasgupta-gupta", "frankl-maehara", or "chi2" for the exact tails of a Gaussian R.
    confidence
        For "chi2": the chance that a Gaussian R keeps every pair.

    Returns
    -------
    int
        The least k at which the bound holds.

    Examples
    --------
    >>> es.min_dim(2000, 0.1), es.min_dim(2000, 0.1, "chi2")
    (6516, 7027)
    """
    checks.fraction("eps", eps)
    if eps < _LEAST_EPS:
        raise InputError(
            f"eps={eps:g} needs more dimensions than any data has; the least is {_LEAST_EPS:g}."
        )
    checks.fraction("confidence", confidence)
    if not isinstance(n, Integral) or n < 2:
        raise InputError(f"Distances need at least 2 samples, not {n!r}.")
    if checks.one_of("bound", bound, BOUNDS) == "dasgupta-gupta":
        return math.floor(4 * math.log(n) / (eps**2 / 2 - eps**3 / 3)) + 1
    if bound == "frankl-maehara":
        return math.ceil(9 * math.log(n) / (eps**2 - 2 * eps**3 / 3)) + 1
    return 1 + bisect_left(range(1, 2**62), True, key=lambda k: _holds(n, k, eps, confidence))


def default_dim(n: int, eps: float) -> int:
    """The k behind `eps=`: both bounds hold, and the Fourier transform wastes nothing."""
    least = max(min_dim(n, eps), min_dim(n, eps, "chi2"))
    return 2 * smooth_length(-(-least // 2))


def expected_eps(n: int, k: int) -> float:
    """The least ε, to four decimals, that a Gaussian R keeps for all pairs at this k."""
    return bisect_left(range(10**7), True, key=lambda e: _holds(n, k, e / 1e4, CONFIDENCE)) / 1e4


def outside_probability(k: int, eps: float) -> float:
    """The chance that one pair's squared distance changes by more than ε, for a Gaussian R."""
    return float(chdtr(k, k * max(0.0, 1 - eps)) + chdtrc(k, k * (1 + eps)))


def _holds(n: int, k: int, eps: float, confidence: float) -> bool:
    return max(1, math.comb(n, 2)) * outside_probability(k, eps) <= 1 - confidence
