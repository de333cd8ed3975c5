"""Read a box of a stored array, with the help of idle threads if there are any."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ensketch.array_types import Array
from ensketch.kernels.hands import STEP_BYTES, hands, share_out
from ensketch_storage.chunked import ChunkedArray, Index
from ensketch_storage.hanging import awaiting
from ensketch_storage.reading import Reading


def decode(array: ChunkedArray, index: Sequence[Index], out: Array, reading: Reading) -> None:
    """`array.read`. Remote chunks come in one line, so they stay with the task's own thread."""
    if hands() == 1 or array.remote or out.nbytes < STEP_BYTES:
        return array.read(index, out, reading)
    edges = [_edges(array, axis, positions) for axis, positions in enumerate(index)]
    axis = max(range(len(index)), key=lambda at: len(edges[at]))
    cuts = np.unique(np.linspace(0, len(edges[axis]) - 1, hands() + 1).astype(int))

    def read(hand: int, span: slice) -> None:
        with Reading(indexes=reading.indexes) as own:
            own.absent = reading.absent
            part = [*index[:axis], index[axis][span], *index[axis + 1 :]]
            array.read(part, out[(*[slice(None)] * axis, span)], own if hand else reading)

    with awaiting(array.name):  # a helper may hang
        return share_out(read, [slice(*ends) for ends in pairwise(edges[axis][cuts].tolist())])


def _edges(array: ChunkedArray, axis: int, positions: Index) -> Array:
    """The places among the positions where another chunk begins, and both ends."""
    chunks = np.asarray(positions) // array.grain[axis]
    return np.asarray(np.r_[0, np.flatnonzero(np.diff(chunks)) + 1, len(positions)])
