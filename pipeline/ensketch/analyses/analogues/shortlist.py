"""Each query's nearest samples in the sketch, from products of panels of its rows."""

from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np

from ensketch.analyses.analogues.queries import Eligibility, Queries
from ensketch.array_types import Array
from ensketch.engine.chosen_rows import witnesses_of
from ensketch.engine.lazy import read_rows
from ensketch.engine.memory import TASK_ROWS, Need
from ensketch.engine.projection import CHUNK_BYTES
from ensketch.engine.runtime import reduce_tasks
from ensketch.engine.scheduler import on_driver
from ensketch.kernels.distances import squared_distances
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.objects import MemoryArray

_PANEL_ROWS = 1280
_LEAST_ROOM = 32_000_000
_PAIR_BYTES = 48
_GRAM_ROUNDING = 64  # units in the last place of the squared lengths that a product may be off by
_SLAB_VALUES = 100_000  # stay in the cache


@dataclass(frozen=True)
class Shortlist:
    squares: Array
    """Queries × places: squared distances, ascending; infinite where no sample is left."""
    samples: Array
    witnesses: Array
    """For every sample of the sketch."""
    typical: float
    """The mean squared distance from a query to a sample."""


@dataclass(frozen=True)
class _Panel:
    """Rows that a task reads for itself or, for new maps, is given."""

    number: int
    source: ChunkedArray | Array
    rows: Array
    rules: Eligibility

    def read(self) -> Array:
        if isinstance(self.source, MemoryArray) and (np.diff(self.rows) == 1).all():
            return self.source.values[self.rows[0] : self.rows[-1] + 1]
        if isinstance(self.source, np.ndarray):
            return self.source
        return read_rows(self.source, self.rows)


@dataclass
class _Found:
    """By the number of a panel: of queries for `lists`, and of samples for `witnesses`."""

    lists: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    witnesses: dict[int, Array] = field(default_factory=dict)
    total: float = 0


def shortlist_need(k: int, itemsize: int) -> Need:
    return Need(per_task=max(_LEAST_ROOM, 64 * k) + 3 * max(CHUNK_BYTES, k * itemsize))


def shortlist(
    sketch: Sketch, queries: Queries, which: Array, rules: Eligibility, length: int, final: bool
) -> Shortlist:
    """The `length` nearest eligible samples for the queries numbered `which`.

    `final` distances are good to ten digits. Others are quicker, and err on the low side only.
    """
    array, n, asked = sketch.arrays["projection"], sketch.n_samples, queries.samples[which]
    room = max(_LEAST_ROOM, TASK_ROWS.for_each_task())
    most = min(_PANEL_ROWS, (room / 2 / _PAIR_BYTES) ** 0.5, room / 8 / (sketch.k * 4))
    height, chunk = max(1, int(most)), sketch.facts.chunk_rows

    def panels(samples: Array, height: int) -> list[_Panel]:
        found = []
        for number, top in enumerate(range(0, len(samples), height)):
            rows = samples[top : top + height]
            new = queries.projected
            source = array if new is None or rows[0] < n else new[rows - n]
            found.append(_Panel(number, source, rows, rules.part(rows)))
        return found

    # Whole chunks of the sketch, and for few queries only one at a time.
    tall = chunk * max(1, min(height, len(asked)) // chunk) if chunk <= height else height
    tall = tall if len(asked) > 16 else chunk
    samples = panels(np.arange(n), tall)
    mirrored = np.array_equal(asked, np.arange(n))
    left = samples if mirrored else panels(asked, height)
    if len(left) == 1:  # read once, and not by every task
        left = [_Panel(0, left[0].read(), left[0].rows, left[0].rules)]
    tiles = [(a, b) for a, b in product(left, samples) if not mirrored or a.number <= b.number]
    task = partial(_tile, length, final, mirrored, sketch.facts.rounding, sketch.exact)
    with on_driver(isinstance(array, MemoryArray)):
        found = reduce_tasks("shortlist", task, tiles, partial(_merged, length))
    squares, rows = (np.vstack([found.lists[a.number][i] for a in left]) for i in (0, 1))
    order = np.lexsort((rows, squares)) if final else np.argsort(squares)
    return Shortlist(
        np.take_along_axis(squares, order, 1),
        np.take_along_axis(rows, order, 1),
        np.vstack([found.witnesses[b.number] for b in samples]),
        found.total / (len(asked) * max(1, n - (queries.new is None))),
    )


def _tile(
    length: int,
    final: bool,
    mirrored: bool,
    rounding: float,
    exact: bool,
    panels: tuple[_Panel, _Panel],
) -> _Found:
    left, right = panels
    same, b = mirrored and left.number == right.number, right.read()
    a = b if same else left.read()
    squares, floor = (squared_distances(a, b), 0.0) if final else _rough_squares(a, b)
    both = mirrored and not same
    found = _Found(total=float(squares.sum(dtype="f8")) * (1 + both))
    found.witnesses[right.number] = witnesses_of(b, exact)
    squares[left.rules.barred(right.rules)] = np.inf
    for own, other, values in [(left, right, squares), (right, left, squares.T)][: 1 + both]:
        best, rows = _least(values, np.broadcast_to(other.rows, values.shape), length)
        if not final:
            best = np.maximum(np.sqrt(np.maximum(best, 0), dtype="f8") - floor - rounding, 0) ** 2
        found.lists[own.number] = best, rows
    return found


def _rough_squares(a: Array, b: Array) -> tuple[Array, float]:
    """Squared distances less what a product may be off by; and the rounding of the rows."""
    eps, origin = np.finfo(a.dtype).eps, a.mean(axis=0)
    x = a - origin
    lengths = np.vecdot(x, x)
    if a is b:
        squares, others = x @ x.T, lengths
    else:
        squares, others = np.empty((len(a), len(b)), a.dtype), np.empty(len(b), a.dtype)
        step = max(len(a), _SLAB_VALUES // a.shape[1])
        for span in (slice(top, top + step) for top in range(0, len(b), step)):
            y = b[span] - origin
            squares[:, span], others[span] = x @ y.T, np.vecdot(y, y)
    squares *= -2
    squares += (1 - _GRAM_ROUNDING * eps) * lengths[:, None]
    squares += (1 - _GRAM_ROUNDING * eps) * others
    longest = np.linalg.norm(origin) + max(lengths.max(), others.max()) ** 0.5
    return squares, float(8 * eps * longest)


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
    return _Found(lists, a.witnesses | b.witnesses, a.total + b.total)
