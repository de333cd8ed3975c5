"""X as it lies on disk: which part of which array holds which rows and columns."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import ceil, prod
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import DType
from ensketch.kernels.blending import Remap
from ensketch.kernels.missing import Packing
from ensketch_storage.chunked import ChunkedArray, Index, as_index

Box = tuple[slice, ...]
Rows = NDArray[np.int64]
B = TypeVar("B", bound="Band")


class Band(Protocol):
    """Rows of one variable of X: a `Piece` as it is stored, or a `Blend` of several."""

    @property
    def rows(self) -> NDArray[np.int64]: ...

    @property
    def grain(self) -> tuple[int, ...]:
        """The extent, along the axes of `rows` and of the grid, within which chunks are shared."""

    @property
    def array(self) -> ChunkedArray:
        """Of those that it reads, the one with the largest chunks."""

    @property
    def pieces(self) -> Sequence["Piece"]:
        """All that it reads."""

    @property
    def inflow(self) -> float:
        """How many stored values are read for each value of X."""

    def with_pieces(self, change: Callable[["Piece"], "Piece"]) -> "Band": ...

    def renumbered(self, change: Callable[[Rows], Rows]) -> "Band":
        """The same, as other rows of X."""

    def split(self, most_rows: int) -> Sequence["Band"]: ...

    def strips(self, shape: Sequence[int]) -> list[Box]:
        """Boxes of at most `shape` over the grid's first axes."""

    def row_reads(self, block_rows: int) -> float:
        """How often a chunk is decoded, on average, if blocks have so many rows."""

    def work_bytes(self, block_rows: int, box: Sequence[int], itemsize: int) -> int:
        """The memory that making a block takes, besides the block and the chunk."""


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
    remap: Remap | None = None
    """The way to the grid of X, if its last axes are another's. Only a `Blend` takes it."""
    inflow = 1.0

    @property
    def pieces(self) -> tuple["Piece"]:
        return (self,)

    def with_pieces(self, change: Callable[["Piece"], "Piece"]) -> "Piece":
        return change(self)

    def renumbered(self, change: Callable[[Rows], Rows]) -> "Piece":
        return replace(self, rows=change(self.rows))

    def strips(self, shape: Sequence[int]) -> list[Box]:
        return self.boxes(self.rows.ndim, shape)

    def row_reads(self, block_rows: int) -> float:
        return ceil(prod(self.grain[: self.rows.ndim]) / block_rows)

    def work_bytes(self, block_rows: int, box: Sequence[int], itemsize: int) -> int:
        return 0

    def at(self, picks: Sequence[NDArray[np.intp]]) -> "Piece":
        """The samples at these positions along each axis of `rows`."""
        pairs = zip(self.index, picks, strict=False)
        index = *(as_index(_taken(own, at)) for own, at in pairs), *self.index[len(picks) :]
        return replace(self, index=index, rows=np.asarray(self.rows[np.ix_(*picks)]))

    def behind(self, box: Box) -> Box:
        """A box of its own grid that holds all that enters this box of the grid of X."""
        if self.remap is None:
            return box
        kept = box[: -len(self.remap.shape)]
        return *kept, *[slice(None)] * (len(self.index) - self.rows.ndim - len(kept))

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


def _taken(index: Index, at: NDArray[np.intp]) -> NDArray[np.int64]:
    return index.start + index.step * at if isinstance(index, range) else index[at]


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
    pieces: tuple[tuple[Band, ...], ...]
    """For each variable."""
    n_rows: int
    dtype: DType
    digest: tuple[int, ...] | None = None
    """What a pass over unchanged data adds up to, once that is known."""
    if_changed: str = ""
    """The error to raise if a pass adds up to something else."""
    numbers: NDArray[np.int64] | None = None
    """Under which number each row enters the checksum, if not its own. Blends number theirs."""

    @property
    def n_columns(self) -> int:
        return sum(columns.size for columns in self.columns)


def typical_piece(pieces: Sequence[B]) -> B:
    """The one whose chunks are hardest to serve."""
    return max(pieces, key=lambda piece: (piece.array.decoding_bytes, prod(piece.grain)))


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


def batches(pieces: Iterable[Band], most_rows: int) -> Iterator[list[Band]]:
    """The pieces, cut and packed into groups of at most `most_rows` samples."""
    batch: list[Band] = []
    count = 0
    for part in (part for piece in pieces for part in piece.split(most_rows)):
        if count + part.rows.size > most_rows:
            yield batch
            batch, count = [], 0
        batch.append(part)
        count += part.rows.size
    yield batch
