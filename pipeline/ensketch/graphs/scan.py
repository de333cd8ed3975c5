"""The one block reader: within a task, a tile as strips of columns, and those as clean blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ensketch.graphs.matrix import Box, Columns, Piece, batches
from ensketch.kernels.missing import Cleaner
from ensketch_storage.reading import Reading

K = TypeVar("K")

Place = tuple[int, tuple[tuple[int, int], ...]]
"""A variable and a box of its grid, in a form that can be a key."""

_SPOT_STRIDE = 61  # every so many columns enter the digest by position, not just by value


def box_of(place: Place) -> Box:
    return tuple(slice(*ends) for ends in place[1])


def _keys(positions: NDArray[Any]) -> NDArray[np.uint64]:
    """An odd factor for each position, with no linear pattern that changes could cancel in."""
    mixed: NDArray[np.uint64] = (positions.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    mixed |= np.uint64(1)
    return mixed


def merged(a: Mapping[K, Any], b: Mapping[K, Any]) -> dict[K, Any]:
    """The union of two mappings, adding the values of the keys that they share."""
    return {**a, **b, **{key: a[key] + b[key] for key in a.keys() & b.keys()}}


@dataclass(frozen=True, eq=False)
class Tile:
    number: int
    columns: Columns
    bands: tuple[Piece, ...]
    places: tuple[Place, ...]
    block_rows: int
    dtype: np.dtype[Any]

    def batches(self) -> list[list[Piece]]:
        return list(batches(self.bands, self.block_rows))

    @property
    def rows(self) -> NDArray[np.int64]:
        """The tile's rows of X, ascending."""
        return np.sort(np.concatenate([band.rows.ravel() for band in self.bands]))

    @property
    def nbytes(self) -> int:
        width = sum(prod(high - low for low, high in ends) for _, ends in self.places)
        return width * sum(band.rows.size for band in self.bands) * self.dtype.itemsize


@dataclass(frozen=True)
class Census:
    """What a pass learns on the way. Censuses of tiles add up."""

    holes: Mapping[Place, NDArray[np.uint32]] = field(default_factory=dict)
    """How many values each column misses."""
    with_data: tuple[NDArray[np.int64], ...] = ()
    """Rows that hold some value, perhaps more than once."""
    absent: frozenset[str] = frozenset()
    digest: tuple[int, int] = (0, 0)
    """A checksum of X that does not depend on how X was cut."""

    def rows_with_data(self, n_rows: int) -> NDArray[np.int64]:
        return np.flatnonzero(np.bincount(np.concatenate(self.with_data), minlength=n_rows))

    def __add__(self, other: "Census") -> "Census":
        (a, b), (c, d) = self.digest, other.digest
        return Census(
            merged(self.holes, other.holes),
            self.with_data + other.with_data,
            self.absent | other.absent,
            ((a + c) % 2**32, (b + d) % 2**64),
        )


@dataclass(frozen=True)
class Block:
    values: NDArray[Any]
    """Unpacked but not weighted, with zero or the fill where data is missing. Free to overwrite,
    and valid until the next block."""
    span: slice
    """Its place in the scan's `rows`."""
    present: NDArray[np.bool_]
    """Which of its rows hold any data."""


class Scan:
    """Iterate for the tile's strips. `per_row` has the caller's data for each of `rows`."""

    def __init__(self, tile: Tile, reading: Reading, per_row: Any = None) -> None:
        self.tile, self.reading = tile, reading
        self.batches = tile.batches()
        self.rows = np.concatenate([part.rows.ravel() for batch in self.batches for part in batch])
        self.per_row: Any = None if per_row is None else per_row[np.argsort(np.argsort(self.rows))]
        self.present = np.zeros(len(self.rows), bool)
        self.sums = np.zeros((2, len(self.rows)), np.uint64)
        self.holes: dict[Place, NDArray[np.uint32]] = {}

    def __iter__(self) -> Iterator["Strip"]:
        return (Strip(self, place) for place in self.tile.places)

    def census(self) -> Census:
        whole, spots = (self.sums @ _keys(self.rows)).tolist()
        absent = frozenset(self.reading.absent)
        return Census(self.holes, (self.rows[self.present],), absent, (whole % 2**32, spots))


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

    def _spots(self) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """Where the digest takes a row's bits by position, in 32-bit words, and their factors."""
        tile = self.scan.tile
        stride = min(_SPOT_STRIDE, 1 + tile.columns.size // 256)
        picks = [
            (np.arange(-at % stride, span.stop - span.start, stride), at, span)
            for at, span in self.runs
        ]
        here = np.concatenate([span.start + steps for steps, _, span in picks])
        words = tile.dtype.itemsize // 4
        return (here + 1) * words - 1, _keys(np.concatenate([at + steps for steps, at, _ in picks]))

    def __iter__(self) -> Iterator[Block]:
        scan, tile = self.scan, self.scan.tile
        cleaner = Cleaner(self.width)
        fill = (
            None
            if tile.columns.fill is None
            else tile.columns.fill[self.box].ravel().astype(tile.dtype)
        )
        spots, keys = self._spots()
        top = 0
        for batch in scan.batches:
            height = sum(part.rows.size for part in batch)
            memory = scan.reading.buffer("block", height * self.width * tile.dtype.itemsize)
            values = memory.view(tile.dtype).reshape(height, self.width)
            span, present, row = slice(top, top + height), np.empty(height, bool), 0
            for part in batch:
                own = slice(row, row + part.rows.size)
                target = values[own].reshape(part.rows.shape + self.shape)
                in_order = target.transpose(np.argsort(part.axes).tolist())
                part.array.read(part.in_array_order(self.box), in_order, scan.reading)
                present[own], bit_sums = cleaner.clean(values[own], part.packing, fill)
                scan.sums[0, span][own] += bit_sums
                row = own.stop
            scan.sums[1, span] += values.view(np.uint32).take(spots, axis=1) @ keys
            scan.present[span] |= present
            top = span.stop
            yield Block(values, span, present)
        if cleaner.holes is not None:
            scan.holes[self.place] = cleaner.holes
