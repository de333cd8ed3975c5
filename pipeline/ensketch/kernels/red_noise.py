"""The memory of series from one step to the next."""

import numpy as np

from ensketch.array_types import Array


def persistence(series: Array, follows: Array) -> tuple[Array, Array]:
    """Each channel's sums of products at lags 1 and 0, over the rows that follow another."""
    earlier, later, pairs = series[:-1], series[1:], follows[1:].astype(series.dtype)

    def summed(left: Array, right: Array) -> Array:
        return np.asarray(np.einsum("i,ij,ij->j", pairs, left, right))

    return summed(earlier, later), (summed(earlier, earlier) + summed(later, later)) / 2
