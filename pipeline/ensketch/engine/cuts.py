"""The ways to cut one variable of X, each with the time and memory that a pass would take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, prod
from typing import Any, Literal

from ensketch.engine.matrix import Band, Matrix, Piece, box_shape, typical_piece
from ensketch.engine.memory import AMPLE_TASK_BYTES
from ensketch_storage.codecs import decoding_cost
from ensketch_storage.objects import DaskArray

_TILE_BYTES = 4_000_000, 1_000_000_000  # least and most input for one task
_TILE_RESULT_BYTES = 32_000_000
_DASK_TILE_BYTES = 64_000_000
WORK_BYTES = 8_000_000  # small buffers of one task
_REREAD_PENALTY = 1.15  # a second decoding must clearly pay: storage may be slower than assumed
_FEW_REREADS = 1.02  # of a blend's chunks, at the edges between tall blocks
_BLENDING = 0.4  # nanoseconds to clean and sum a stored byte
_ENOUGH_TILES = 10  # fewer leave a large machine idle, and an interruption costs more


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


def costed_cuts(
    matrix: Matrix,
    variable: int,
    demand: Demand,
    every: int = 1,
    most: int = _TILE_BYTES[1],
    slowest: float = inf,
) -> Iterator[Layout]:
    """Cuts into tiles of about `most` bytes or fewer, with every so many sizes of block.

    Those are left out whose repeated decoding alone takes more nanoseconds than `slowest`.
    """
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

    memory = WORK_BYTES + demand.task_bytes + block + demand.block_row_bytes * rows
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
        tiles * (0.1 * (memory - WORK_BYTES) + 3 * d / abreast) + 2 * abreast * n * demand.row_bytes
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
