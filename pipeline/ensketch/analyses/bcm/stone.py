"""Stone's (1982) rate: what each further dimension costs in samples."""

import math
from numbers import Real

from ensketch import checks
from ensketch_storage.errors import InputError


def stone_sample_size(d: float, p: float, error: float) -> float:
    """The n at which n^(−2p/(2p+d)) falls to `error`; infinite beyond the range of a float.

    That is the best rate for the mean squared error in estimating a function of `d` variables
    with `p` derivatives. Its constant is unknown, so read the answer as an order of magnitude.

    >>> stone_sample_size(d=8, p=2, error=0.01)
    1000000.0
    """
    for name, value in (("d", d), ("p", p)):
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a positive number, not {value!r}.")
    checks.fraction("error", error)
    digits = -math.log10(error) * (1 + d / (2 * p))
    # Round-off must not push a whole number up to the next.
    return float(math.ceil(10**digits * (1 - 1e-13))) if digits < 308 else math.inf
