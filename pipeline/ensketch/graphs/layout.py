"""How a pass cuts X: into tiles, one for each task, and those into blocks, read one at a time.

The choice follows from the data's shape and chunks. It changes with the machine only where memory
is short, so the same input gives the same bits on one core or on a cluster.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Literal

from ensketch.graphs.budget import Budget
from ensketch.graphs.matrix import Matrix, Piece, box_shape
from ensketch.graphs.progress import format_size
from ensketch_storage.errors import InputError
from ensketch_storage.objects import DaskArray

_MOST_TASK_BYTES = 640_000_000
_TILE_BYTES = 4_000_000, 1_000_000_000  # least and most input for one task
_TILE_RESULT_BYTES = 32_000_000
_DASK_TILE_BYTES = 64_000_000
_WORK_BYTES = 8_000_000  # small buffers of one task
_DRIVER_BYTES = 45_000_000  # libraries that a pass goes on to import, and its graph
_REREAD_PENALTY = 1.15  # a second decoding must clearly pay: storage may be slower than assumed


class TooLargeError(InputError):
    """The job cannot be done within the memory budget."""


def light_work(rows: int, width: int) -> float:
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
    result_bytes: int = 0
    """Returned for each column of a tile, to be added up over the tiles."""
    task_bytes: int = 0
    driver_bytes: int = 0
    block_row_bytes: int = 0
    """Held for each row of a block."""
    tile_copy: float = 0
    """The share of a strip's values that is held until the strip ends."""
    whole: Literal["rows", "columns"] | None = None
    """Every block must hold whole rows, or whole columns, of a variable."""


@dataclass(frozen=True)
class Layout:
    """The cut for one variable, with what it is expected to cost."""

    block_rows: int
    box: Sequence[int]
    tile_rows: int
    slabs: int
    reads: int
    memory: int
    nanoseconds: float


@dataclass(frozen=True)
class Tiling:
    layouts: Sequence[Layout]
    threads: int
    peak_memory: int

    @property
    def reads(self) -> int:
        """How often a stored chunk is decoded, at worst."""
        return max(layout.reads for layout in self.layouts)


