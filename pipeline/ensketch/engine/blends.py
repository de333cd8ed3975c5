"""Rows of X that are made of stored samples: means over time, perhaps on another grid."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import prod

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.matrix import Band, Box, Piece, Rows, typical_piece
from ensketch_storage.chunked import ChunkedArray

BATCH_VALUES = 1 << 20
"""Stored values that are read and summed at once, unless a chunk holds more."""


@dataclass(frozen=True, eq=False)
class Term:
    """Stored samples, whose `piece.rows` number them among all that are stored."""

    piece: Piece
    into: Rows
    """The row of X that each enters."""
    shares: NDArray[np.float64]
    """Its weight there, beside the others."""

    @classmethod
    def alone(cls, piece: Piece) -> "Term":
        """Each sample as a row of its own."""
        return cls(piece, piece.rows, np.ones(piece.rows.shape))

    def where(self, wanted: NDArray[np.bool_]) -> Iterator["Term"]:
        for picks in outer_products(wanted):
            at = np.ix_(*picks)
            yield Term(self.piece.at(picks), np.asarray(self.into[at]), np.asarray(self.shares[at]))


@dataclass(frozen=True, eq=False)
class Blend:
    """A `Band` whose rows are weighted means of its terms' samples."""

    rows: Rows
    groups: Rows
    """For each row, an ascending number that it has in common with all that share its chunks."""
    terms: tuple[Term, ...]
    shape: tuple[int, ...]
    """Of the variable's grid in X."""
    stand_in: float | None
    """What a missing stored value counts as. With None it is left out of the means."""
    sharing: int
    """The most rows that one chunk enters."""

    @property
    def pieces(self) -> list[Piece]:
        return [term.piece for term in self.terms]

    def with_pieces(self, change: Callable[[Piece], Piece]) -> "Blend":
        terms = (replace(term, piece=change(term.piece)) for term in self.terms)
        return replace(self, terms=tuple(terms))

    def renumbered(self, change: Callable[[Rows], Rows]) -> "Blend":
        terms = (replace(term, into=change(term.into)) for term in self.terms)
        return replace(self, rows=change(self.rows), terms=tuple(terms))

    def only(self, wanted: NDArray[np.bool_]) -> list["Blend"]:
        """The blend of those rows of X that are marked, if it has any."""
        own = wanted[self.rows]
        terms = tuple(part for term in self.terms for part in term.where(wanted[term.into]))
        return [replace(self, rows=self.rows[own], groups=self.groups[own], terms=terms)] * bool(
            terms
        )

    @cached_property
    def typical(self) -> Piece:
        return typical_piece(self.pieces)

    @property
    def array(self) -> ChunkedArray:
        return self.typical.array

    @cached_property
    def _kept_axes(self) -> int:
        """How many of the grid's axes no term remaps."""
        remapped = (len(each.remap.shape) for each in self.pieces if each.remap)
        return len(self.shape) - max(remapped, default=0)

    @cached_property
    def grain(self) -> tuple[int, ...]:
        kept = self.typical.grain[self.typical.rows.ndim :][: self._kept_axes]
        return int(np.bincount(self.groups).max()), *kept, *self.shape[self._kept_axes :]

    @cached_property
    def averages(self) -> bool:
        """Whether some row is made of several stored samples."""
        return sum(term.into.size for term in self.terms) > len(self.rows)

    @cached_property
    def inflow(self) -> float:
        stored = sum(prod(map(len, each.index)) for each in self.pieces)
        return stored / (len(self.rows) * prod(self.shape))

    def strips(self, shape: Sequence[int]) -> list[Box]:
        kept = self._kept_axes
        sizes = zip(self.shape[kept:], shape[kept:], strict=True)
        cuts = [[slice(*ends) for ends in pairwise([*range(0, n, step), n])] for n, step in sizes]
        return [(*a, *b) for a in self.typical.strips(shape[:kept]) for b in product(*cuts)]

    def row_reads(self, block_rows: int) -> float:
        return 1 if block_rows >= self.grain[0] else 1 + (self.sharing - 1) / block_rows

    def stored_width(self, box: Sequence[int]) -> int:
        """The most stored cells of one sample that are read at once for a strip of this shape."""
        return prod(box[: self._kept_axes]) * self._widest_patch

    @cached_property
    def _widest_patch(self) -> int:
        remaps = {each.remap for each in self.pieces}
        whole = prod(self.shape[self._kept_axes :])
        widths = ([p.areas.shape[1] for p in each.patches] if each else [whole] for each in remaps)
        return int(max(map(max, widths)))

    def rows_at_once(self, box: Sequence[int]) -> int:
        """How many rows are summed together: few, but all that share a chunk."""
        return max(self.grain[0], BATCH_VALUES // max(self.stored_width(box), prod(box)))

    def work_bytes(self, block_rows: int, box: Sequence[int], itemsize: int) -> int:
        width, rows = self.stored_width(box), min(block_rows, self.rows_at_once(box))
        stored = max(BATCH_VALUES, width * prod(self.typical.grain[: self.typical.rows.ndim]))
        sums = 24 * rows * width if self.averages else 0
        spread = 8 * min(rows * prod(box), rows * width if self.averages else 4 * stored)
        totals = (2 * (8 if self.averages else itemsize) + 1) * rows * prod(box)
        return (itemsize + 3) * stored + 8 * BATCH_VALUES + sums + 2 * spread + totals + 32 * width

    def split(self, most_rows: int) -> list["Blend"]:
        """Blends of at most so many rows, cut between groups where those are small enough."""
        if len(self.rows) <= most_rows:
            return [self]
        starts, edges = np.flatnonzero(np.diff(self.groups, prepend=-1)), [0]
        while (reach := edges[-1] + most_rows) < len(self.rows):
            start = int(starts[np.searchsorted(starts, reach, "right") - 1])
            edges.append(start if start > edges[-1] else reach)
        terms: list[list[Term]] = [[] for _ in edges]
        for term in self.terms:
            owner = np.searchsorted(edges, self.places_of(term.into), "right") - 1
            for number in np.unique(owner):
                terms[number] += term.where(owner == number)
        spans = (slice(*ends) for ends in pairwise([*edges, len(self.rows)]))
        return [
            replace(self, rows=self.rows[span], groups=self.groups[span], terms=tuple(own))
            for span, own in zip(spans, terms, strict=True)
        ]

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self.rows)

    def places_of(self, rows: Rows) -> NDArray[np.intp]:
        """Where these rows of X are in `self.rows`."""
        return self._order[np.searchsorted(self.rows, rows, sorter=self._order)]


