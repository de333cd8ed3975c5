"""Stone's (1982) rate: what each further dimension costs in samples."""

import math

from ensketch import checks


def stone_sample_size(d: float, p: float, error: float) -> float:
    """Give the number of samples that Stone's rate asks for, to estimate a smooth function.

    No estimate's mean squared error falls faster than n^(−2p/(2p+d)). The rate's constant is
    unknown, so read the answer as an order of magnitude.

    Parameters
    ----------
    d
        The number of variables that the function depends on.
    p
        The number of derivatives that it has.
    error
        The mean squared error to reach, between 0 and 1.

    Returns
    -------
    float
        The n at which the rate falls to `error`; infinite beyond the range of a float.

    Examples
    --------
    >>> es.stone_sample_size(d=8, p=2, error=0.01)
    1000000.0
    """
    d, p = checks.positive("d", d), checks.positive("p", p)
    checks.fraction("error", error)
    digits = -math.log10(error) * (1 + d / (2 * p))
    # Round-off must not push a whole number up to the next.
    return float(math.ceil(10**digits * (1 - 1e-13))) if digits < 308 else math.inf