def choose_tiling(
    matrix: Matrix, demand: Demand, budget: Budget, earlier: Sequence[Layout] | None = None
) -> Tiling:
    """The quickest cut that fits the budget, or the `earlier` one if that does."""
    shared = budget.held + _DRIVER_BYTES + demand.driver_bytes
    shared += 4 * demand.result_bytes * matrix.n_columns + 8 * matrix.n_rows
    free = budget.memory - shared
    fewest = budget.threads if budget.remote else 1  # a cluster's threads are not ours to idle

    def held(layout: Layout) -> int:
        return demand.rows_held * layout.slabs * matrix.n_rows * demand.row_bytes

    def threads(layout: Layout) -> int:
        return min(budget.threads, (free - held(layout) * len(matrix.columns)) // layout.memory)

    layouts = []
    for variable in range(len(matrix.columns)):
        options = list(_options(matrix, variable, demand))
        if earlier and threads(earlier[variable]) >= fewest:
            options = [earlier[variable]]
        least = min(fewest * option.memory + held(option) for option in options)
        most = max(_MOST_TASK_BYTES, min(each.memory for each in options) + _MOST_TASK_BYTES // 2)
        options = [each for each in options if threads(each) >= fewest and each.memory <= most]
        if not options:
            raise TooLargeError(
                f"This job needs at least {format_size(shared + least)} of memory, and "
                f"its budget is {format_size(budget.memory)}."
            )
        layouts.append(min(options, key=lambda each: each.nanoseconds / threads(each)))
    largest = max(layouts, key=lambda layout: layout.memory)
    tiles = sum(ceil(matrix.n_rows / layout.tile_rows) * layout.slabs for layout in layouts)
    count = min(map(threads, layouts))
    peak = shared + sum(map(held, layouts)) + min(tiles, count) * largest.memory
    return Tiling(layouts, count, peak)


def typical_piece(pieces: Sequence[Piece]) -> Piece:
    """The one whose chunks are hardest to serve."""
    return max(pieces, key=lambda piece: (piece.array.decoding_bytes, prod(piece.grain)))


def _options(matrix: Matrix, variable: int, demand: Demand) -> Iterator[Layout]:
    piece = typical_piece(matrix.pieces[variable])
    lead, shape = piece.rows.ndim, matrix.columns[variable].shape
    heights = _ladder(prod(piece.grain[:lead]), matrix.n_rows)
    widths = _ladder(prod(piece.grain[lead:]), prod(shape))
    widths += [prod(shape[axis:]) * prod(piece.grain[lead:][:axis]) for axis in range(len(shape))]
    boxes = {box_shape(shape, piece.grain[lead:], width) for width in widths}
    for rows in [matrix.n_rows] if demand.whole == "columns" else heights:
        for box in [shape] if demand.whole == "rows" else sorted(boxes):
            yield _layout(matrix, shape, piece, demand, rows, box)


def _ladder(grain: int, total: int) -> list[int]:
    """Fractions and multiples of one chunk's extent, and fractions of the whole."""
    rungs = [step << shift for shift in range(total.bit_length()) for step in (2, 3)]
    sizes = {grain, total, *(-(-grain // rung) for rung in rungs)}
    sizes |= {min(total, grain * rung) for rung in rungs}
    sizes |= {min(total, grain * ceil(total / grain / parts)) for parts in (2, 4, 8)}
    return sorted(sizes)


def _layout(
    matrix: Matrix,
    shape: Sequence[int],
    piece: Piece,
    demand: Demand,
    rows: int,
    box: Sequence[int],
) -> Layout:
    n, d, itemsize = matrix.n_rows, prod(shape), matrix.dtype.itemsize
    lead, array = piece.rows.ndim, piece.array
    width, total = prod(box), n * d * itemsize
    strips = prod(ceil(size / part) for size, part in zip(shape, box, strict=True))
    cut = max((axis for axis, size in enumerate(shape) if box[axis] < size), default=0)
    run = prod(box[cut:])
    reads = ceil(prod(piece.grain[:lead]) / rows)
    reads *= prod(ceil(grain / part) for grain, part in zip(piece.grain[lead:], box, strict=True))

    from_dask = isinstance(array, DaskArray)
    target = min(max(total // (8 if demand.result_bytes else 24), _TILE_BYTES[0]), _TILE_BYTES[1])
    target = min(target, _DASK_TILE_BYTES) if from_dask else target
    tall = min(target // (d * itemsize), _TILE_RESULT_BYTES // max(1, demand.row_bytes))
    tile_rows = min(n, rows * max(1, round(tall / rows)))
    # Each slab hands on a result for every row, which must stay small beside the input.
    worthwhile = max(1, d * itemsize // max(1, 3 * demand.row_bytes))
    slabs = min(strips, ceil(tile_rows * d * itemsize / target), worthwhile)
    tiles = ceil(n / tile_rows) * slabs

    block = rows * width * itemsize
    direct = reads == 1 and tuple(box) == piece.grain[lead:] and array.dtype == matrix.dtype
    direct = direct and piece.axes == tuple(sorted(piece.axes))
    memory = _WORK_BYTES + demand.task_bytes + block + demand.block_row_bytes * rows
    memory += demand.row_bytes * tile_rows + (demand.column_bytes + 12) * width
    memory += demand.result_bytes * d // slabs + int(
        demand.tile_copy * tile_rows * width * itemsize
    )
    if from_dask:
        memory += 2 * max(array.decoding_bytes, tile_rows * d * itemsize // slabs)
    else:
        memory += array.decoding_bytes * (1 if direct else 2)

    blocks = ceil(n / rows) * strips
    time = n * d / (rows * run) * demand.cost(rows, run) + 100_000 * blocks
    time += 0.4 * total * (1 if from_dask else reads) + (0 if direct else 0.05 * total)
    time += 0.03 * total * (block > 8_000_000)  # the block has left the cache before it is used
    time += tiles * (0.1 * memory + 3 * d / slabs) + slabs * n * demand.row_bytes
    time *= (1 + 1 / tiles) * (_REREAD_PENALTY if reads > 1 else 1)
    if total < 8 * _TILE_BYTES[0] and reads > 1:
        time *= 100  # nothing to gain on small input
    stored_reads = reads if array.decoding_bytes else 1
    return Layout(
        rows, tuple(box), tile_rows, slabs, 1 if from_dask else stored_reads, memory, time
    )
