"""The areas that two grids share, cut into patches along the chunks of the stored one."""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ensketch.engine.blends import BATCH_VALUES
from ensketch.engine.matrix import Box, Piece, box_shape
from ensketch.kernels.blending import Patch, Remap
from ensketch_storage.chunked import as_index

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Overlap:
    """`areas` is the cells of a grid of `shape` × those of one of `stored_shape`, both flat."""

    def __init__(
        self, areas: "csr_array", stored_shape: tuple[int, ...], shape: tuple[int, ...]
    ) -> None:
        self.shape, self._areas = shape, areas.tocsc()
        used = np.diff(self._areas.indptr).reshape(stored_shape)
        self._needed = [np.unique(at) for at in np.nonzero(used)]
        self._cells = np.arange(used.size).reshape(stored_shape)[np.ix_(*self._needed)]
        self._remaps: dict[str, Remap] = {}

    def applied_to(self, piece: Piece) -> Piece:
        """The piece with its `remap`, and without the rows and columns that this has no use for."""
        count = len(self._needed)
        pairs = zip(piece.index[-count:], self._needed, strict=True)
        index = *piece.index[:-count], *(as_index(np.asarray(own)[at]) for own, at in pairs)
        piece = replace(piece, index=index)
        grain = piece.grain[-count:]
        most = max(prod(grain), BATCH_VALUES // prod(piece.grain[:-count]))
        boxes = piece.boxes(len(index) - count, box_shape(self._cells.shape, grain, most))
        if (key := str(boxes)) not in self._remaps:  # the files of a run mostly share one
            self._remaps[key] = Remap(self.shape, tuple(map(self._patch, boxes)))
        return replace(piece, remap=self._remaps[key])

    def _patch(self, box: Box) -> Patch:
        areas = self._areas[:, self._cells[box].ravel()]
        targets, places = np.unique(areas.indices, return_inverse=True)
        entries = areas.data, places.astype(areas.indices.dtype), areas.indptr
        own = type(areas)(entries, (len(targets), areas.shape[1]))
        return Patch(box, targets.astype(np.intp), own.tocsr())
