"""Stored rows, and R, as Dask arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task
from dask.typing import Key
from numpy.typing import DTypeLike

from ensketch.array_types import Array
from ensketch.kernels.operators import Kernel
from ensketch_storage.chunked import ChunkedArray, as_index
from ensketch_storage.objects import MemoryArray
from ensketch_storage.reading import Reading

if TYPE_CHECKING:
    import dask.array as da

_OPERATOR_CHUNK_VALUES = 2_000_000


def read_rows(array: ChunkedArray, rows: Sequence[int] | Array) -> Array:
    """These rows of a stored matrix, read now."""
    out = np.empty((len(rows), array.shape[1]), array.dtype)
    index = rows if isinstance(rows, range) else as_index(np.asarray(rows))
    with Reading() as reading:
        array.read([index, range(array.shape[1])], out, reading)
    return out


def lazy_rows(array: ChunkedArray, height: int) -> "da.Array":
    """A stored matrix as a Dask array, with `height` rows in a block."""

    def node(key: Key, rows: range) -> object:
        if isinstance(array, MemoryArray):
            return DataNode(key, array.values[rows.start : rows.stop])
        return Task(key, partial(read_rows, array, rows))

    return _by_rows("read-sketch", array.shape, height, array.dtype, node)


def lazy_operator(kernel: Kernel, d: int) -> "da.Array":
    """R for d features as a Dask array, whose blocks are regenerated when they are used."""

    def node(key: Key, rows: range) -> object:
        return Task(key, kernel.rows, rows.start, rows.stop)

    return _by_rows(
        "random-matrix", (d, kernel.k), max(1, _OPERATOR_CHUNK_VALUES // kernel.k), float, node
    )


def _by_rows(
    name: str,
    shape: tuple[int, ...],
    height: int,
    dtype: DTypeLike,
    node: Callable[[Key, range], object],
) -> "da.Array":
    import dask.array

    layer = f"{name}-{uuid4().hex}"
    spans = [range(top, min(top + height, shape[0])) for top in range(0, shape[0], height)]
    graph = {(layer, i, 0): node((layer, i, 0), rows) for i, rows in enumerate(spans)}
    chunks = tuple(map(len, spans)), (shape[1],)
    return dask.array.Array(graph, layer, chunks, meta=np.empty((0, 0), dtype))
