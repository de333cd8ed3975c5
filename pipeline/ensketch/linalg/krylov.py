"""Axes that span a wide matrix's leading variance, from a fixed and small number of passes.

They serve where the span matters and single axes do not: for whitening, as channels, or as a guess.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.rows import Rows, add_up, gathered, thinned
from ensketch.engine.threads import own_threads
from ensketch.linalg.eigen import inner, leading, orthonormal, signs
from ensketch.linalg.principal import Principal, add_each

_BLOCKS = 5  # in the Krylov basis, one from each pass
_LEAST_WIDTH = 16  # of a block
_SLAB_VALUES, _SLAB_ROWS = 2_000_000, 64
_STIRRING = 0.1  # of the rows that start the search, which may lack some direction altogether
_Pair = TypeVar("_Pair", bound=tuple[Array, object])


def spanning_axes(matrix: Rows, q: int, rows: Array) -> tuple[Principal, Array]:
    """Up to `q` axes of the marked rows, and those rows' scores on them, in the rows' precision.

    The other rows of `matrix` do not change a bit of either.
    """
    n, rng, dtype = int(rows.sum()), np.random.default_rng(0), matrix.dtype
    picked = gathered(matrix, thinned(rows, max(_LEAST_WIDTH, q // 2), rng))
    origin = picked[0].astype("f8")
    sums, squares = _add_up(partial(_sums, origin), matrix, rows)
    mean, total = origin + sums / n, max(0.0, float(squares - sums @ sums / n))
    # In units of the total, so that no product overflows.
    centre, scale = mean.astype(dtype), total**-0.5 if total > 0 else 1.0
    block = (picked - mean).T * scale
    block += rng.standard_normal(block.shape) * (_STIRRING / np.sqrt(n * len(block)))
    basis, scores = (np.empty((size, _BLOCKS * len(picked)), dtype, "F") for size in (len(mean), n))
    done = 0
    for left in reversed(range(_BLOCKS)):
        if not (block := orthonormal(block.astype(dtype), basis[:, :done])).size:
            break
        new = slice(done, done := done + block.shape[1])
        images, parts = _add_up(partial(_products, centre, block * scale, left > 0), matrix, rows)
        basis[:, new], scores[:, new] = block, np.vstack(parts)
        block = images.T * scale
    basis, scores = basis[:, :done], scores[:, :done]
    scores -= scores.mean(axis=0, dtype="f8").astype(dtype)  # what rounding the centre left
    values, rotation = leading(inner(scores, scores), q)
    axes = basis @ rotation.astype(dtype)
    flip = signs(axes)
    found = Principal(mean, axes * flip, values * total / (n - 1), total / (n - 1))
    return found, scores @ (rotation * flip / scale).astype(dtype)


def _add_up(function: Callable[[Array], _Pair], matrix: Rows, rows: Array) -> _Pair:
    """`function` gets slabs of the marked rows, which it may overwrite."""
    if not isinstance(matrix, np.ndarray):
        return add_up("principal-axes", partial(_on_a_copy, function), matrix, rows, add_each)
    index, step = np.flatnonzero(rows), max(_SLAB_ROWS, _SLAB_VALUES // matrix.shape[1])
    slabs = (index[start : start + step] for start in range(0, len(index), step))
    with own_threads() as pool:
        return reduce(add_each, pool.map(lambda slab: function(matrix[slab]), slabs))


def _on_a_copy(function: Callable[[Array], _Pair], slab: Array) -> _Pair:
    return function(slab.copy())


def _sums(origin: Array, slab: Array) -> tuple[Array, float]:
    slab -= origin.astype(slab.dtype)
    return slab.sum(axis=0, dtype="f8"), float(np.einsum("ij,ij->", slab, slab, dtype="f8"))


def _products(centre: Array, block: Array, back: bool, slab: Array) -> tuple[Array, list[Array]]:
    slab -= centre
    scores = slab @ block
    return scores.T @ slab if back else np.zeros((0, 0), slab.dtype), [scores]
