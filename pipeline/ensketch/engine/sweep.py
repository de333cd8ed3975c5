"""One pass over X: a task for each tile, and a tree that adds up what they return."""

import logging
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product
from operator import add
from threading import Semaphore, get_ident
from types import EllipsisType
from typing import Protocol, TypeVar

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.blended_scan import BlendedScan
from ensketch.engine.budget import budget, limits
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import Tiling, choose_tiling
from ensketch.engine.matrix import Box, Matrix, Piece, batches, typical_piece
from ensketch.engine.runtime import Needs, reduce_tasks
from ensketch.engine.scan import Census, Place, Scan, Tile, box_of
from ensketch.engine.scheduler import chosen_scheduler
from ensketch.engine.upcoming import announce
from ensketch.kernels.digest import FirstDigest, kind_of
from ensketch.kernels.hands import helped_by
from ensketch.kernels.missing import SENTINELS
from ensketch_storage.background import Indexes, offered
from ensketch_storage.errors import InputError
from ensketch_storage.objects import DaskArray, MemoryArray
from ensketch_storage.reading import Bytes, Reading

T = TypeVar("T")
_BlockKey = tuple[str | int, ...]
_Help = Callable[[], AbstractContextManager[None]]
_Buffers = dict[int, dict[str, Bytes]]  # by thread

log = logging.getLogger(__name__)


class ByRow(Protocol):
    """Has a row for each row of X: an array, dense or sparse, or several in a bundle."""

    def __getitem__(self, rows: Array, /) -> object: ...


def tiles_of(matrix: Matrix, tiling: Tiling) -> Iterator[Tile]:
    """The tiles of a pass, numbered in a fixed order."""
    numbers, digest = count(), kind_of(matrix.digest)
    for variable, layout in enumerate(tiling.layouts):
        pieces = matrix.pieces[variable]
        boxes = typical_piece(pieces).strips(layout.box)
        places = [(variable, tuple((part.start, part.stop) for part in box)) for box in boxes]
        runs = np.array_split(np.arange(len(places)), min(layout.abreast, len(places)))
        columns, height = matrix.columns[variable], layout.block_rows
        for bands, run in product(batches(pieces, layout.tile_rows), runs):
            own = tuple(places[run[0] : run[-1] + 1])
            tile = Tile(next(numbers), columns, tuple(bands), own, height, matrix.dtype, digest)
            if matrix.numbers is not None and isinstance(bands[0], Piece):
                # A matrix made from another may have more rows, and has no checksum to meet.
                tile = replace(tile, numbers=matrix.numbers.take(tile.rows, mode="clip"))
            yield tile


def sweep(
    name: str,
    matrix: Matrix,
    kernel: Callable[[Scan], T],
    combine: Callable[[T, T], T],
    demand: Demand,
    per_row: ByRow | None = None,
) -> tuple[T, Census]:
    """The results of `kernel` on all tiles, combined, and the census. It must read its whole scan.

    Each scan gets its own rows of `per_row`.
    """
    tiling = choose_tiling(matrix, demand, budget())
    return sweep_tiles(name, matrix, tiling, partial(with_census, kernel), combine, per_row)


def sweep_tiles(
    name: str,
    matrix: Matrix,
    tiling: Tiling,
    kernel: Callable[[Scan], tuple[T, Census]],
    combine: Callable[[T, T], T],
    per_row: ByRow | None = None,
    only: Sequence[Tile] | None = None,
    done: Container[int] = (),
) -> tuple[T, Census]:
    """`sweep` with a given tiling. If `only` some tiles are read, X is not checked for changes.

    `done` numbers the tiles that the kernel is unlikely to read, so that none is fetched ahead.
    """
    tiles = list(tiles_of(matrix, tiling)) if only is None else only
    layouts = " | ".join(map(str, tiling.layouts))
    log.info("%s: %d tiles, %d at once; %s", name, len(tiles), tiling.threads, layouts)
    items = [_item(tile, None if per_row is None else per_row[tile.rows]) for tile in tiles]
    # Fresh pages for each tile would add a tenth to the pass.
    readers = _Readers(tiling.ahead, done, keep_buffers=not chosen_scheduler())
    helped: _Help = nullcontext
    if tiling.hands > 1 and not chosen_scheduler():
        idle = Semaphore(max(0, tiling.threads - len(tiles)))
        helped = partial(helped_by, partial(offered, idle), tiling.hands)
    with limits(workers=tiling.threads):
        result, census = reduce_tasks(
            name,
            partial(_run_tile, kernel, readers, helped),
            items,
            partial(_combine_both, combine),
            [tile.nbytes for tile in tiles],
            readers.prepare,
        )
    if only is None and matrix.digest is not None:
        _require_unchanged(matrix, census)
    return result, census


def _require_unchanged(matrix: Matrix, census: Census) -> None:
    name, same = matrix.pieces[0][0].array.name, matrix.digest == census.digest
    if kind_of(matrix.digest) is FirstDigest:
        known = np.array(SENTINELS, matrix.dtype).tolist()
        for found in census.oddities.values():
            flagged = found.invalid.count and found.invalid.flags_only
            filled = found.absurd.count or set(found.guessed.values) - set(known)
            if flagged or (filled and not same):
                raise InputError(
                    f"The source ({name}) is now read differently: the version of ensketch that "
                    "sketched it took some of its missing values for data. Project it again."
                )
    if not same:
        raise InputError(
            matrix.if_changed
            or f"The values of the source ({name}) have changed since it was sketched; "
            "project it again."
        )


