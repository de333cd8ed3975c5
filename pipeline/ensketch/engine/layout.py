"""Choose how a pass cuts X: into tiles, one for each task, and those into blocks, read in turn.

The choice follows from the data's shape and chunks. It changes with the machine only where memory
is short, so the same input gives the same bits on one core or on a cluster.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from ensketch.engine.budget import Budget, reserved
from ensketch.engine.cuts import WORK_BYTES, Demand, Layout, costed_cuts
from ensketch.engine.matrix import Matrix, typical_piece
from ensketch.engine.memory import ELBOW_BYTES, LIBRARY_BYTES, RETAINED_BYTES, Need, require
from ensketch_storage.ahead import ample_bytes

_COARSE = 5  # a pass's least need is sought among every fifth size of block
_NODE_TILES = 128  # work for every core of a large node
_FINE_TILE_BYTES = 100_000_000  # no tile is made smaller than this for a node's sake
_FINE_PRICE = 1.04  # nor may that make a pass slower than this on a small machine
_LONG_TILE = 200e6  # nanoseconds; a shorter one is not worth sharing out
_SPARE = 0.75  # of the memory that a pass leaves over, for reading ahead and for idle threads
_COPIES_AHEAD = 3  # for a thread's tile, for its next, and for answers that are being put together
_EXTRAVAGANCE = 0.4  # beyond what is ample, twice the memory must make a pass 2^this as fast


@dataclass(frozen=True)
class Tiling:
    """A layout for each variable, and how many tiles are worked on at once."""

    layouts: Sequence[Layout]
    threads: int
    peak_memory: int
    ahead: int = 0
    """Bytes of remote chunks that may be fetched for a tile before it needs them."""
    hands: int = 1
    """Threads that may work on one tile, where there are more threads than tiles."""

    @property
    def reads(self) -> int:
        """How often a stored chunk is decoded, at worst."""
        return max(layout.reads for layout in self.layouts)


def pass_need(matrix: Matrix, demand: Demand) -> Need:
    """What one pass over the matrix needs at least."""
    layouts = _frugal_layouts(matrix, demand)
    shared = _shared_bytes(matrix, demand) + sum(
        _held_bytes(matrix, demand, each) for each in layouts
    )
    return Need(shared, max(_task_bytes(demand, each) for each in layouts))


def choose_tiling(
    matrix: Matrix, demand: Demand, budget: Budget, earlier: Sequence[Layout] | None = None
) -> Tiling:
    """The best cut that fits or, for a job that was admitted, the one that `pass_need` counted."""
    if tiling := fitting_tiling(matrix, demand, budget, earlier):
        return tiling
    if reserved() is None:
        require(pass_need(matrix, demand), "Reading the data")
    return _tiling(matrix, demand, budget, _frugal_layouts(matrix, demand), budget.fewest_threads)


def fitting_tiling(
    matrix: Matrix, demand: Demand, budget: Budget, earlier: Sequence[Layout] | None = None
) -> Tiling | None:
    """The best cut, by time and memory, that fits the budget; or the `earlier` one if it does.

    None if only cuts fit that are slower than the frugal one.
    """
    free = budget.free - LIBRARY_BYTES - _shared_bytes(matrix, demand)

    def threads(layout: Layout) -> int:
        held = _held_bytes(matrix, demand, layout) * len(matrix.columns)
        return min(budget.threads, (free - held) // _task_bytes(demand, layout))

    def burden(layout: Layout) -> float:
        excess: float = max(1, layout.memory / demand.ample_bytes) ** _EXTRAVAGANCE
        return excess * layout.nanoseconds / threads(layout)

    layouts = []
    for variable in range(len(matrix.columns)):
        if earlier and threads(earlier[variable]) >= budget.fewest_threads:
            layouts.append(earlier[variable])
            continue
        # Most cuts decode each chunk so often that they cannot beat one that does so once.
        plain = costed_cuts(matrix, variable, demand, slowest=0)
        known = (burden(each) for each in plain if threads(each) >= budget.fewest_threads)
        options = list(
            costed_cuts(matrix, variable, demand, slowest=min(known, default=inf) * budget.threads)
        )
        fitting = [each for each in options if threads(each) >= budget.fewest_threads]
        if len(fitting) < len(options):
            slowest = _frugal(matrix, variable, demand).nanoseconds
            if not any(each.nanoseconds <= slowest for each in fitting):
                return None
        best = min(fitting, key=burden)
        finer = _finer(matrix, variable, demand, _FINE_PRICE * best.nanoseconds)
        cheap = [each for each in finer if threads(each) >= threads(best)]
        layouts.append(_for_a_node(matrix, best, sorted(cheap, key=burden)))
    return _tiling(matrix, demand, budget, layouts, min(map(threads, layouts)))


def _finer(matrix: Matrix, variable: int, demand: Demand, slowest: float) -> Iterator[Layout]:
    """Cuts into more tiles than usual. There are none for a few GB, which take seconds anyway."""
    total = matrix.n_rows * matrix.columns[variable].size * matrix.dtype.itemsize
    total = int(total * typical_piece(matrix.pieces[variable]).inflow)
    if total > 24 * _FINE_TILE_BYTES:
        for size in sorted({max(_FINE_TILE_BYTES, total // count) for count in (40, 80, 120, 160)}):
            options = costed_cuts(matrix, variable, demand, most=size, slowest=slowest)
            yield from (each for each in options if each.nanoseconds <= slowest)


def _for_a_node(matrix: Matrix, best: Layout, others: Sequence[Layout]) -> Layout:
    """The first of those that keep the most cores busy, and take no more memory than `best`."""
    lean = [best, *(each for each in others if each.memory <= best.memory)]
    return max(lean, key=lambda each: min(_tile_count(matrix, each), _NODE_TILES))


def _tile_count(matrix: Matrix, layout: Layout) -> int:
    return ceil(matrix.n_rows / layout.tile_rows) * layout.abreast


def _frugal_layouts(matrix: Matrix, demand: Demand) -> list[Layout]:
    return [_frugal(matrix, variable, demand) for variable in range(len(matrix.columns))]


def _frugal(matrix: Matrix, variable: int, demand: Demand) -> Layout:
    """The quickest of the cuts that take little more memory than any must."""

    def size(layout: Layout) -> int:
        return _task_bytes(demand, layout) + _held_bytes(matrix, demand, layout)

    options = list(costed_cuts(matrix, variable, demand, _COARSE))
    most = min(map(size, options)) + ELBOW_BYTES
    return min((each for each in options if size(each) <= most), key=lambda each: each.nanoseconds)


def _tiling(
    matrix: Matrix, demand: Demand, budget: Budget, layouts: Sequence[Layout], threads: int
) -> Tiling:
    """These layouts with their peak memory, and with the help that the rest of the budget buys."""
    tiles = sum(_tile_count(matrix, layout) for layout in layouts)
    peak = budget.held + LIBRARY_BYTES + _shared_bytes(matrix, demand)
    peak += sum(_held_bytes(matrix, demand, each) for each in layouts)
    peak += min(tiles, threads) * max(_task_bytes(demand, each) for each in layouts)
    # What follows takes what is spare, so it has no say in the cut, nor in the last bits.
    hands = 1
    if not budget.remote and sum(each.nanoseconds for each in layouts) > _LONG_TILE * tiles:
        chunk = max(typical_piece(bands).array.decoding_bytes for bands in matrix.pieces)
        rows = max(each.block_rows for each in layouts)
        size = tiles * (WORK_BYTES + demand.task_bytes + demand.block_row_bytes * rows + 2 * chunk)
        hands = max(1, min(ceil(threads / tiles), 1 + _spare_bytes(budget, peak) // size))
        peak += (hands - 1) * size
    arrays = (band.array for bands in matrix.pieces for band in bands)
    ample = max((ample_bytes(array) for array in arrays if array.remote), default=0)
    copies = _COPIES_AHEAD * max(1, min(tiles, threads))
    ahead = min(ample, _spare_bytes(budget, peak) // copies)
    total = matrix.n_rows * matrix.n_columns * matrix.dtype.itemsize
    total = int(total * max(band.inflow for bands in matrix.pieces for band in bands))
    return Tiling(layouts, threads, peak + min(copies * ahead, 2 * total), ahead, hands)


def _spare_bytes(budget: Budget, peak: int) -> int:
    return max(0, int(_SPARE * (budget.memory - peak)))


def _shared_bytes(matrix: Matrix, demand: Demand) -> int:
    """Held once for the pass, whatever its cut."""
    return demand.driver_bytes + 4 * demand.result_bytes * matrix.n_columns + 8 * matrix.n_rows


def _held_bytes(matrix: Matrix, demand: Demand, layout: Layout) -> int:
    """What finished tiles leave in memory."""
    return demand.rows_held * layout.abreast * matrix.n_rows * demand.row_bytes


def _task_bytes(demand: Demand, layout: Layout) -> int:
    size = layout.memory + demand.gathered_bytes * prod(layout.box)
    return size + min(size, RETAINED_BYTES)
