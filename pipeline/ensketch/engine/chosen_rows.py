"""Sums over the cells of chosen rows, in bounded memory however X is chunked.

One pass copies the rows, to scratch files if they are many. Tasks then take a segment of columns
each, with all of the rows.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Self

import numpy as np

from ensketch.array_types import Array, DType
from ensketch.engine.budget import budget, scratch_folder
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import choose_tiling, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import CHOSEN_ROWS, Need
from ensketch.engine.pairs import TILES_WITH_SUMS, Gathered, Gatherer, Probe, Segment
from ensketch.engine.progress import format_size
from ensketch.engine.runtime import reduce_tasks
from ensketch.engine.scan import Scan, Strip
from ensketch.engine.scheduler import on_driver
from ensketch.engine.submatrix import around
from ensketch.engine.sweep import sweep_tiles, tiles_of, with_census
from ensketch.kernels.anomaly import Anomaly
from ensketch.kernels.operators import Kernel, Selection
from ensketch.kernels.pulse import pulse
from ensketch_storage.checkpoints import Checkpoints, Entry
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location
from ensketch_storage.objects import DaskArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WITNESSES = 16
_SEGMENT_VALUES = 4_000_000
_CACHED_VALUES = 1_500_000
_LEAST_WIDTH, _AMPLE_WIDTH = 16, 384  # narrower segments cost more in Python than the cache saves
_MOST_TASKS = 32
_WORTH_SENDING = 1 / 8  # of the rows read; more are quicker to read here than to get from workers
_PROJECTED_VALUES = 1_000_000

_Part = tuple[Array, Array]
"""Places among the rows and then the sums; and for each, its witnesses and its sum of squares."""


@dataclass(frozen=True)
class ChosenRows:
    """Copies of rows, which are given as weighted anomalies less those of the first of all.

    That keeps their differences, and saves float32's digits.
    """

    segments: Sequence[Segment]
    slots: Array
    """Ascending places among all that were copied."""
    mixing: "csr_array | None"
    dtype: DType
    in_memory: bool

    def part(self, places: Array) -> Self:
        """Those at these ascending places: small enough to send with a task."""
        slots = self.slots[places]
        own = [replace(each, rows=each.rows.part(np.r_[0, slots])) for each in self.segments]
        return replace(self, segments=own, slots=slots)

    def sum_over_cells(self, function: Callable[[Array], Array], precise: bool = False) -> Array:
        """The sum of `function` of the rows × a run of their columns; float64 ones if `precise`."""
        count = min(len(self.segments), _MOST_TASKS)
        own = replace(self, dtype=np.dtype(float)) if precise else self
        tasks = [replace(own, segments=self.segments[start::count]) for start in range(count)]
        with on_driver(self.in_memory):
            return reduce_tasks("compare", partial(_sum_over, function), tasks, add)

    def runs(self, width: int) -> Iterator[Array]:
        """The rows, up to `width` columns at a time. Each run overwrites the one before."""
        left = sum(each.rows.width for each in self.segments)
        run, filled = np.empty((len(self.slots), min(width, left)), self.dtype), 0
        for segment in self.segments:
            pulse()
            values, weights = self._anomalies(segment), segment.weights.astype(self.dtype)
            while len(weights):
                count = min(len(weights), width - filled)
                place = run[:, filled : (filled := filled + count)]
                np.multiply(values[:, :count], weights[:count], out=place, casting="same_kind")
                values, weights, left = values[:, count:], weights[count:], left - count
                if filled == width or not left:
                    yield run[:, :filled]
                    filled = 0

    def _anomalies(self, segment: Segment) -> Array:
        first = segment.rows.take(np.zeros(1, int), self.dtype)
        if self.mixing is None:
            values = np.repeat(-first, len(self.slots), axis=0)
        else:
            sums = segment.sums.take(np.arange(self.mixing.shape[1]), np.float64)
            values = self.mixing[self.slots] @ -sums
            values += self.mixing[:1] @ sums - first
        return segment.rows.add_to(values, self.slots)


@dataclass(frozen=True)
class Copied:
    rows: ChosenRows
    witnesses: Array
    """`witnesses_of` each row times R, after anomalies; zero without R."""
    sizes: Array
    """About the length of each weighted row, before anomalies."""
    rows_read: int


def witnesses_of(rows: Array, exact: bool) -> Array:
    """A few numbers for each row of a sketch, which together change about as much as it does.

    Any component of a random projection depends on every cell. Those of an exact sketch are summed.
    """
    found, k = np.zeros((len(rows), _WITNESSES)), rows.shape[1]
    count = min(k, _WITNESSES)
    if exact:
        found[:, :count] = np.add.reduceat(rows, np.arange(count) * k // count, 1, np.float64)
    else:
        found[:, :count] = rows[:, :count] * np.sqrt(k / count)
    return found


def chosen_need(matrix: Matrix) -> Need:
    """To copy any rows and sum over their cells, apart from what the function holds."""
    segment = min(max(_SEGMENT_VALUES, _LEAST_WIDTH * matrix.n_rows), _values(matrix))
    reading = pass_need(matrix, _demand(1, 0, None))
    return (reading | Need(per_task=24 * segment)) + Need(32 * _WITNESSES * matrix.n_rows)


def _values(matrix: Matrix) -> int:
    return matrix.n_rows * matrix.n_columns


def copy_rows(
    matrix: Matrix,
    rows: Array,
    stack: ExitStack,
    anomaly: Anomaly | None = None,
    kernel: Kernel | None = None,
) -> Copied:
    """Read the `rows`, which ascend. Any scratch files last until the `stack` is closed.

    Only the chunks are read that hold these rows, or those that their climatology is fitted to.
    Without a `kernel` for witnesses, a read of all rows is held to the checksum.
    """
    mixing, sums = anomaly.for_rows(rows) if anomaly else (None, None)
    wanted = np.zeros(matrix.n_rows, bool) if sums is None else np.diff(sums.indptr) > 0
    wanted[rows], terms = True, 0 if sums is None else sums.shape[1]
    part, read = around(matrix, wanted)
    probe = Probe.of(len(read), np.searchsorted(read, rows), None if sums is None else sums[read])
    height = len(rows) + terms
    width = min(_SEGMENT_VALUES // height, max(_AMPLE_WIDTH, _CACHED_VALUES // height))
    width = max(1, width // _LEAST_WIDTH) * _LEAST_WIDTH
    size = matrix.n_columns * (len(rows) * matrix.dtype.itemsize + 8 * terms * TILES_WITH_SUMS)
    checkpoints, share = _checkpoints(size, stack), len(rows) / len(read)
    gather = partial(with_census, partial(_gather, checkpoints, kernel, len(rows)))
    probe = replace(probe, segment=width)
    with on_driver(checkpoints.folder is None and share > _WORTH_SENDING and not _is_lazy(part)):
        tiling = choose_tiling(part, _demand(share, terms, kernel), budget())
        whole = kernel is None and len(read) == matrix.n_rows
        only = None if whole else list(tiles_of(part, tiling))
        (entries, parts), _ = sweep_tiles("read-rows", part, tiling, gather, _joined, probe, only)
    gathered, slots = Gathered(entries, part, mixing), np.arange(len(rows))
    chosen = ChosenRows(gathered.segments, slots, mixing, matrix.dtype, gathered.in_memory)
    found = np.zeros((len(rows) + terms, _WITNESSES + 1))
    for places, values in parts:
        found[places] += values
    own, fitted = found[: len(rows)], found[len(rows) :, :-1]
    witnesses = own[:, :-1] if mixing is None else own[:, :-1] - mixing @ fitted
    return Copied(chosen, witnesses, np.sqrt(own[:, -1]), len(read))


def _is_lazy(matrix: Matrix) -> bool:
    """Whether some values come from a Dask graph, which may need a cluster."""
    pieces = (piece for bands in matrix.pieces for band in bands for piece in band.pieces)
    return any(isinstance(piece.array, DaskArray) for piece in pieces)


def _demand(share: float, terms: int, kernel: Kernel | None) -> Demand:
    demand = Demand(
        column_bytes=8 * terms + 24,
        gathered_bytes=8 * terms,
        tile_copy=min(1.0, 4 * share),
        task_bytes=16 * _PROJECTED_VALUES,
    )
    return demand if kernel is None else replace(demand, cost=kernel.cost)


def _checkpoints(size: int, stack: ExitStack) -> Checkpoints:
    if CHOSEN_ROWS.holds_here(size):
        return Checkpoints()
    folder = stack.enter_context(scratch_folder())
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"Comparing these samples takes {format_size(size)} of scratch files, and {folder} "
            f"has {format_size(free)} free; set TMPDIR, or pass maps=False (--no-maps)."
        )
    return Checkpoints(Location.of(folder))


def _gather(
    checkpoints: Checkpoints, kernel: Kernel | None, n_rows: int, scan: Scan
) -> tuple[list[Entry], list[_Part]]:
    found = np.zeros(())
    with checkpoints.writing(str(scan.tile.number)) as checkpoint:
        for strip in scan:
            gatherer = Gatherer(scan, strip)
            for block in strip:
                gatherer.add(block)
            gatherer.leave(checkpoint)
            if kernel is not None:
                both = [_witnesses(kernel, strip, each) for each in (gatherer.rows, gatherer.sums)]
                found = found + np.vstack(both)
    places = np.r_[gatherer.probe.slots[gatherer.chosen], n_rows + gatherer.terms]
    return checkpoint.entries, [(places, found)]


def _witnesses(kernel: Kernel, strip: Strip, rows: Array) -> Array:
    found = np.zeros((len(rows), _WITNESSES + 1))
    if not len(rows):
        return found
    weights = strip.weights.astype(rows.dtype)
    adders = [(kernel.bind(start, weights[span]), span) for start, span in strip.runs]
    step = max(1, _PROJECTED_VALUES // max(kernel.k, strip.width))
    for top in range(0, len(rows), step):
        values, own = rows[top : top + step], found[top : top + step]
        out = np.zeros((len(values), kernel.k), rows.dtype)
        for project, span in adders:
            project(values[:, span].copy(), out)
        own[:, :-1] = witnesses_of(out, isinstance(kernel, Selection))
        own[:, -1] = np.einsum("ij,ij->i", out, out, dtype="f8")
    return found


def _joined(
    a: tuple[list[Entry], list[_Part]], b: tuple[list[Entry], list[_Part]]
) -> tuple[list[Entry], list[_Part]]:
    return a[0] + b[0], a[1] + b[1]


def _sum_over(function: Callable[[Array], Array], rows: ChosenRows) -> Array:
    width = max(each.rows.width for each in rows.segments)
    return reduce(add, map(function, rows.runs(width)))
