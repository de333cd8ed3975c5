"""The variance of an ensemble, split into the members' offsets, a shared signal and noise."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
from scipy import sparse

from ensketch.array_types import Array
from ensketch.engine.rows import Rows, gathered

SLAB_VALUES = 4_000_000


@dataclass(frozen=True)
class Split:
    """Variances of all components together."""

    forced: float
    """Unbiased, and so below zero half of the time if there is no forcing."""
    internal: float
    between: float
    """Of the offsets."""
    offsets: Array
    """Member × component: what to take from each member, so that all share one mean of zero."""


def indicator(groups: Array, count: int = 0) -> sparse.csr_array:
    """Group × sample, which sums the samples of each group. Groups are numbered from 0."""
    shape = max(count, groups.max() + 1), len(groups)
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape)


def group_means(values: Array, groups: Array) -> Array:
    """The mean row of each group, or zeros for one that is empty."""
    sizes = np.maximum(np.bincount(groups), 1)
    return np.asarray(indicator(groups) @ values / sizes[:, None])


def split_variance(matrix: Rows, members: Array, times: Array) -> Split:
    """A two-way analysis of variance, from one pass. Members need not cover the same times."""
    (n, k), lengths, counts = matrix.shape, np.bincount(members), np.bincount(times)
    sums, departures = np.zeros((2, len(lengths), k))
    origin, total, within_times = None, 0.0, 0.0
    slabs = (np.cumsum(counts) * k // SLAB_VALUES)[times]
    for slab in np.unique(slabs):
        rows = slabs == slab
        values = gathered(matrix, rows).astype("f8")
        origin = values[0].copy() if origin is None else origin
        values -= origin
        by_member, when = indicator(members[rows], len(lengths)), times[rows] - times[rows].min()
        sums += by_member @ values
        total += np.einsum("ij,ij->", values, values)
        values -= group_means(values, when)[when]
        departures += by_member @ values
        within_times += np.einsum("ij,ij->", values, values)

    present = indicator(members) @ indicator(times).T
    normal = np.diag(lengths) - (present / counts @ present.T).toarray()
    offsets, _, rank, _ = np.linalg.lstsq(normal, departures, rcond=1e-10)
    residual = max(0, within_times - np.einsum("ij,ij->", offsets, departures))
    within_members = total - np.einsum("ij,ij->", sums, sums / lengths[:, None])
    internal = residual / max(1, n - len(counts) - rank)
    offsets -= lengths @ offsets / n
    return Split(
        float(within_members / (n - len(lengths)) - internal),
        float(internal),
        float(lengths @ np.square(offsets).sum(axis=1) / n),
        offsets + origin + sums.sum(axis=0) / n,
    )


def without_offsets(matrix: da.Array, members: Array, offsets: Array) -> da.Array:
    """The rows less their member's offset, lazily."""
    own = da.from_array(members[:, None], (matrix.chunks[0], 1), name=False)
    less: da.Array = da.map_blocks(
        _less, matrix, own, offsets=offsets, meta=np.empty((0, 0), matrix.dtype)
    )
    return less


def _less(block: Array, members: Array, offsets: Array) -> Array:
    return np.asarray(block - offsets.astype(block.dtype)[members[:, 0]])
