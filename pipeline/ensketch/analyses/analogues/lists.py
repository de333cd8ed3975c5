"""Each query's nearest samples, from the distances between one panel of rows and another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Protocol, TypeVar

import numpy as np

from ensketch.analyses.analogues.queries import Eligibility
from ensketch.array_types import Array
from ensketch.engine.memory import TASK_ROWS
from ensketch.engine.runtime import reduce_tasks

LEAST_ROOM = 32_000_000
_PAIR_BYTES = 48


@dataclass(frozen=True)
class Shortlist:
    squares: Array
    """Queries × places: squared distances, ascending; infinite where no sample is left."""
    samples: Array
    witnesses: Array
    """For every sample of the sketch."""
    typical: float
    """The mean squared distance from a query to a sample."""
    errors: Array | None = None
    """Where the distances are the source's own: what rounding may have changed them by."""


class Panel(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def rows(self) -> Array: ...
    @property
    def rules(self) -> Eligibility: ...


@dataclass(frozen=True)
class Table:
    """What a task measures of a panel of queries and one of samples."""

    squares: Array
    notes: dict[int, Array]
    """Something about each row, by the number of its panel."""
    doubt: float = 0
    """To be taken off the distances that are listed."""


@dataclass
class _Found:
    lists: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By the number of a panel of queries."""
    notes: dict[int, Array] = field(default_factory=dict)
    total: float = 0


Own = TypeVar("Own", bound=Panel)


def panel_height(most: int, row_bytes: int) -> int:
    """The rows of a panel, so that a task has room for two and for their table."""
    room = max(LEAST_ROOM, TASK_ROWS.for_each_task())
    return max(1, int(min(most, (room / 2 / _PAIR_BYTES) ** 0.5, room / 8 / row_bytes)))


def nearest(
    name: str,
    measure: Callable[[Own, Own], Table],
    queries: Sequence[Own],
    samples: Sequence[Own],
    length: int,
) -> tuple[Array, Array, Array, float]:
    """Each query's `length` least squares, ascending, and their samples; all notes; the sum of all.

    Where `queries` is `samples`, each pair of panels is measured once.
    """
    mirrored = queries is samples
    tiles = [(a, b) for a, b in product(queries, samples) if not mirrored or a.number <= b.number]
    task = partial(_tile, measure, length, mirrored)
    found = reduce_tasks(name, task, tiles, partial(_merged, length))
    squares, rows = (np.vstack([found.lists[a.number][i] for a in queries]) for i in (0, 1))
    order, notes = np.lexsort((rows, squares)), [found.notes[key] for key in sorted(found.notes)]
    squares, rows = (np.take_along_axis(each, order, 1) for each in (squares, rows))
    return squares, rows, np.concatenate(notes), found.total


def _tile(
    measure: Callable[[Own, Own], Table], length: int, mirrored: bool, panels: tuple[Own, Own]
) -> _Found:
    left, right = panels
    both = mirrored and left.number != right.number
    table = measure(left, right if both or not mirrored else left)
    squares = table.squares
    found = _Found(notes=table.notes, total=float(squares.sum(dtype="f8")) * (1 + both))
    squares[left.rules.barred(right.rules)] = np.inf
    for own, other, values in [(left, right, squares), (right, left, squares.T)][: 1 + both]:
        best, rows = _least(values, np.broadcast_to(other.rows, values.shape), length)
        best = np.maximum(best, 0, dtype="f8")
        if table.doubt:
            best = np.maximum(np.sqrt(best) - table.doubt, 0) ** 2
        found.lists[own.number] = best, rows
    return found


def _least(squares: Array, rows: Array, length: int) -> tuple[Array, Array]:
    if squares.shape[1] <= length:
        return squares, rows
    places = np.argpartition(np.ascontiguousarray(squares), length - 1)[:, :length]
    return np.take_along_axis(squares, places, 1), np.take_along_axis(rows, places, 1)


def _merged(length: int, a: _Found, b: _Found) -> _Found:
    lists = a.lists | b.lists
    for key in a.lists.keys() & b.lists.keys():
        squares, rows = map(np.hstack, zip(a.lists[key], b.lists[key], strict=True))
        lists[key] = _least(squares, rows, length)
    return _Found(lists, a.notes | b.notes, a.total + b.total)
