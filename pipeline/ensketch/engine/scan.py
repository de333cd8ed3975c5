"""The one block reader: within a task, a tile as strips of columns, and those as clean blocks."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from operator import add
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.decoding import decode
from ensketch.engine.matrix import Band, Box, Columns, Piece, batches
from ensketch.kernels.blending import Gap, gap
from ensketch.kernels.digest import Digest, added
from ensketch.kernels.missing import Cleaner
from ensketch.kernels.oddities import Oddities
from ensketch.kernels.pulse import pulse
from ensketch_storage.reading import Reading

K = TypeVar("K")
V = TypeVar("V")
Mappings = TypeVar("Mappings", bound=tuple[Mapping[Any, object], ...])

Place = tuple[int, tuple[tuple[int, int], ...]]
"""A variable and a box of its grid, in a form that can be a key."""


def box_of(place: Place) -> Box:
    return tuple(slice(*ends) for ends in place[1])


def merged(a: Mapping[K, V], b: Mapping[K, V]) -> dict[K, V]:
    """The union of two mappings, adding the values of the keys that they share."""
    return {**a, **b, **{key: add(a[key], b[key]) for key in a.keys() & b.keys()}}


def merged_each(a: Mappings, b: Mappings) -> Mappings:
    """`merged` for each place in two tuples of mappings."""
    return cast(Mappings, tuple(map(merged, a, b)))


@dataclass(frozen=True, eq=False)
class Tile:
    """One task's part of X: some rows (`bands`) of adjacent strips (`places`) of one variable."""

    number: int
    columns: Columns
    bands: tuple[Band, ...]
    places: tuple[Place, ...]
    block_rows: int
    dtype: DType
    digest: type[Digest]
    numbers: NDArray[np.int64] | None = None
    """For each of `rows`, what `Matrix.numbers` says."""

    def batches(self) -> list[list[Band]]:
        return list(batches(self.bands, self.block_rows))

    @property
    def rows(self) -> NDArray[np.int64]:
        """The tile's rows of X, ascending."""
        return np.sort(np.concatenate([band.rows.ravel() for band in self.bands]))

    @property
    def nbytes(self) -> int:
        width = sum(prod(high - low for low, high in ends) for _, ends in self.places)
        rows = sum(band.rows.size * band.inflow for band in self.bands)
        return int(width * rows * self.dtype.itemsize)


@dataclass(frozen=True)
class Census:
    """What a pass learns on the way. Censuses of tiles add up."""

    holes: Mapping[Place, NDArray[np.uint32]] = field(default_factory=dict)
    """How many values each column misses."""
    with_data: tuple[NDArray[np.int64], ...] = ()
    """Rows that hold some value, perhaps more than once."""
    absent: frozenset[str] = frozenset()
    digest: tuple[int, ...] = (0, 0, 0)
    """A checksum of X that does not depend on how X was cut."""
    oddities: Mapping[int, Oddities] = field(default_factory=dict)
    """For each variable."""
    stored_with_data: Mapping[int, tuple[NDArray[np.int64], ...]] = field(default_factory=dict)
    """For each variable whose rows are blends: `with_data` of its stored samples."""

    def rows_with_data(self, n_rows: int) -> NDArray[np.int64]:
        return np.flatnonzero(np.bincount(np.concatenate(self.with_data), minlength=n_rows))

    def as_arrays(self) -> dict[str, Array]:
        """The census of one tile, in a form that a checkpoint can keep."""
        odd = [(variable, each.as_lists()) for variable, each in self.oddities.items()]
        facts = json.dumps([self.digest, sorted(self.absent), odd]).encode()
        holes = {str(place): counts for place, counts in self.holes.items()}
        rows = {"with_data": self.with_data[0]}
        for own in self.stored_with_data.values():
            rows["stored"] = own[0]
        return {"facts": np.frombuffer(facts, np.uint8), **rows, **holes}

    @classmethod
    def from_arrays(cls, tile: Tile, arrays: Mapping[str, Array]) -> "Census":
        digest, absent, odd = json.loads(arrays["facts"].tobytes())
        holes = {place: arrays[str(place)] for place in tile.places if str(place) in arrays}
        oddities = {variable: Oddities.from_lists(*lists) for variable, lists in odd}
        stored = {tile.places[0][0]: (arrays["stored"],)} if "stored" in arrays else {}
        with_data = (arrays["with_data"],)
        return cls(holes, with_data, frozenset(absent), tuple(digest), oddities, stored)

    def __add__(self, other: "Census") -> "Census":
        return Census(
            merged(self.holes, other.holes),
            self.with_data + other.with_data,
            self.absent | other.absent,
            added(self.digest, other.digest),
            merged(self.oddities, other.oddities),
            merged(self.stored_with_data, other.stored_with_data),
        )


