"""Candidates from the sketch, ranked on exact distances until ε rules out all other samples."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from ensketch.analyses.analogues.queries import Eligibility, Queries
from ensketch.analyses.analogues.shortlist import Shortlist, shortlist
from ensketch.array_types import Array
from ensketch.engine.chosen_rows import witnesses_of
from ensketch.engine.memory import CANDIDATES
from ensketch.framework.exact import ExactSamples
from ensketch.kernels.bounds import expected_eps
from ensketch.kernels.distances import squared_distances
from ensketch.sketch.model import Sketch

CANDIDATE_BYTES = 100
_FIRST_LENGTH = 1_500_000  # places on the first lists of all queries together
_DENSE = 5  # a product of panels costs this much less for each pair than one pair alone
_GUESS_EXACT = 0.01  # covers what the shortlist takes off for rounding
_CHEAP_VALUES = 500_000_000  # so many differences are taken in float64, which settles near ties
_PANEL_ROWS = 512
_RUN, _CACHED_VALUES = 2048, 131_072  # float32 sums of longer runs would lose digits


@dataclass
class Ranking:
    """For each query; `squares` is infinite where it has too few samples to choose from."""

    samples: Array
    squares: Array
    certain: Array
    candidates: Array
    typical: float = np.nan
    eps: float = 0
    """The most that the sketch is taken to lengthen a squared distance."""
    stretch: float = 0
    """The most that it did, among the candidates."""

    @classmethod
    def empty(cls, queries: int, n: int) -> "Ranking":
        lists = np.zeros((queries, n), np.int64), np.full((queries, n), np.inf)
        return cls(*lists, np.zeros(queries, bool), np.zeros(queries, np.int64))


def by_sketch(sketch: Sketch, queries: Queries, rules: Eligibility, n: int) -> Ranking:
    """The ranking in the sketch, which is the true one if that is exact."""
    count = len(queries.samples)
    found = shortlist(sketch, queries, np.arange(count), rules, n, final=True)
    certain = np.full(count, sketch.exact)
    return Ranking(found.samples, found.squares, certain, np.zeros(count, int), found.typical)


def by_source(
    exact: ExactSamples, queries: Queries, rules: Eligibility, n: int, most: int | None
) -> Ranking:
    """The exact ranking, among at most `most` candidates for each query."""
    sketch, count = exact.sketch, len(queries.samples)
    found, room = Ranking.empty(count, n), CANDIDATES.bytes() // CANDIDATE_BYTES
    if not sketch.exact:
        found.eps = max(sketch.eps, expected_eps(sketch.n_samples + 1, sketch.k))
    longest = min(sketch.n_samples, (most or sketch.n_samples) + 1)
    length = min(longest, max(4 * n, min(room, _FIRST_LENGTH) // count))
    waiting, total = np.arange(count), 0.0
    while len(waiting):
        first, left = np.isnan(found.typical), []
        for which in np.array_split(waiting, min(len(waiting), -(-len(waiting) * length // room))):
            listed = shortlist(sketch, queries, which, rules, length, final=False)
            left.append(_rank(found, exact, queries, which, listed, most, length == longest))
            total += listed.typical * len(which) * first
        waiting, length = np.concatenate(left), min(longest, 16 * length)
        found.typical = total / count
    found.certain &= found.stretch <= found.eps
    return found


def _rank(
    found: Ranking,
    exact: ExactSamples,
    queries: Queries,
    which: Array,
    listed: Shortlist,
    most: int | None,
    last: bool,
) -> Array:
    """Fill in `found` for the queries `which`, and return those that need a longer list."""
    n, sketch, rough = found.samples.shape[1], exact.sketch, listed.squares
    witnesses = listed.witnesses
    if queries.projected is not None:
        witnesses = np.vstack([witnesses, witnesses_of(queries.projected, sketch.exact)])
    # A guess at the n-th exact distance that seldom calls for a second read.
    limit = rough[:, n - 1] * (1 + (_GUESS_EXACT if sketch.exact else 1.5 * np.sqrt(2 / sketch.k)))
    squares, unread = np.full(rough.shape, np.inf), np.isfinite(rough)
    allowed = np.arange(rough.shape[1]) < (most or np.inf)
    while True:
        margin = found.eps if found.stretch <= found.eps else 2 * found.stretch
        possible = unread & (rough <= (1 + margin) * limit[:, None])
        too_short = possible[:, -1] & (not last)
        query, place = np.nonzero(possible & allowed & ~too_short[:, None])
        if not len(query):
            break
        pairs = queries.samples[which[query]], listed.samples[query, place]
        squares[query, place] = true = _exact_squares(exact, *pairs, witnesses)
        unread[query, place] = False
        stretched = rough[query, place][true > 0] / true[true > 0] - 1
        found.stretch = max(found.stretch, stretched.max(initial=0))
        limit[query] = np.partition(squares, n - 1)[query, n - 1]
    order = np.lexsort((listed.samples, squares))[:, :n]
    found.samples[which] = np.take_along_axis(listed.samples, order, 1)
    found.squares[which] = np.take_along_axis(squares, order, 1)
    found.certain[which] = ~possible.any(axis=1)
    found.candidates[which] = np.isfinite(squares).sum(axis=1)
    return which[too_short]


def _exact_squares(exact: ExactSamples, first: Array, second: Array, witnesses: Array) -> Array:
    """The squared distance of each pair of samples, from one read of them."""
    samples, places = np.unique(np.r_[first, second], return_inverse=True)
    i, j = places.reshape(2, -1)
    (left, row), (right, column) = (np.unique(each, return_inverse=True) for each in (i, j))
    if len(left) >= _DENSE and _DENSE * len(i) > len(left) * len(right):
        table = exact.sum_over_cells(partial(_all_pairs, left, right), samples, witnesses, True)
        return np.asarray(table[row, column])
    keys = np.minimum(i, j) * len(samples) + np.maximum(i, j)
    distinct, pair = np.unique(keys, return_inverse=True)
    listed = partial(_listed_pairs, *np.divmod(distinct, len(samples)))
    precise = len(distinct) * exact.source.matrix.n_columns <= _CHEAP_VALUES
    return np.asarray(exact.sum_over_cells(listed, samples, witnesses, precise)[pair])


def _all_pairs(left: Array, right: Array, values: Array) -> Array:
    squares = np.empty((len(left), len(right)))
    for top, start in product(*(range(0, size, _PANEL_ROWS) for size in squares.shape)):
        a, b = slice(top, top + _PANEL_ROWS), slice(start, start + _PANEL_ROWS)
        squares[a, b] = squared_distances(values[left[a]], values[right[b]])
    return squares


def _listed_pairs(first: Array, second: Array, values: Array) -> Array:
    squares = np.zeros(len(first))
    for start in range(0, values.shape[1], _RUN):
        run = np.ascontiguousarray(values[:, start : start + _RUN])
        step = _CACHED_VALUES // run.shape[1]
        buffers = np.empty((2, step, run.shape[1]), run.dtype)
        for span in (slice(top, top + step) for top in range(0, len(first), step)):
            a, b = buffers[:, : len(first[span])]
            run.take(first[span], 0, a, "clip")  # any other mode makes a copy
            a -= run.take(second[span], 0, b, "clip")
            squares[span] += np.vecdot(a, a)
    return squares
