"""Coordinates that lie along a part's sample dimensions, read at the rows of X."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.engine.matrix import Piece
from ensketch.ensemble.parts import Part


def row_indexes(
    pieces: Sequence[Piece], parts: Sequence[Part]
) -> Iterator[tuple[Piece, Part, dict[str, Array]]]:
    """Each piece, its part, and the stored positions along each dimension of `piece.rows`."""
    owners = {id(part.array): part for part in parts}
    for piece in pieces:
        part = owners[id(piece.array)]
        dims = [part.variable.dims[axis] for axis in piece.axes[: piece.rows.ndim]]
        yield piece, part, dict(zip(dims, map(np.asarray, piece.index), strict=False))


def at_rows(table: xr.Variable, index: Mapping[str, Array]) -> Array:
    """A table on some of the index's dimensions, shaped to broadcast over its piece's rows."""
    return np.asarray(table.isel(index, missing_dims="ignore").set_dims(list(index)).values)
