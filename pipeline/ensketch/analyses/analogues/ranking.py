"""Candidates from the sketch, ranked on exact distances until ε rules out all other samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from ensketch.analyses.analogues.exhaustive import exhaustive
from ensketch.analyses.analogues.lists import Shortlist
from ensketch.analyses.analogues.pairs import CHEAP_VALUES, exact_squares
from ensketch.analyses.analogues.queries import Eligibility, Queries
from ensketch.analyses.analogues.shortlist import shortlist
from ensketch.array_types import Array
from ensketch.engine.chosen_rows import witnesses_of
from ensketch.engine.matrix import typical_piece
from ensketch.engine.memory import CANDIDATES
from ensketch.framework.exact import ExactSamples
from ensketch.kernels.bounds import expected_eps
from ensketch.sketch.model import Sketch

CANDIDATE_BYTES = 100
_PILOTS = 32  # queries whose candidates tell how many the others will have
_FIRST_LENGTH = 1_500_000  # places on the first lists of fewer queries together
_WORTH_LISTING = 1 / 14  # of all pairs; more are quicker to get from products of whole panels
_GUESS_EXACT = 0.01  # covers what the shortlist takes off for rounding
_DIGITS = 1e-4  # the most that rounding may change a squared distance that is reported
_SCOUTED = 4  # a read of the nearest alone pays if the full one is so many times as large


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
    exhaustive: bool = False
    """Whether the sketch was left aside, and all samples were compared."""

    @classmethod
    def empty(cls, queries: int, n: int) -> "Ranking":
        lists = np.zeros((queries, n), np.int64), np.full((queries, n), np.inf)
        return cls(*lists, np.zeros(queries, bool), np.zeros(queries, np.int64))


def by_sketch(sketch: Sketch, queries: Queries, rules: Eligibility, n: int) -> Ranking:
    """The ranking in the sketch, which is the true one if that is exact."""
    count = len(queries.samples)
    found = shortlist(sketch, queries, rules, np.arange(count), n, final=True)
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
    length = min(room, _FIRST_LENGTH) // count
    lister: Callable[[Array, int], Shortlist] = partial(shortlist, sketch, queries, rules)
    if count > _PILOTS:
        reach = min(longest, max(4 * n, sketch.n_samples // 4))
        pilots = np.linspace(0, count - 1, min(_PILOTS, max(1, room // reach)), dtype=int)
        rough = (trial := lister(pilots, reach)).squares
        possible = np.isfinite(rough) & (rough <= (1 + found.eps) * _guess(sketch, rough, n))
        candidates = possible.sum(axis=1)
        length = 2 * int(candidates.max())
        if not most and _too_many(exact, count, candidates.mean()):
            found.exhaustive, found.eps, length = True, 0, 0
            lister = partial(exhaustive, exact, _witnesses(trial, queries, sketch), queries, rules)
    length = min(longest, max(4 * n, length))
    waiting, total = np.arange(count), 0.0
    while len(waiting):
        first, left = np.isnan(found.typical), []
        for which in np.array_split(waiting, min(len(waiting), -(-len(waiting) * length // room))):
            listed = lister(which, length)
            left.append(_rank(found, exact, queries, which, listed, most, length == longest))
            total += listed.typical * len(which) * first
        waiting, length = np.concatenate(left), min(longest, 16 * length)
        found.typical = total / count
    found.certain &= found.stretch <= found.eps
    return found


def _guess(sketch: Sketch, rough: Array, n: int) -> Array:
    """A column of guesses at the n-th exact squared distances, which are seldom too low."""
    margin = _GUESS_EXACT if sketch.exact else 1.5 * np.sqrt(2 / sketch.k)
    return np.asarray(rough[:, [n - 1]] * (1 + margin))


def _too_many(exact: ExactSamples, queries: int, each: float) -> bool:
    """Whether so many candidates for `each` query would take longer than all samples."""
    n, pairs = exact.sketch.n_samples, queries * each
    costly = pairs * exact.source.matrix.n_columns > CHEAP_VALUES
    return costly and each > _WORTH_LISTING * n and pairs > 2 * n  # nearly all would be read


def _witnesses(listed: Shortlist, queries: Queries, sketch: Sketch) -> Array:
    """Those of the sketch's samples, and then those of any new maps."""
    if queries.projected is None:
        return listed.witnesses
    return np.vstack([listed.witnesses, witnesses_of(queries.projected, sketch.exact)])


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
    witnesses, limit = _witnesses(listed, queries, sketch), _guess(sketch, rough, n)[:, 0]
    squares, unread = np.full(rough.shape, np.inf), np.isfinite(rough)
    allowed = np.arange(rough.shape[1]) < (most or np.inf)
    errors, doubtful = np.zeros(rough.shape, "f4"), np.zeros(rough.shape, bool)
    if listed.errors is not None:  # the last place stays unread: it tells whether more are needed
        known = slice(None if last else -1)
        squares[:, known], errors[:, known] = rough[:, known], listed.errors[:, known]
        rough, unread[:, known] = rough - listed.errors, False
        limit = np.partition(squares + errors, n - 1)[:, n - 1]
        doubtful = _doubtful(squares, errors, limit)
    scouts = unread & allowed & (rough <= limit[:, None])
    while True:
        margin = found.eps if found.stretch <= found.eps else 2 * found.stretch
        possible = unread & (rough <= (1 + margin) * limit[:, None])
        too_short = possible[:, -1] & (not last)
        wanted = (possible & allowed | doubtful) & ~too_short[:, None]
        if unread[:, 0].all() and _worth_scouting(exact, listed.samples, scouts & wanted, wanted):
            wanted &= scouts
        query, place = np.nonzero(wanted)
        if not len(query):
            break
        pairs = queries.samples[which[query]], listed.samples[query, place]
        true, error = exact_squares(exact, *pairs, witnesses, bool(doubtful.any()))
        squares[query, place], errors[query, place], unread[query, place] = true, error, False
        most_true = true + error
        stretched = rough[query, place][most_true > 0] / most_true[most_true > 0] - 1
        found.stretch = 0 if found.exhaustive else max(found.stretch, stretched.max(initial=0))
        limit[query] = np.partition(squares + errors, n - 1)[query, n - 1]
        doubtful = _doubtful(squares, errors, limit)
    nearest = squares <= np.partition(squares, n - 1)[:, [n - 1]]
    query, place = _ascending(squares, nearest, listed.samples)
    order = place[np.searchsorted(query, np.arange(len(which)))[:, None] + np.arange(n)]
    found.samples[which] = np.take_along_axis(listed.samples, order, 1)
    found.squares[which] = np.take_along_axis(squares, order, 1)
    found.certain[which] = ~possible.any(axis=1)
    found.candidates[which] = (
        sketch.n_samples if found.exhaustive else np.isfinite(squares).sum(axis=1)
    )
    return which[too_short]