def assemble(matrix: Matrix, parts: Mapping[Place, Array], lead: tuple[int, ...] = ()) -> Array:
    """Join arrays of shape (*lead, strip's columns) into one of shape (*lead, all columns)."""
    out = np.zeros((*lead, matrix.n_columns))
    for place, part in parts.items():
        columns = matrix.columns[place[0]]
        grid = out[..., columns.offset : columns.offset + columns.size].reshape(
            *lead, *columns.shape
        )
        box: tuple[slice | EllipsisType, ...] = (..., *box_of(place))
        target = grid[box]
        target[...] = part.reshape(target.shape)
    return out


def digest_of(matrix: Matrix) -> tuple[int, ...]:
    """What X adds up to now, in the kind of checksum that `matrix.digest` is."""
    tiling, kernel = choose_tiling(matrix, Demand(), budget()), partial(with_census, _count_blocks)
    tiles = list(tiles_of(matrix, tiling))
    return sweep_tiles("read-check", matrix, tiling, kernel, add, only=tiles)[1].digest


def _count_blocks(scan: Scan) -> int:
    return sum(1 for strip in scan for _ in strip)


def read_whole(matrix: Matrix) -> Array:
    """All of a small X, without its weights."""
    parts, _ = sweep("read", matrix, _copies, add, Demand(tile_copy=1))
    out = np.empty((matrix.n_rows, matrix.n_columns), matrix.dtype)
    for place, rows, values in parts:
        cells = assemble(matrix, {place: np.ones(values.shape[1])})
        out[np.ix_(rows, np.flatnonzero(cells))] = values
    return out


def _copies(scan: Scan) -> list[tuple[Place, Array, Array]]:
    return [(s.place, scan.rows[block.span], block.values.copy()) for s in scan for block in s]


@dataclass(frozen=True)
class _Job:
    tile: Tile
    per_row: object

    def with_pieces(self, change: Callable[[Piece], Piece]) -> "_Job":
        bands = tuple(band.with_pieces(change) for band in self.tile.bands)
        return replace(self, tile=replace(self.tile, bands=bands))


def _item(tile: Tile, per_row: object) -> _Job | Needs:
    """A task takes along just the part of an array in memory that it reads."""
    ends = np.array([place[1] for place in tile.places], int).reshape(len(tile.places), -1, 2)
    hull: Box = tuple(map(slice, ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)))
    keys: dict[_BlockKey, None] = {}
    graphs = []

    def narrowed(piece: Piece) -> Piece:
        array = piece.array
        if isinstance(array, MemoryArray):
            array = array.narrowed(piece.in_array_order(piece.behind(hull)))
        elif isinstance(array, DaskArray):
            keys.update(dict.fromkeys(array.keys(piece.in_array_order(piece.behind(hull)))))
            graphs.append(array.graph)
            array = replace(array, graph={})
        return replace(piece, array=array)

    job = _Job(tile, per_row).with_pieces(narrowed)
    return Needs(partial(_with_blocks, job, list(keys)), list(keys), graphs) if keys else job


def _with_blocks(job: _Job, keys: list[_BlockKey], values: list[Array]) -> _Job:
    blocks = dict(zip(keys, values, strict=True))
    return job.with_pieces(
        lambda piece: (
            replace(piece, array=replace(piece.array, blocks=blocks))
            if isinstance(piece.array, DaskArray)
            else piece
        )
    )


class _Readers:
    """What the tasks of a pass share: indexes, and in this process buffers and early reads."""

    def __init__(self, ahead: int, done: Container[int], keep_buffers: bool) -> None:
        self._ahead, self._done, self._indexes = ahead, done, Indexes()
        self._buffers: _Buffers | None = {} if keep_buffers else None
        self._prepared: dict[int, Reading] = {}

    def prepare(self, job: object) -> None:
        """Begin to fetch for a job that is next in line."""
        if isinstance(job, _Job) and job.tile.number not in self._prepared:
            self._prepared[job.tile.number] = self.reading(job.tile)

    def reading(self, tile: Tile) -> Reading:
        """The tile's reader, which has begun to fetch, with the buffers of this thread."""
        if (reading := self._prepared.pop(tile.number, None)) is None:
            reading = Reading(self._ahead, self._indexes)
            if tile.number not in self._done:
                announce(tile, reading)
        if self._buffers is not None:
            reading.buffers = self._buffers.setdefault(get_ident(), {})
        return reading


def _run_tile(kernel: Callable[[Scan], T], readers: _Readers, helped: _Help, job: _Job) -> T:
    scan = Scan if isinstance(job.tile.bands[0], Piece) else BlendedScan
    with readers.reading(job.tile) as reading, helped():
        return kernel(scan(job.tile, reading, job.per_row))


def with_census(kernel: Callable[[Scan], T], scan: Scan) -> tuple[T, Census]:
    return kernel(scan), scan.census()


def _combine_both(
    combine: Callable[[T, T], T], a: tuple[T, Census], b: tuple[T, Census]
) -> tuple[T, Census]:
    return combine(a[0], b[0]), a[1] + b[1]
