"""The distances of listed pairs of samples, from one read of them, with their rounding errors."""

from functools import partial
from itertools import product

import numpy as np

from ensketch.array_types import Array
from ensketch.framework.exact import ExactSamples
from ensketch.kernels.distances import squared_distances
from ensketch.kernels.listed_pairs import listed_squares
from ensketch.kernels.pulse import pulse

CHEAP_VALUES = 200_000_000  # so many differences are taken in float64 at once
_EPS = float(np.finfo("f4").eps)
ROUNDING = 8 * _EPS  # of the squares that were added up
_DENSE = 3  # a whole table costs this much less for each pair than a list
_PANEL_ROWS = 512


def exact_squares(
    exact: ExactSamples, first: Array, second: Array, witnesses: Array, precise: bool
) -> tuple[Array, Array]:
    """The squared distance of each pair, and what rounding may have changed it by.

    That is 0 for `precise` ones, which are taken in float64.
    """
    samples, places = np.unique(np.r_[first, second], return_inverse=True)
    i, j = places.reshape(2, -1)
    count, matrix = len(samples), exact.source.matrix
    keys, pair = np.unique(np.minimum(i, j) * count + np.maximum(i, j), return_inverse=True)
    summed = exact.read(samples, witnesses).sum_over_cells
    precise |= len(keys) * matrix.n_columns <= CHEAP_VALUES or matrix.dtype == np.float64
    (left, row), (right, column) = (np.unique(each, return_inverse=True) for each in (i, j))
    if precise and len(left) >= _DENSE and _DENSE * len(keys) > len(left) * len(right):
        table = summed(partial(_all_pairs, left, right), precise=True)
        return table[row, column], np.zeros(len(i))
    sums = summed(partial(_squares_and_lengths, *np.divmod(keys, count)), precise=precise)
    squares, lengths = sums[pair], sums[len(keys) :]
    moved = _EPS * np.sqrt(lengths[i] + lengths[j])  # by the rounding of the rows themselves
    return squares, (ROUNDING * squares + moved * (2 * np.sqrt(squares) + moved)) * (not precise)


def _squares_and_lengths(first: Array, second: Array, values: Array) -> Array:
    return np.concatenate([listed_squares(first, second, values), np.vecdot(values, values)])


def _all_pairs(left: Array, right: Array, values: Array) -> Array:
    squares = np.empty((len(left), len(right)))
    for top, start in product(*(range(0, size, _PANEL_ROWS) for size in squares.shape)):
        a, b = slice(top, top + _PANEL_ROWS), slice(start, start + _PANEL_ROWS)
        squares[a, b] = squared_distances(values[left[a]], values[right[b]])
        pulse()
    return squares
