"""The distances of listed pairs of samples, from one read of them, with their rounding errors."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import product
from operator import iadd

import numpy as np

from ensketch.array_types import Array
from ensketch.framework.exact import ExactSamples
from ensketch.kernels.distances import squared_distances
from ensketch.kernels.pulse import pulse

_DENSE = 5  # in float64, a product of panels costs this much less for each pair than one alone
CHEAP_VALUES = 200_000_000  # so many differences are taken in float64 at once
_PANEL_ROWS = 512
_GROUP = 8  # pairs that share one copy of a sample
_SHORTEST_RUN, LONGEST_RUN = 256, 2048  # columns at a time: longer float32 sums would lose digits
_RUN_VALUES, _CACHED_VALUES = 1_500_000, 300_000  # stay in the outer and the inner cache
ROUNDING = 8 * float(np.finfo("f4").eps)  # of the squares that were added up


def exact_squares(
    exact: ExactSamples, first: Array, second: Array, witnesses: Array, close: bool, precise: bool
) -> tuple[Array, Array]:
    """The squared distance of each pair, and what rounding may have changed it by.

    That is 0 for `precise` ones, which are taken in float64. Products are quicker than differences,
    but would lose the digits of pairs that are `close` beside the spread of the samples.
    """
    samples, places = np.unique(np.r_[first, second], return_inverse=True)
    i, j = places.reshape(2, -1)
    count, matrix = len(samples), exact.source.matrix
    keys, pair = np.unique(np.minimum(i, j) * count + np.maximum(i, j), return_inverse=True)
    low, high = np.divmod(keys, count)
    summed = exact.read(samples, witnesses).sum_over_cells
    precise |= len(keys) * matrix.n_columns <= CHEAP_VALUES or matrix.dtype == np.float64
    if not (precise or close):
        sums = summed(partial(_products_and_lengths, _Groups(low, high)), precise=False)
        lengths = sums[len(keys) + i] + sums[len(keys) + j]
        return np.maximum(lengths - 2 * sums[pair], 0), ROUNDING * lengths
    (left, row), (right, column) = (np.unique(each, return_inverse=True) for each in (i, j))
    if len(left) >= _DENSE and _DENSE * len(i) > len(left) * len(right):
        table = summed(partial(_all_pairs, left, right), precise=True)
        return table[row, column], np.zeros(len(i))
    squares = summed(partial(_differences, low, high), precise=precise)[pair]
    return squares, ROUNDING * squares * (not precise)


class _Groups:
    """Products of pairs. Copying rows costs most, so the busier sample is copied less often."""

    def __init__(self, first: Array, second: Array) -> None:
        partners = np.bincount(np.r_[first, second])
        swapped = partners[first] < partners[second]
        hub, other = np.where(swapped, second, first), np.where(swapped, first, second)
        order = np.argsort(hub, kind="stable")
        slot = (np.arange(len(hub)) - np.searchsorted(hub[order], hub[order])) % _GROUP
        self.places = np.empty(len(hub), np.intp)
        self.places[order] = _GROUP * (np.cumsum(slot == 0) - 1) + slot
        self.hubs = hub[order][slot == 0]
        self.others = np.repeat(self.hubs[:, None], _GROUP, 1)
        self.others.flat[self.places] = other

    def __call__(self, run: Array) -> Array:
        step = max(1, _CACHED_VALUES // _GROUP // run.shape[1])
        found = np.empty(self.others.shape, run.dtype)
        buffer = np.empty((step, _GROUP, run.shape[1]), run.dtype)
        for span in (slice(top, top + step) for top in range(0, len(found), step)):
            hubs = run.take(self.hubs[span], 0)[:, None]
            others = run.take(self.others[span], 0, buffer[: len(hubs)], "clip")
            np.vecdot(others, hubs, out=found[span])
        return found.take(self.places)


def _runs(values: Array) -> Iterator[Array]:
    width = np.clip(_RUN_VALUES // len(values) // 16 * 16, _SHORTEST_RUN, LONGEST_RUN)
    for left in range(0, values.shape[1], width):
        pulse()
        yield np.ascontiguousarray(values[:, left : left + width])


def _products_and_lengths(products: _Groups, values: Array) -> Array:
    """The product of each pair, and then each row's with itself."""
    both = (np.r_[products(run), np.vecdot(run, run)] for run in _runs(values))
    return np.asarray(reduce(iadd, both, next(both).astype(np.float64)))


def _all_pairs(left: Array, right: Array, values: Array) -> Array:
    squares = np.empty((len(left), len(right)))
    for top, start in product(*(range(0, size, _PANEL_ROWS) for size in squares.shape)):
        a, b = slice(top, top + _PANEL_ROWS), slice(start, start + _PANEL_ROWS)
        squares[a, b] = squared_distances(values[left[a]], values[right[b]])
        pulse()
    return squares


def _differences(first: Array, second: Array, values: Array) -> Array:
    squares = np.zeros(len(first))
    for run in _runs(values):
        step = max(1, _CACHED_VALUES // run.shape[1])
        buffers = np.empty((2, step, run.shape[1]), run.dtype)
        for span in (slice(top, top + step) for top in range(0, len(first), step)):
            a, b = buffers[:, : len(first[span])]
            run.take(first[span], 0, a, "clip")  # any other mode makes a copy
            a -= run.take(second[span], 0, b, "clip")
            squares[span] += np.vecdot(a, a)
    return squares
