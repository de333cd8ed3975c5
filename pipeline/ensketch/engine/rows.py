"""Passes over blocks of rows. The same function serves an array in memory and one that is not."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TypeVar
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.typing import Key

from ensketch.array_types import Array
from ensketch.engine.budget import limits, local_threads
from ensketch.engine.memory import (
    DERIVED_ROWS,
    HELD_ROWS,
    KEPT_ROWS,
    TASK_ROWS,
    Need,
    Share,
    tasks_that_fit,
)
from ensketch.engine.progress import format_size
from ensketch.engine.projection import CHUNK_BYTES
from ensketch.engine.runtime import Graph, Needs, compute, map_tasks, reduce_tasks
from ensketch.engine.scheduler import active_client, on_driver
from ensketch.engine.threads import own_threads
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.reading import Reading

Rows = Array | da.Array
T = TypeVar("T")

SLAB_ROWS = 64  # the fewest that a thread takes
_SLAB_VALUES = 2_000_000
_TASK_BYTES, _TASK_ROWS = 64_000_000, 2000
_READ_BYTES = 2_000_000

log = logging.getLogger(__name__)


def rows_need(n: int, k: int, itemsize: int) -> Need:
    """For a pass over n × k: a task's blocks, and a slab of them as it is and in float64."""
    blocks = min(n, _TASK_ROWS) * k * itemsize
    blocks = min(n * k * itemsize, _TASK_BYTES, max(blocks, CHUNK_BYTES))
    slab = min(n * k, max(SLAB_ROWS * k, _SLAB_VALUES))
    return Need(per_task=blocks + slab * (8 + itemsize))


def held(matrix: Rows, share: Share = HELD_ROWS) -> Rows:
    """The rows in memory if they fit the share, and otherwise as they are, to be streamed."""
    if isinstance(matrix, np.ndarray):
        return matrix
    with on_driver():  # so that the budget is this process's too
        fits = share.holds(matrix.nbytes)
    how = "held in memory" if fits else "streamed on each pass"
    log.info("%d rows (%s) are %s", matrix.shape[0], format_size(matrix.nbytes), how)
    return loaded(matrix) if fits else matrix


def loaded(matrix: Rows) -> Array:
    """All rows in memory."""
    if isinstance(matrix, np.ndarray):
        return matrix
    out = np.empty(matrix.shape, matrix.dtype)
    with on_driver():
        compute(da.store(matrix, out, lock=False, compute=False))
    return out


