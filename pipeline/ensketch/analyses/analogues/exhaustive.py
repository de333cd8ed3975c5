"""Each query's nearest samples in the source, for when the sketch would rule out too few."""

from dataclasses import dataclass

import numpy as np

from ensketch.analyses.analogues.lists import Shortlist, Table, nearest, panel_height
from ensketch.analyses.analogues.pairs import ROUNDING
from ensketch.analyses.analogues.queries import Eligibility, Queries
from ensketch.array_types import Array
from ensketch.engine.chosen_rows import ChosenRows
from ensketch.engine.scheduler import on_driver
from ensketch.framework.exact import ExactSamples

_PANEL_ROWS = 1536
_COLUMNS = 2048  # at a time: longer float32 sums would lose digits


@dataclass(frozen=True)
class _Panel:
    number: int
    rows: Array
    rules: Eligibility
    chosen: ChosenRows


def exhaustive(
    exact: ExactSamples,
    witnesses: Array,
    queries: Queries,
    rules: Eligibility,
    which: Array,
    length: int,
) -> Shortlist:
    """The `length` nearest eligible samples for the queries numbered `which`, of all there are."""
    n, asked = exact.sketch.n_samples, queries.samples[which]
    chosen = exact.read(np.arange(len(witnesses)), witnesses)
    height = panel_height(_PANEL_ROWS, _COLUMNS * chosen.dtype.itemsize)

    def panels(samples: Array) -> list[_Panel]:
        parts = enumerate(np.array_split(samples, -(-len(samples) // height)))
        return [_Panel(i, rows, rules.part(rows), chosen.part(rows)) for i, rows in parts]

    distinct, back = np.unique(asked, return_inverse=True)
    samples = panels(np.arange(n))
    left = samples if np.array_equal(distinct, np.arange(n)) else panels(distinct)
    with on_driver(chosen.in_memory):
        squares, rows, lengths, total = nearest("compare", _measured, left, samples, length)
    # A sample's squared length is at most twice the query's and twice their squared distance.
    errors = ROUNDING * (3 * lengths[:, None] + 2 * np.where(np.isinf(squares), 0, squares))
    typical = total / (len(distinct) * max(1, n - (queries.new is None)))
    return Shortlist(squares[back], rows[back], witnesses[:n], typical, errors[back])


def _measured(left: _Panel, right: _Panel) -> Table:
    """With the squared lengths of the queries as notes."""
    sides = [left] if left is right else [left, right]
    squares = np.zeros((len(left.rows), len(right.rows)))
    lengths = [np.zeros(len(each.rows)) for each in sides]
    products = np.empty(squares.shape, left.chosen.dtype)
    for runs in zip(*(each.chosen.runs(_COLUMNS) for each in sides), strict=True):
        squares += np.matmul(runs[0], runs[-1].T, out=products)
        for own, run in zip(lengths, runs, strict=True):
            own += np.vecdot(run, run)
    squares *= -2
    squares += lengths[0][:, None]
    squares += lengths[-1]
    return Table(squares, {left.number: lengths[0]})
