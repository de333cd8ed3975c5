"""The distances between all rows of a matrix, or a sample of them, counted panel by panel."""

from functools import partial
from itertools import combinations_with_replacement, product
from operator import add
from uuid import uuid4

import dask.array as da
import numpy as np

from ensketch.analyses.dimension.pair_counts import PairCounts, count_pairs
from ensketch.array_types import Array
from ensketch.engine.memory import LAGGED_ROWS, PANEL_TASK_BYTES, PANELS, TASK_ROWS, Need
from ensketch.engine.projection import CHUNK_BYTES
from ensketch.engine.rows import Rows
from ensketch.engine.runtime import Needs, compute, reduce_tasks

_PANEL_ROWS = 2048
_PANEL_BYTES = 48_000_000
_ANCHORS = 4, 256

_Tile = tuple[Array, Array, tuple[Array, Array]]
"""Two panels of rows, and the clocks of each."""


def pairs_need(n: int, row_bytes: int) -> Need:
    """For `decorrelation_lag` and `pair_counts`: the smallest panels, and their chunks."""
    lagged = 3 * _ANCHORS[0] * n.bit_length() * row_bytes
    groups = 3 * min(PANELS.least, n * row_bytes)
    return Need(
        48 * n + max(lagged, groups), max(2 * PANEL_TASK_BYTES, 16 * row_bytes) + 4 * CHUNK_BYTES
    )


def pair_counts(
    matrix: Rows, series: Array, window: int, share: float = 1.0, seed: int = 0
) -> PairCounts:
    """Count pairs by distance, but for those of one series that are within `window` rows.

    With `share` < 1, every pair has that chance of being counted.
    """
    n, row_bytes = matrix.shape[0], matrix.shape[1] * matrix.dtype.itemsize
    # A task holds two panels twice over, and about 16 bytes for each of their pairs.
    room = max(TASK_ROWS.for_each_task(), PANEL_TASK_BYTES)
    rows = min(_PANEL_ROWS / share**0.5, (room / 32 / share) ** 0.5)
    rows = max(2, min(rows, min(_PANEL_BYTES, room // 8) // row_bytes))
    count = int(np.ceil(n / rows))
    edges = np.linspace(0, n, count + 1).astype(int)
    panels = _panels(matrix, edges)
    graph = dict(panels.__dask_graph__())
    clock = np.arange(n) + window * np.cumsum(np.r_[0, series[1:] != series[:-1]])
    clocks = np.split(clock, edges[1:-1])

    def tile(i: int, j: int) -> Needs:
        build = partial(_tile, (clocks[i], clocks[j]), share, [seed, i, j])
        return Needs(build, [(panels.name, each, 0) for each in sorted({i, j})], [graph])

    # Dask keeps a panel until its last use, so a round meets only as many as memory holds.
    at_once = max(1, int(PANELS.bytes() // (rows * row_bytes)))
    groups = [range(start, min(start + at_once, count)) for start in range(0, count, at_once)]
    total = PairCounts(0, 0, np.zeros(0, "i8"))
    for left, right in combinations_with_replacement(groups, 2):
        tiles = [tile(i, j) for i, j in product(left, right) if i <= j]
        sizes = [int(2 * rows * row_bytes)] * len(tiles)
        total += reduce_tasks("pair-distances", partial(_count, window), tiles, add, sizes)
    return total


def _panels(matrix: Rows, edges: Array) -> da.Array:
    chunks = (tuple(np.diff(edges).tolist()), -1)
    if isinstance(matrix, da.Array):
        panels: da.Array = matrix.rechunk(chunks)
        return panels
    name = f"panels-{uuid4().hex}"  # `from_array` would copy the rows
    views = {(name, i, 0): each for i, each in enumerate(np.split(matrix, edges[1:-1]))}
    return da.Array(views, name, chunks=(chunks[0], matrix.shape[1:]), meta=matrix[:0, :0])


def _tile(clocks: tuple[Array, Array], share: float, seed: list[int], panels: list[Array]) -> _Tile:
    panels = [panels[0], panels[-1]]  # a tile on the diagonal has one
    if share >= 1:
        return panels[0], panels[1], clocks
    rng = np.random.default_rng(seed)
    left, right = (rng.random(len(panel)) < share**0.5 for panel in panels)
    return panels[0][left], panels[1][right], (clocks[0][left], clocks[1][right])


def _count(window: int, tile: _Tile) -> PairCounts:
    left, right, clocks = tile
    if not (len(left) and len(right)):
        return PairCounts(0, 0, np.zeros(0, "i8"))
    return count_pairs(left, right, clocks, window)


def decorrelation_lag(matrix: Rows, series: Array) -> int:
    """The first of the lags 1, 2, 4… at which rows lie about as far apart as they ever get.

    Lags reach over gaps in time, as the window does: a short gap does not end a series' memory.
    """
    longest = int(np.unique(series, return_counts=True)[1].max())
    lags = 2 ** np.arange(max(longest // 4, 1).bit_length())
    starts = np.flatnonzero(series[: -lags[-1]] == series[lags[-1] :])
    if len(lags) < 2:
        return 1
    row_bytes = matrix.shape[1] * matrix.dtype.itemsize
    affordable = LAGGED_ROWS.bytes() // (row_bytes * (len(lags) + 5))
    picked = np.random.default_rng(0).permutation(starts)[: np.clip(affordable, *_ANCHORS)]
    places = np.r_[0, lags][:, None] + picked
    if not isinstance(rows := matrix, np.ndarray):
        wanted, places = np.unique(places, return_inverse=True)
        rows = compute(matrix[wanted])[0]
    first = rows[places[0]]
    squares = [np.square(rows[later] - first, dtype="f8").sum(1) for later in places[1:]]
    # The upper quartile, so that repeated samples do not pass for memory. In many dimensions
    # distances hardly vary, and even a faint memory sets neighbours in time apart from the rest.
    near, far = np.quantile(squares, [0.25, 0.75], axis=1)
    return int(lags[np.argmax(far >= max(far.max() / 2, near.max()))])