@dataclass(frozen=True)
class Block:
    """Some rows of a strip, read at once."""

    values: Array
    """Unpacked but not weighted, with zero or the fill where data is missing. Free to overwrite,
    and valid until the next block."""
    span: slice
    """Its place in the scan's `rows`."""
    present: NDArray[np.bool_]
    """Which of its rows hold any data."""


def _ranks(rows: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.argsort(np.argsort(rows))


class Scan:
    """Iterate for the tile's strips. `per_row` has the caller's data for each of `rows`."""

    def __init__(self, tile: Tile, reading: Reading, per_row: Any = None) -> None:
        self.tile, self.reading = tile, reading
        self.batches = tile.batches()
        self.rows = np.concatenate([part.rows.ravel() for batch in self.batches for part in batch])
        self.per_row: Any = None if per_row is None else per_row[_ranks(self.rows)]
        self.present = np.zeros(len(self.rows), bool)
        numbers = self.rows if tile.numbers is None else tile.numbers[_ranks(self.rows)]
        self.digest = tile.digest(numbers, tile.dtype.itemsize)
        self.holes: dict[Place, NDArray[np.uint32]] = {}
        self.oddities, self.finished = Oddities(), 0
        self.gaps: list[Gap] | None = None
        """If a list, it is told where the values of each block are missing."""

    def __iter__(self) -> Iterator["Strip"]:
        return (Strip(self, place) for place in self.tile.places)

    def advance(self, size: int) -> None:
        """Report that so many more stored bytes are done."""
        self.finished += size
        pulse(reached=self.finished)

    def census(self) -> Census:
        return Census(
            self.holes,
            (self.rows[self.present],),
            frozenset(self.reading.absent),
            self.digest.total(),
            {self.tile.places[0][0]: self.oddities},
        )


class Strip:
    """A box of one variable's grid, flattened. Iterate for its blocks."""

    def __init__(self, scan: Scan, place: Place) -> None:
        self.scan, self.place, self.box = scan, place, box_of(place)
        self.shape = tuple(high - low for low, high in place[1])
        self.width = prod(self.shape)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        return self.scan.tile.columns.weights_in(self.box)

    @cached_property
    def runs(self) -> list[tuple[int, slice]]:
        """For each stretch of adjacent columns of X: the first of them, and its span here."""
        columns, ends = self.scan.tile.columns, self.place[1]
        partial = [axis for axis, size in enumerate(columns.shape) if self.shape[axis] < size]
        cut = max(partial, default=0)
        length, inner = prod(self.shape[cut:]), [low for low, _ in ends[cut:]]
        corners = ((*outer, *inner) for outer in product(*(range(*span) for span in ends[:cut])))
        starts = (columns.offset + int(np.ravel_multi_index(at, columns.shape)) for at in corners)
        return [(start, slice(i * length, (i + 1) * length)) for i, start in enumerate(starts)]

    def _cell_of(self, column: int) -> int:
        """Its place in the variable's flattened grid."""
        start, span = self.runs[column // self.runs[0][1].stop]
        return int(start + column - span.start - self.scan.tile.columns.offset)

    def __iter__(self) -> Iterator[Block]:
        scan, tile = self.scan, self.scan.tile
        # Sketches of format 1 were made without regard to valid ranges.
        cleaner = Cleaner(self.width, scan.oddities, self._cell_of, tile.digest is Digest)
        fill = (
            None
            if tile.columns.fill is None
            else tile.columns.fill[self.box].ravel().astype(tile.dtype)
        )
        scan.digest.begin(self.runs, tile.columns.size)
        top = 0
        for batch in scan.batches:
            height = sum(part.rows.size for part in batch)
            memory = scan.reading.buffer("block", height * self.width * tile.dtype.itemsize)
            values = memory.view(tile.dtype).reshape(height, self.width)
            span, present, row = slice(top, top + height), np.zeros(height, bool), 0
            for part in batch:
                assert isinstance(part, Piece)
                own = slice(row, row + part.rows.size)
                target = values[own].reshape(part.rows.shape + self.shape)
                in_order = target.transpose(np.argsort(part.axes).tolist())
                decode(part.array, part.in_array_order(self.box), in_order, scan.reading)
                for band, cells, bad in cleaner.clean(values[own], part.packing, part.rows.ravel()):
                    patch, first = values[own][band, cells], top + row
                    rows = slice(first + band.start, first + band.stop)
                    scan.digest.add(patch, bad, rows, cells)
                    present[own][band] |= True if bad is None else ~bad.all(axis=1)
                    if bad is not None and scan.gaps is not None:
                        scan.gaps.append(gap(slice(row + band.start, row + band.stop), cells, bad))
                    if bad is not None and fill is not None:
                        np.copyto(patch, fill[cells], where=bad)
                row = own.stop
            scan.digest.add_filled(values, span)
            scan.present[span] |= present
            top = span.stop
            yield Block(values, span, present)
            scan.advance(values.nbytes)
        if cleaner.holes.any():
            scan.holes[self.place] = cleaner.holes
