"""How a pass cuts X: into tiles, one for each task, and those into blocks, read one at a time.

The choice follows from the data's shape and chunks. It changes with the machine only where memory
is short, so the same input gives the same bits on one core or on a cluster.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, prod
from typing import Any, Literal

from ensketch.engine.budget import Budget, reserved
from ensketch.engine.matrix import Band, Matrix, Piece, box_shape, typical_piece
from ensketch.engine.memory import (
    AMPLE_TASK_BYTES,
    ELBOW_BYTES,
    LIBRARY_BYTES,
    RETAINED_BYTES,
    Need,
    require,
)
from ensketch_storage.ahead import ample_bytes
from ensketch_storage.codecs import decoding_cost
from ensketch_storage.objects import DaskArray

_TILE_BYTES = 4_000_000, 1_000_000_000  # least and most input for one task
_TILE_RESULT_BYTES = 32_000_000
_DASK_TILE_BYTES = 64_000_000
_WORK_BYTES = 8_000_000  # small buffers of one task
_COARSE = 5  # a pass's least need is sought among every fifth size of block
_REREAD_PENALTY = 1.15  # a second decoding must clearly pay: storage may be slower than assumed
_FEW_REREADS = 1.02  # of a blend's chunks, at the edges between tall blocks
_BLENDING = 0.4  # nanoseconds to clean and sum a stored byte
_ENOUGH_TILES = 10  # fewer leave a large machine idle, and an interruption costs more
_NODE_TILES = 128  # work for every core of a large node
_FINE_TILE_BYTES = 100_000_000  # no tile is made smaller than this for a node's sake
_FINE_PRICE = 1.04  # nor may that make a pass slower than this on a small machine
_LONG_TILE = 200e6  # nanoseconds; a shorter one is not worth sharing out
_SPARE = 0.75  # of the memory that a pass leaves over, for reading ahead and for idle threads
_COPIES_AHEAD = 3  # for a thread's tile, for its next, and for answers that are being put together
_EXTRAVAGANCE = 0.4  # beyond what is ample, twice the memory must make a pass 2^this as fast


def light_work(rows: int, width: int) -> float:
    """Nanoseconds for a kernel that touches each value once."""
    return 10_000 + rows * width


@dataclass(frozen=True)
class Demand:
    """What a pass's kernel needs besides the block itself."""

    cost: Callable[[int, int], float] = light_work
    """Nanoseconds for a run of adjacent columns in a block: (rows, width)."""
    row_bytes: int = 0
    """Held for each row of a tile; the tile hands on as much."""
    rows_held: bool = False
    """What the tiles hand on stays in memory."""
    column_bytes: int = 0
    """Held for each column of a block."""
    gathered_bytes: int = 0
    """The same, but with no say in the cut unless memory is short."""
    result_bytes: int = 0
    """Returned for each column of a tile, to be added up over the tiles."""
    task_bytes: int = 0
    driver_bytes: int = 0
    block_row_bytes: int = 0
    """Held for each row of a block."""
    tile_copy: float = 0
    """The share of a strip's values that is held until the strip ends."""
    ample_bytes: int = AMPLE_TASK_BYTES
    """What a task may hold for any gain in speed, however small."""
    whole: Literal["rows", "columns"] | None = None
    """Every block must hold whole rows, or whole columns, of a variable."""


