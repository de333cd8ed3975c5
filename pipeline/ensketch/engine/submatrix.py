"""Matrices made from others: of fewer rows, of more, or of a sketch's own rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.blends import Blend, of_one_kind
from ensketch.engine.matrix import Band, Columns, Matrix, Piece
from ensketch.kernels.missing import Packing
from ensketch_storage.chunked import ChunkedArray


def matrix_of(array: ChunkedArray) -> Matrix:
    """A plain array of rows, in which every value counts and has the weight 1."""
    n, k = array.shape
    plain = Packing(guesses=(), absurd=np.inf)
    piece = Piece(array, (0, 1), (range(n), range(k)), np.arange(n), plain)
    return Matrix((Columns((k,), 0, np.ones(1)),), ((piece,),), n, array.dtype)


def followed_by(first: Matrix, second: Matrix) -> Matrix:
    """The rows of both, on the columns of the first."""
    pieces = []
    for columns, own, more in zip(first.columns, first.pieces, second.pieces, strict=True):
        bands = [*own, *(each.renumbered(partial(np.add, first.n_rows)) for each in more)]
        pieces.append(of_one_kind(bands, columns.shape))
    return replace(first, pieces=tuple(pieces), n_rows=first.n_rows + second.n_rows)


def around(matrix: Matrix, wanted: Array) -> tuple[Matrix, Array]:
    """A matrix of the rows marked in `wanted`, and the old number of each of its rows.

    It touches only the chunks that hold those rows, and may take other rows of them along.
    """
    found = [[part for each in own for part in wanted_parts(each, wanted)] for own in matrix.pieces]
    rows = np.unique(np.concatenate([part.rows.ravel() for own in found for part in own]))
    pieces = tuple(tuple(part.renumbered(rows.searchsorted) for part in own) for own in found)
    return replace(matrix, pieces=pieces, n_rows=len(rows)), rows


def wanted_parts(piece: Band, wanted: Array) -> Iterator[Band]:
    """Parts that hold the marked rows. Members of one chunk stay in one, to decode it once."""
    if isinstance(piece, Blend):
        yield from piece.only(wanted)
        return
    assert isinstance(piece, Piece)
    lead, marked = piece.rows.ndim, wanted[piece.rows]
    if marked.all() or not marked.any():
        yield from [piece] * bool(marked.all())
        return
    for box in piece.boxes(0, (*piece.grain[: lead - 1], piece.rows.shape[-1])):
        hits = np.nonzero(marked[box])
        places = [np.unique(hit) + span.start for hit, span in zip(hits, box, strict=True)]
        if len(hits[0]):
            yield piece.at(places)