def _slabs(matrix: Array) -> list[slice]:
    """Rows to take at a time. The cut does not depend on the machine, so neither do the sums."""
    step = max(SLAB_ROWS, _SLAB_VALUES // matrix.shape[1])
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def map_rows(name: str, function: Callable[[Array], T], matrix: Rows) -> list[T]:
    """`function` of consecutive blocks of rows."""
    if isinstance(matrix, np.ndarray):
        return list(_over_slabs(function, matrix))
    keys, graph = _blocks(matrix)
    return map_tasks(name, function, [Needs(_side_by_side, row, [graph]) for row in keys])


def add_up(
    name: str,
    function: Callable[[Array], T],
    matrix: Rows | ChunkedArray,
    rows: Array | None = None,
    combine: Callable[[T, T], T] = add,
) -> T:
    """The sum of `function` over blocks of the rows marked in `rows`, in their order."""
    if isinstance(matrix, np.ndarray):
        return reduce(combine, _over_slabs(function, matrix, rows))
    items: Sequence[object]
    if isinstance(matrix, da.Array):
        items = _grouped(matrix if rows is None else _selected_lazily(matrix, rows))
        task = rows_need(matrix.shape[0], matrix.shape[1], matrix.dtype.itemsize).per_task
        summed, threads = _sum_of_slabs, tasks_that_fit(task)
    else:
        items, summed, threads = _stored_bands(matrix), _sum_over, local_threads()
    with limits(workers=threads):
        return reduce_tasks(name, partial(summed, function, combine), items, combine)


def _stored_bands(matrix: ChunkedArray) -> list["_Stored"]:
    # Whole chunks, unless a band of them across the matrix is more than a task may hold.
    row_bytes = matrix.shape[1] * matrix.dtype.itemsize
    tallest = max(1, TASK_ROWS.for_each_task() // row_bytes)
    band = min(tallest, matrix.chunks[0] * -(-_READ_BYTES // (matrix.chunks[0] * row_bytes)))
    every, step = range(matrix.shape[0]), band * max(1, _TASK_BYTES // (band * row_bytes))
    return [_Stored(matrix, every[start : start + step], band) for start in every[::step]]


def _over_slabs(
    function: Callable[[Array], T], matrix: Array, rows: Array | None = None
) -> Iterator[T]:
    def on(slab: slice) -> T:
        return function(matrix[slab] if rows is None else matrix[slab][rows[slab]])

    if len(cut := _slabs(matrix)) == 1:
        yield on(cut[0])
        return
    with own_threads() as pool:
        yield from pool.map(on, cut)


def _sum_of_slabs(
    function: Callable[[Array], T], combine: Callable[[T, T], T], blocks: list[Array]
) -> T:
    slabs = [block[slab] for block in blocks for slab in _slabs(block)]
    return _sum_over(function, combine, slabs or blocks)


def _sum_over(
    function: Callable[[Array], T], combine: Callable[[T, T], T], blocks: Iterable[Array]
) -> T:
    return reduce(combine, map(function, blocks))


@dataclass(frozen=True)
class _Stored:
    """Bands of rows, each decoded into the memory of the last."""

    array: ChunkedArray
    rows: range
    band: int

    def __iter__(self) -> Iterator[Array]:
        width = self.array.shape[1]
        buffer = np.empty((min(self.band, len(self.rows)), width), self.array.dtype)
        with Reading() as reading:
            for start in range(0, len(self.rows), self.band):
                rows = self.rows[start : start + self.band]
                self.array.read([rows, range(width)], buffer[: len(rows)], reading)
                yield buffer[: len(rows)]


def _blocks(matrix: da.Array) -> tuple[list[list[Key]], Graph]:
    """The keys of the blocks, band of rows by band of rows, and the graph that computes them."""
    tallest = max(1, 4 * _TASK_BYTES // (matrix.shape[1] * matrix.dtype.itemsize))
    if matrix.numblocks[1] > 1 and max(matrix.chunks[0]) > tallest:
        matrix = matrix.rechunk({0: tallest // 4})
    keys = matrix.__dask_keys__()
    graph = matrix.__dask_optimize__(matrix.__dask_graph__(), keys)
    return [list(flatten([band])) for band in keys], dict(graph)


def _grouped(matrix: da.Array) -> list[Needs]:
    """Short blocks share a task, since its argument and its sum are as wide as they are."""
    (keys, graph), build = _blocks(matrix), partial(_bands, matrix.numblocks[1])
    rows = min(_TASK_ROWS, _TASK_BYTES // (matrix.shape[1] * matrix.dtype.itemsize))
    step = max(1, rows // max(1, *matrix.chunks[0]))
    groups = (keys[start : start + step] for start in range(0, len(keys), step))
    return [Needs(build, list(flatten(group)), [graph]) for group in groups]


def _bands(width: int, blocks: list[Array]) -> list[Array]:
    return [_side_by_side(blocks[start : start + width]) for start in range(0, len(blocks), width)]


def _side_by_side(blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def selected(matrix: Rows, rows: Array) -> Rows:
    """The rows marked in a boolean array. Blocks without any are never read."""
    if isinstance(matrix, np.ndarray):
        return matrix if rows.all() else matrix[rows]
    return _selected_lazily(matrix, rows)


def _selected_lazily(matrix: da.Array, rows: Array) -> da.Array:
    marks = [rows[start:end] for start, end in pairwise(np.cumsum([0, *matrix.chunks[0]]))]
    counts = tuple(int(mark.sum()) for mark in marks)
    lazy_marks = da.from_array(rows[:, None], chunks=(matrix.chunks[0], 1), name=False)
    chunks, meta = (counts, matrix.chunks[1]), np.empty((0, 0), matrix.dtype)
    chosen: da.Array = da.map_blocks(_marked, matrix, lazy_marks, chunks=chunks, meta=meta)
    occupied: da.Array = chosen.blocks[np.flatnonzero(counts)]
    return occupied


def _marked(block: Array, marks: Array) -> Array:
    return np.asarray(block[marks[:, 0]])


def derived(name: str, function: Callable[[Array], Array], matrix: Rows) -> Rows:
    """`function` of every block, row for row: computed now if the result fits, else on each use."""
    if isinstance(matrix, np.ndarray):
        return stacked(name, function, matrix)
    meta = function(np.zeros((0, matrix.shape[1]), matrix.dtype))
    chunks = (matrix.chunks[0], (meta.shape[1],))
    token = f"{name}-{uuid4().hex}"
    lazy: da.Array = matrix.map_blocks(function, chunks=chunks, meta=meta, name=token)
    if (
        (client := active_client())
        and lazy.nbytes > _TASK_BYTES
        and DERIVED_ROWS.holds(lazy.nbytes)
    ):
        kept: da.Array = client.persist(lazy)
        return kept
    if not KEPT_ROWS.holds(lazy.nbytes):
        log.info("%s: %s is computed again on each pass", name, format_size(lazy.nbytes))
        return lazy
    blocks = map_rows(name, function, matrix)
    if lazy.nbytes <= _TASK_BYTES:
        return np.concatenate(blocks)
    graph = {(token, number, 0): block for number, block in enumerate(blocks)}
    return da.Array(graph, token, chunks, meta=meta)


def stacked(name: str, function: Callable[[Array], Array], matrix: Rows) -> Array:
    """`function` of every block, joined in memory."""
    return np.concatenate(map_rows(name, function, matrix))


def gathered(matrix: Rows, rows: Array) -> Array:
    """The marked rows, in memory."""
    return stacked("gather", np.asarray, selected(matrix, rows))


def thinned(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` of the marked rows, at random: a stride could pick one calendar month."""
    if np.count_nonzero(rows) <= most:
        return rows
    chosen = np.zeros(len(rows), bool)
    chosen[rng.choice(np.flatnonzero(rows), most, replace=False)] = True
    return chosen


def in_turn(
    name: str,
    function: Callable[[T, int, Array], T],
    state: T,
    matrix: Rows,
    rng: np.random.Generator,
) -> T:
    """The state after `state = function(state, seed, block)` for each block, in random order."""
    if isinstance(matrix, np.ndarray):
        return function(state, int(rng.integers(2**31)), matrix)
    for number in rng.permutation(matrix.numblocks[0]):
        step = partial(function, state, int(rng.integers(2**31)))
        (state,) = map_rows(name, step, matrix.blocks[int(number)])
    return state
