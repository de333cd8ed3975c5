"""Axes that span a wide matrix's leading variance, from a fixed and small number of passes.

They serve where the span matters and single axes do not: for whitening, as channels, or as a guess.
"""

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.rows import Rows, gathered, thinned
from ensketch.linalg.centred_rows import CentredRows
from ensketch.linalg.eigen import inner, leading, orthonormal, signs
from ensketch.linalg.principal import Principal

_BLOCKS = 5  # in the Krylov basis, one from each pass
_LEAST_WIDTH = 16  # of a block
_STIRRING = 0.1  # of the rows that start the search, which may lack some direction altogether


def spanning_axes(matrix: Rows, q: int, rows: Array) -> tuple[Principal, Array]:
    """Up to `q` axes of the marked rows, and those rows' scores on them, in the rows' precision.

    The other rows of `matrix` do not change a bit of either.
    """
    n, rng, dtype = int(rows.sum()), np.random.default_rng(0), matrix.dtype
    picked = gathered(matrix, thinned(rows, max(_LEAST_WIDTH, q // 2), rng))
    centred = CentredRows.of(matrix, rows)
    mean, total, scale = centred.mean, centred.total, centred.scale
    block = (picked - mean).T * scale
    block += rng.standard_normal(block.shape) * (_STIRRING / np.sqrt(n * len(block)))
    basis, scores = (np.empty((size, _BLOCKS * len(picked)), dtype, "F") for size in (len(mean), n))
    done = 0
    for left in reversed(range(_BLOCKS)):
        if not (block := orthonormal(block.astype(dtype), basis[:, :done])).size:
            break
        new = slice(done, done := done + block.shape[1])
        basis[:, new] = block
        scores[:, new], block = centred.products(block, back=left > 0)
    basis, scores = basis[:, :done], scores[:, :done]
    scores -= scores.mean(axis=0, dtype="f8").astype(dtype)  # what rounding the centre left
    values, rotation = leading(inner(scores, scores), q)
    axes = basis @ rotation.astype(dtype)
    flip = signs(axes)
    found = Principal(mean, axes * flip, values * total / (n - 1), total / (n - 1))
    return found, scores @ (rotation * flip / scale).astype(dtype)
