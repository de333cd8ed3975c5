"""Each query's nearest samples in the sketch, from products of panels of its rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ensketch.analyses.analogues.lists import LEAST_ROOM, Shortlist, Table, nearest, panel_height
from ensketch.analyses.analogues.queries import Eligibility, Queries
from ensketch.array_types import Array
from ensketch.engine.chosen_rows import witnesses_of
from ensketch.engine.lazy import read_rows
from ensketch.engine.memory import Need
from ensketch.engine.projection import CHUNK_BYTES
from ensketch.engine.scheduler import on_driver
from ensketch.kernels.distances import squared_distances
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.objects import MemoryArray

_PANEL_ROWS = 1280
_GRAM_ROUNDING = 64  # units in the last place of the squared lengths that a product may be off by
_SLAB_VALUES = 100_000  # stay in the cache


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


def shortlist_need(k: int, itemsize: int) -> Need:
    return Need(per_task=max(LEAST_ROOM, 64 * k) + 3 * max(CHUNK_BYTES, k * itemsize))


def shortlist(
    sketch: Sketch,
    queries: Queries,
    rules: Eligibility,
    which: Array,
    length: int,
    final: bool = False,
) -> Shortlist:
    """The `length` nearest eligible samples for the queries numbered `which`.

    `final` distances are good to ten digits. Others are quicker, and err on the low side only.
    """
    array, n, asked = sketch.arrays["projection"], sketch.n_samples, queries.samples[which]
    height, chunk = panel_height(_PANEL_ROWS, 4 * sketch.k), sketch.facts.chunk_rows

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
    left = samples if np.array_equal(asked, np.arange(n)) else panels(asked, height)
    if len(left) == 1 < len(samples):  # read once, and not by every task
        left = [replace(left[0], source=left[0].read())]
    measure = partial(_measured, final, sketch.facts.rounding, sketch.exact)
    with on_driver(isinstance(array, MemoryArray)):
        squares, rows, witnesses, total = nearest("shortlist", measure, left, samples, length)
    typical = total / (len(asked) * max(1, n - (queries.new is None)))
    return Shortlist(squares, rows, witnesses, typical)


def _measured(final: bool, rounding: float, exact: bool, left: _Panel, right: _Panel) -> Table:
    """With the witnesses of the samples as notes."""
    b = right.read()
    a, notes = b if left is right else left.read(), {right.number: witnesses_of(b, exact)}
    if final:
        return Table(squared_distances(a, b), notes)
    squares, floor = _rough_squares(a, b)
    return Table(squares, notes, floor + rounding)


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