@dataclass(frozen=True)
class Layout:
    """How one variable is cut, and what a pass over it is expected to cost."""

    block_rows: int
    box: Sequence[int]
    """The extent of a strip along each axis of the grid."""
    tile_rows: int
    abreast: int
    """How many tiles share the same rows. Stores call it "slabs"."""
    reads: int = 1
    """How often a stored chunk is decoded."""
    memory: int = 0
    """Bytes for one task."""
    nanoseconds: float = 0

    def as_record(self) -> dict[str, object]:
        """The form in which stores and checkpoints keep it, for JSON."""
        return {"slabs" if name == "abreast" else name: each for name, each in vars(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Layout":
        return cls(**{"abreast" if key == "slabs" else key: each for key, each in record.items()})

    def __str__(self) -> str:
        return (
            f"{self.tile_rows:,} rows a tile, {self.abreast} abreast, in blocks of "
            f"{self.block_rows:,} rows by {' × '.join(map(str, self.box)) or 1} cells; "
            f"{self.reads} read(s) of each chunk"
        )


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
    shared = _shared(matrix, demand) + sum(_held(matrix, demand, each) for each in layouts)
    return Need(shared, max(_task(demand, each) for each in layouts))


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
    free = budget.free - LIBRARY_BYTES - _shared(matrix, demand)

    def threads(layout: Layout) -> int:
        held = _held(matrix, demand, layout) * len(matrix.columns)
        return min(budget.threads, (free - held) // _task(demand, layout))

    def burden(layout: Layout) -> float:
        excess: float = max(1, layout.memory / demand.ample_bytes) ** _EXTRAVAGANCE
        return excess * layout.nanoseconds / threads(layout)

    layouts = []
    for variable in range(len(matrix.columns)):
        if earlier and threads(earlier[variable]) >= budget.fewest_threads:
            layouts.append(earlier[variable])
            continue
        # Most cuts decode each chunk so often that they cannot beat one that does so once.
        plain = _options(matrix, variable, demand, slowest=0)
        known = (burden(each) for each in plain if threads(each) >= budget.fewest_threads)
        options = list(
            _options(matrix, variable, demand, slowest=min(known, default=inf) * budget.threads)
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
            options = _options(matrix, variable, demand, most=size, slowest=slowest)
            yield from (each for each in options if each.nanoseconds <= slowest)


def _for_a_node(matrix: Matrix, best: Layout, others: Sequence[Layout]) -> Layout:
    """The first of those that keep the most cores busy, and take no more memory than `best`."""
    lean = [best, *(each for each in others if each.memory <= best.memory)]
    return max(lean, key=lambda each: min(_tiles(matrix, each), _NODE_TILES))


def _tiles(matrix: Matrix, layout: Layout) -> int:
    return ceil(matrix.n_rows / layout.tile_rows) * layout.abreast


def _frugal_layouts(matrix: Matrix, demand: Demand) -> list[Layout]:
    return [_frugal(matrix, variable, demand) for variable in range(len(matrix.columns))]


def _frugal(matrix: Matrix, variable: int, demand: Demand) -> Layout:
    """The quickest of the cuts that take little more memory than any must."""

    def size(layout: Layout) -> int:
        return _task(demand, layout) + _held(matrix, demand, layout)

    options = list(_options(matrix, variable, demand, _COARSE))
    most = min(map(size, options)) + ELBOW_BYTES
    return min((each for each in options if size(each) <= most), key=lambda each: each.nanoseconds)


def _tiling(
    matrix: Matrix, demand: Demand, budget: Budget, layouts: Sequence[Layout], threads: int
) -> Tiling:
    tiles = sum(_tiles(matrix, layout) for layout in layouts)
    peak = budget.held + LIBRARY_BYTES + _shared(matrix, demand)
    peak += sum(_held(matrix, demand, each) for each in layouts)
    peak += min(tiles, threads) * max(_task(demand, each) for each in layouts)
    # What follows takes what is spare, so it has no say in the cut, nor in the last bits.
    hands = 1
    if not budget.remote and sum(each.nanoseconds for each in layouts) > _LONG_TILE * tiles:
        chunk = max(typical_piece(bands).array.decoding_bytes for bands in matrix.pieces)
        rows = max(each.block_rows for each in layouts)
        size = tiles * (_WORK_BYTES + demand.task_bytes + demand.block_row_bytes * rows + 2 * chunk)
        hands = max(1, min(ceil(threads / tiles), 1 + _spare(budget, peak) // size))
        peak += (hands - 1) * size
    arrays = (band.array for bands in matrix.pieces for band in bands)
    ample = max((ample_bytes(array) for array in arrays if array.remote), default=0)
    copies = _COPIES_AHEAD * max(1, min(tiles, threads))
    ahead = min(ample, _spare(budget, peak) // copies)
    total = matrix.n_rows * matrix.n_columns * matrix.dtype.itemsize
    total = int(total * max(band.inflow for bands in matrix.pieces for band in bands))
    return Tiling(layouts, threads, peak + min(copies * ahead, 2 * total), ahead, hands)


def _spare(budget: Budget, peak: int) -> int:
    return max(0, int(_SPARE * (budget.memory - peak)))


def _shared(matrix: Matrix, demand: Demand) -> int:
    return demand.driver_bytes + 4 * demand.result_bytes * matrix.n_columns + 8 * matrix.n_rows


def _held(matrix: Matrix, demand: Demand, layout: Layout) -> int:
    return demand.rows_held * layout.abreast * matrix.n_rows * demand.row_bytes


def _task(demand: Demand, layout: Layout) -> int:
    size = layout.memory + demand.gathered_bytes * prod(layout.box)
    return size + min(size, RETAINED_BYTES)


def _options(
    matrix: Matrix,
    variable: int,
    demand: Demand,
    every: int = 1,
    most: int = _TILE_BYTES[1],
    slowest: float = inf,
) -> Iterator[Layout]:
    """Cuts with their costs, but none whose second decodings alone take longer than `slowest`."""
    piece = typical_piece(matrix.pieces[variable])
    lead, shape = piece.rows.ndim, matrix.columns[variable].shape
    heights = _ladder(prod(piece.grain[:lead]), matrix.n_rows, every)
    widths = _ladder(prod(piece.grain[lead:]), prod(shape), every)
    widths += [prod(shape[axis:]) * prod(piece.grain[lead:][:axis]) for axis in range(len(shape))]
    boxes = {box_shape(shape, piece.grain[lead:], width) for width in widths}
    total = matrix.n_rows * prod(shape) * matrix.dtype.itemsize * piece.inflow
    decoding = (
        decoding_cost(piece.array.codec_names) * total * (not isinstance(piece.array, DaskArray))
    )
    ordered = {
        box: _box_reads(piece, box)
        for box in ([shape] if demand.whole == "rows" else sorted(boxes))
    }
    for rows in [matrix.n_rows] if demand.whole == "columns" else heights:
        row_reads = piece.row_reads(rows)
        for box, reads in ordered.items():
            if reads * row_reads > 1 and reads * row_reads * decoding > slowest:
                continue
            tile_rows, abreast = _tile_shape(matrix, shape, piece, demand, rows, box, most)
            for count in {abreast, abreast // 2 or 1}:
                layout = Layout(rows, tuple(box), tile_rows, count)
                yield _costed(matrix, shape, piece, demand, layout)


def _box_reads(piece: Band, box: Sequence[int]) -> int:
    """How many strips of this shape share a chunk."""
    pairs = zip(piece.grain[piece.rows.ndim :], box, strict=True)
    return prod(ceil(grain / part) for grain, part in pairs)


def _ladder(grain: int, total: int, every: int) -> list[int]:
    """Fractions and multiples of one chunk's extent, and fractions of the whole."""
    rungs = [step << shift for shift in range(total.bit_length()) for step in (2, 3)][::every]
    sizes = {grain, total, *(-(-grain // rung) for rung in rungs)}
    sizes |= {min(total, grain * rung) for rung in rungs}
    sizes |= {min(total, grain * ceil(total / grain / parts)) for parts in (2, 4, 8)}
    return sorted(sizes)


def _strips(shape: Sequence[int], box: Sequence[int]) -> int:
    return prod(ceil(size / part) for size, part in zip(shape, box, strict=True))


def _tile_shape(
    matrix: Matrix,
    shape: Sequence[int],
    piece: Band,
    demand: Demand,
    rows: int,
    box: Sequence[int],
    most: int,
) -> tuple[int, int]:
    """For blocks of this shape: the rows of a tile, and how many tiles lie side by side."""
    row_bytes = ceil(prod(shape) * matrix.dtype.itemsize * piece.inflow)
    # More tiles end more evenly, but each one's result for the columns must be added up.
    affordable = matrix.n_rows * row_bytes // max(1, 5 * demand.result_bytes * prod(shape))
    target = matrix.n_rows * row_bytes // min(max(8, affordable), 24)
    most = min(most, _DASK_TILE_BYTES if isinstance(piece.array, DaskArray) else _TILE_BYTES[1])
    target = min(max(target, _TILE_BYTES[0]), most)
    tall = min(target // row_bytes, _TILE_RESULT_BYTES // max(1, demand.row_bytes))
    tile_rows = min(matrix.n_rows, rows * max(1, round(tall / rows)))
    # Each tile hands on a result for every row, which must stay small beside the input.
    worthwhile = max(1, row_bytes // max(1, 3 * demand.row_bytes))
    return tile_rows, min(_strips(shape, box), ceil(tile_rows * row_bytes / target), worthwhile)


def _costed(
    matrix: Matrix, shape: Sequence[int], piece: Band, demand: Demand, layout: Layout
) -> Layout:
    """The layout with its reads, memory and time filled in."""
    rows, box, tile_rows, abreast = layout.block_rows, layout.box, layout.tile_rows, layout.abreast
    n, d, itemsize = matrix.n_rows, prod(shape), matrix.dtype.itemsize
    lead, array = piece.rows.ndim, piece.array
    width, total = prod(box), n * d * itemsize * piece.inflow
    tiles, block = ceil(n / tile_rows) * abreast, rows * width * itemsize
    reads = piece.row_reads(rows) * _box_reads(piece, box)
    direct = reads == 1 and box == piece.grain[lead:] and array.dtype == matrix.dtype
    direct = direct and isinstance(piece, Piece) and piece.axes == tuple(sorted(piece.axes))
    from_dask = isinstance(array, DaskArray)

    memory = _WORK_BYTES + demand.task_bytes + block + demand.block_row_bytes * rows
    memory += demand.row_bytes * tile_rows + (demand.column_bytes + 12 + 2 * itemsize) * width
    memory += demand.result_bytes * d // abreast
    memory += int(demand.tile_copy * tile_rows * width * itemsize)
    memory += piece.work_bytes(rows, box, itemsize)
    if from_dask:
        memory += 2 * max(array.decoding_bytes, int(total // n * tile_rows // abreast))
    else:
        memory += array.decoding_bytes * (1 if direct else 2)

    run = prod(box[max((axis for axis, size in enumerate(shape) if box[axis] < size), default=0) :])
    bands = ceil(n / rows)
    time = bands * (d / run * demand.cost(ceil(n / bands), run) + 100_000 * _strips(shape, box))
    time += decoding_cost(array.codec_names) * total * (1 if from_dask else reads)
    time += 0 if direct else 0.05 * total
    time += 0 if isinstance(piece, Piece) else _BLENDING * total * reads
    time += 0.08 * total * (block > 8_000_000)  # the block has left the cache before it is used
    time += (
        tiles * (0.1 * (memory - _WORK_BYTES) + 3 * d / abreast)
        + 2 * abreast * n * demand.row_bytes
    )
    time *= _unevenness(tiles, n * abreast / tile_rows)
    if reads > 1:
        time *= _REREAD_PENALTY if total >= 8 * _TILE_BYTES[0] else 100  # small input gains nothing
    if not isinstance(piece, Piece) and reads > _FEW_REREADS:
        time *= 4  # such a chunk holds more than the steps that are wanted of it
    stored_reads = ceil(reads) if array.decoding_bytes and not from_dask else 1
    return replace(layout, reads=stored_reads, memory=memory, nanoseconds=time)


def _unevenness(tiles: int, full_tiles: float) -> float:
    """What cores that idle at the end add to the time. Machines have an even number of them."""
    if tiles >= 2 * _ENOUGH_TILES:  # an accident of rounding must not choose the blocks
        return 1 + 0.9 / tiles
    return (tiles + tiles % 2 + 0.4) / full_tiles * (1.03 if tiles < _ENOUGH_TILES else 1)
