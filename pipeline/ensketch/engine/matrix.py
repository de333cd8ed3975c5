"""X as it lies on disk: which part of which array holds which rows and columns."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import prod

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import DType
from ensketch.kernels.missing import Packing
from ensketch_storage.chunked import ChunkedArray, Index

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Piece:
    """Samples of one variable from one array. Its axes are those of `rows`, then the grid's."""

    array: ChunkedArray
    axes: tuple[int, ...]
    """The array's axis behind each of ours."""
    index: tuple[Index, ...]
    rows: NDArray[np.int64]
    """The row of X for each sample."""
    packing: Packing

    @cached_property
    def grain(self) -> tuple[int, ...]:
        """How many of our positions one chunk holds along each axis."""
        grain = self.array.grain
        steps = [abs(index.step) if isinstance(index, range) else 1 for index in self.index]
        sizes = zip(self.axes, self.index, steps, strict=True)
        return tuple(min(len(index), -(-grain[axis] // step)) for axis, index, step in sizes)

    def in_array_order(self, box: Box) -> list[Index]:
        """The array's own indexes for our samples within a box of the grid."""
        lead = self.rows.ndim
        grid = (index[part] for index, part in zip(self.index[lead:], box, strict=True))
        ours = [*self.index[:lead], *grid]
        return [ours[axis] for axis in np.argsort(self.axes)]

    def boxes(self, first_axis: int, shape: Sequence[int]) -> list[Box]:
        """Boxes of at most `shape` over consecutive axes, cut at the edges of chunks."""
        return list(product(*(self._cuts(first_axis + i, size) for i, size in enumerate(shape))))

    def split(self, most_rows: int) -> list["Piece"]:
        lead = self.rows.ndim
        if self.rows.size <= most_rows:
            return [self]
        parts = []
        for box in self.boxes(0, box_shape(self.rows.shape, self.grain[:lead], most_rows)):
            samples = (index[part] for index, part in zip(self.index, box, strict=False))
            parts.append(replace(self, index=(*samples, *self.index[lead:]), rows=self.rows[box]))
        return parts

    def _cuts(self, axis: int, length: int) -> list[slice]:
        index = self.index[axis]

        def chunk_at(position: int) -> int:
            return self.array.chunk_of(self.axes[axis], int(index[position]))

        edges = [0]
        while (start := edges[-1]) + length < len(index):
            beyond = chunk_at(start + length)
            kept = bisect_left(range(length), True, key=lambda i: chunk_at(start + i) == beyond)
            edges.append(start + (kept or length))
        return [slice(*ends) for ends in pairwise([*edges, len(index)])]


@dataclass(frozen=True, eq=False)
class Columns:
    """One variable's columns of X: its grid, flattened, starting at `offset`."""

    shape: tuple[int, ...]
    offset: int
    weights: NDArray[np.float64]
    """Broadcasts to the grid. Zero where a cell is not in use."""
    fill: NDArray[np.float64] | None = None
    """What stands in for missing values; zero otherwise."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def weights_in(self, box: Box) -> NDArray[np.float64]:
        return np.broadcast_to(self.weights, self.shape)[box].reshape(-1)


@dataclass(frozen=True, eq=False)
class Matrix:
    columns: tuple[Columns, ...]
    pieces: tuple[tuple[Piece, ...], ...]
    """For each variable."""
    n_rows: int
    dtype: DType
    digest: tuple[int, ...] | None = None
    """What a pass over unchanged data adds up to, once that is known."""
    if_changed: str = ""
    """The error to raise if a pass adds up to something else."""

    @property
    def n_columns(self) -> int:
        return sum(columns.size for columns in self.columns)


def box_shape(sizes: Sequence[int], grain: Sequence[int], limit: int) -> tuple[int, ...]:
    """A large box of at most `limit` items: whole chunks if one fits, and last axes first."""
    shape = list(grain)
    for axis in range(len(shape)):
        allowed = max(1, limit // prod(shape[axis + 1 :]))
        if shape[axis] > allowed:
            shape[axis] = -(-shape[axis] // -(-shape[axis] // allowed))
        limit = max(1, limit // shape[axis])
    if shape != list(grain):
        return tuple(shape)
    for axis in reversed(range(len(shape))):
        shape[axis] = min(sizes[axis], grain[axis] * limit)
        limit = limit * grain[axis] // shape[axis] if shape[axis] == sizes[axis] else 1
    return tuple(shape)


def batches(pieces: Iterable[Piece], most_rows: int) -> Iterator[list[Piece]]:
    """The pieces, cut and packed into groups of at most `most_rows` samples."""
    batch: list[Piece] = []
    count = 0
    for part in (part for piece in pieces for part in piece.split(most_rows)):
        if count + part.rows.size > most_rows:
            yield batch
            batch, count = [], 0
        batch.append(part)
        count += part.rows.size
    yield batch