def terms_of(bands: Sequence[Band]) -> Iterator[Term]:
    """Each stored piece, with the rows of X that it enters."""
    for band in bands:
        yield from band.terms if isinstance(band, Blend) else map(Term.alone, band.pieces)


def of_one_kind(bands: Sequence[Band], shape: tuple[int, ...]) -> tuple[Band, ...]:
    """The bands of a variable, all as blends if any needs to be one: a tile reads one kind."""
    if all(isinstance(band, Piece) and not band.remap for band in bands):
        return tuple(bands)
    found: list[Band] = []
    for band in bands:
        if isinstance(band, Piece):
            rows = np.sort(band.rows, axis=None)
            term = Term.alone(band.renumbered(rows.searchsorted))
            found += (each.renumbered(rows.take) for each in blends([term], rows, shape, None))
        else:
            found.append(band)
    return tuple(found)


def blends(
    terms: Sequence[Term], times: Array, shape: tuple[int, ...], stand_in: float | None
) -> tuple[Blend, ...]:
    """One blend for each set of terms that enter the same rows. `times` has a key for each row."""
    n = len(times)
    into = np.concatenate([term.into.ravel() for term in terms])
    owner = np.repeat(np.arange(len(terms)), [term.into.size for term in terms])
    chunks = [_chunk_numbers(term.piece).ravel() for term in terms]
    chunk = np.concatenate(chunks) + np.cumsum([0, *(each.max() + 1 for each in chunks)])[owner]
    family, group = _linked(into, owner, n), _linked(into, chunk, n)
    sharing = int(np.bincount(np.unique(chunk * n + into) // n).max())
    members = defaultdict(list)
    for term in terms:
        members[family[term.into.flat[0]]].append(term)
    order = np.lexsort((times, group, family))
    return tuple(
        Blend(rows, group[rows], tuple(members[family[rows[0]]]), shape, stand_in, sharing)
        for rows in np.split(order, np.flatnonzero(np.diff(family[order])) + 1)
    )


def _chunk_numbers(piece: Piece) -> Rows:
    """For each sample, a number that it has in common with those in the same chunks."""
    numbers, array = np.zeros((), np.int64), piece.array
    for axis, index in zip(piece.axes[: piece.rows.ndim], piece.index, strict=False):
        positions = np.asarray(index)
        if array.decoding_bytes:
            chunks = np.array([array.chunk_of(axis, at) for at in positions.tolist()])
        else:  # any part of it can be read alone
            chunks = positions // array.grain[axis]
        distinct, own = np.unique(chunks, return_inverse=True)
        numbers = np.add.outer(numbers * len(distinct), own)
    return numbers


def _linked(rows: Rows, links: Rows, n: int) -> Rows:
    """For each of n rows, a number that it shares with all that some chain of links joins it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = n + int(links.max()) + 1
    graph = coo_array((np.ones(len(rows), bool), (rows, n + links)), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1][:n], np.int64)


def outer_products(wanted: NDArray[np.bool_]) -> Iterator[tuple[NDArray[np.intp], ...]]:
    """Positions along each axis, whose outer products together hold just what is wanted."""
    if wanted.ndim < 2:
        if wanted.any():
            yield np.nonzero(wanted) if wanted.ndim else ()
        return
    alike = defaultdict(list)
    for position, rest in enumerate(wanted):
        alike[rest.tobytes()].append(position)
    for positions in alike.values():
        for picks in outer_products(wanted[positions[0]]):
            yield np.array(positions), *picks
