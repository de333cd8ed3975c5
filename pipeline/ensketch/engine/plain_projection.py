"""X·R for a plain matrix in which every value counts: no masks, weights or fill values."""

from functools import partial

import dask.array as da
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.budget import local_threads
from ensketch.engine.operator import Operator
from ensketch.engine.runtime import map_tasks
from ensketch.kernels.fourier import Fourier
from ensketch_loops.compiling import has_plain_rows
from ensketch_storage.errors import InputError

_COPY_VALUES = 4_000_000


def project_array(operator: Operator, x: Array | scipy.sparse.csr_array) -> Array:
    """x·R for a NumPy or CSR array of floats. Each thread takes a band of rows."""
    out = np.zeros((x.shape[0], operator.k), x.dtype)
    height = -(-len(out) // local_threads())

    def band(top: int) -> None:
        _add(operator, x[top : top + height], 0, out[top : top + height])

    map_tasks("project", band, range(0, len(out), height))
    return out


def project_lazily(operator: Operator, x: da.Array) -> da.Array:
    """x·R as a Dask array. Each block gives a share of its rows' product, and those are summed."""
    if x.numblocks[1] > 1 and max(x.chunks[1]) < operator.k:  # or a share would outgrow its block
        x = x.rechunk({1: max(x.chunks[1]) * -(-operator.k // max(x.chunks[1]))})
    starts = da.from_array(np.cumsum([0, *x.chunks[1][:-1]]), 1)
    shares: da.Array = da.blockwise(
        partial(_share, operator, x.dtype),
        "ijk",
        *(x, "ij", starts, "j"),
        new_axes={"k": operator.k},
        adjust_chunks={"j": 1},
        align_arrays=False,
        meta=np.empty((0, 0, 0), x.dtype),
        token="project",
    )
    product: da.Array = shares.sum(axis=1)
    return product


def _share(operator: Operator, dtype: DType, block: Array, start: NDArray[np.int64]) -> Array:
    out = np.zeros((block.shape[0], operator.k), dtype)
    if len(out):
        _add(operator, np.ma.filled(block.astype(dtype, copy=False), np.nan), int(start[0]), out)
    return out[:, None]


def _add(operator: Operator, x: Array | scipy.sparse.csr_array, start: int, out: Array) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(operator.kernel, Fourier) and isinstance(x, np.ndarray) and has_plain_rows(x):
            # Only this kernel leaves its input alone, and so needs no copies.
            operator.kernel.bind(start, np.ones(x.shape[1], out.dtype))(x, out)
        else:
            width = min(x.shape[1], max(operator.k, _COPY_VALUES // len(out)))
            height = max(1, _COPY_VALUES // width)
            for left in range(0, x.shape[1], width):
                strip = x[:, left : left + width]
                add = operator.kernel.bind(start + left, np.ones(strip.shape[1], out.dtype))
                for top in range(0, len(out), height):
                    tile = strip[top : top + height]
                    add(
                        tile.copy() if isinstance(tile, np.ndarray) else tile.toarray(),
                        out[top : top + height],
                    )
    if not np.isfinite([out.min(), out.max()]).all():
        raise InputError("Input X contains NaN, infinity or values too large for its dtype.")