def _worth_scouting(exact: ExactSamples, samples: Array, scouts: Array, wanted: Array) -> bool:
    """Whether to read the nearest first: their exact distances rule out more than a guess can."""
    if exact.source.anomaly or not scouts.any():  # each read would fit the climatology again
        return False
    piece = typical_piece(exact.source.matrix.pieces[0])
    in_a_chunk = prod(piece.grain[: piece.rows.ndim])
    few, many = (len(np.unique(samples[each])) * in_a_chunk for each in (scouts, wanted))
    return bool(_SCOUTED * few < min(many, exact.sketch.n_samples))


def _doubtful(squares: Array, errors: Array, limit: Array) -> Array:
    """Marks the rounded distances up to `limit` that could swap places, or have few digits."""
    own = _ascending(squares, np.isfinite(squares) & (squares - errors <= limit[:, None]), errors)
    value, error = squares[own], errors[own]
    tied = np.pad((np.diff(own[0]) == 0) & (np.diff(value) <= error[1:] + error[:-1]), 1)
    doubtful = np.zeros(squares.shape, bool)
    doubtful[own] = (error > 0) & (tied[1:] | tied[:-1] | (error > _DIGITS * value))
    return doubtful


def _ascending(squares: Array, marked: Array, if_equal: Array) -> tuple[Array, Array]:
    """The queries and places that are marked, by query and then by distance."""
    query, place = np.nonzero(marked)
    order = np.lexsort((if_equal[marked], squares[marked], query))
    return query[order], place[order]
