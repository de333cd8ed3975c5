"""X·R for a plain matrix in which every value counts: no masks, weights or fill values."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ensketch.engine.budget import local_threads
from ensketch.engine.runtime import map_tasks
from ensketch.kernels.fourier import Fourier
from ensketch.kernels.operators import Rule
from ensketch_storage.errors import InputError

_COPY_VALUES = 4_000_000


def project_array(rule: Rule, x: Any) -> NDArray[Any]:
    """A NumPy or CSR array of floats, with a band of rows for each thread."""
    out = np.zeros((x.shape[0], rule.k), x.dtype)
    height = -(-len(out) // local_threads())

    def band(top: int) -> None:
        _add(rule, x[top : top + height], 0, out[top : top + height])

    map_tasks("project", band, range(0, len(out), height))
    return out


def project_lazily(rule: Rule, x: da.Array) -> da.Array:
    """Each block gives its share of its rows' product, and the shares are summed."""
    if x.numblocks[1] > 1 and max(x.chunks[1]) < rule.k:  # or a share would outgrow its block
        x = x.rechunk({1: max(x.chunks[1]) * -(-rule.k // max(x.chunks[1]))})
    starts = da.from_array(np.cumsum([0, *x.chunks[1][:-1]]), 1)
    shares: da.Array = da.blockwise(
        partial(_share, rule),
        "ijk",
        *(x, "ij", starts, "j"),
        new_axes={"k": rule.k},
        adjust_chunks={"j": 1},
        align_arrays=False,
        meta=np.empty((0, 0, 0), x.dtype),
        token="project",
    )
    product: da.Array = shares.sum(axis=1)
    return product


def _share(rule: Rule, block: Any, start: NDArray[np.int64]) -> NDArray[Any]:
    out = np.zeros((block.shape[0], rule.k), block.dtype)
    if len(out):
        _add(rule, np.ma.filled(block, np.nan), int(start[0]), out)
    return out[:, None]


def _add(rule: Rule, x: Any, start: int, out: NDArray[Any]) -> None:
    sparse = scipy.sparse.issparse(x)
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(rule, Fourier) and not sparse:  # the one rule that leaves its input alone
            rule.bind(start, np.ones(x.shape[1], out.dtype))(x, out)
        else:
            width = min(x.shape[1], max(rule.k, _COPY_VALUES // len(out)))
            height = max(1, _COPY_VALUES // width)
            for left in range(0, x.shape[1], width):
                strip = x[:, left : left + width]
                add = rule.bind(start + left, np.ones(strip.shape[1], out.dtype))
                for top in range(0, len(out), height):
                    tile = strip[top : top + height]
                    add(tile.toarray() if sparse else tile.copy(), out[top : top + height])
    if not np.isfinite([out.min(), out.max()]).all():
        raise InputError("Input X contains NaN, infinity or values too large for its dtype.")
