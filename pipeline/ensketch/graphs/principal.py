"""Leading principal axes of a matrix, in memory or in row blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np

from ensketch.graphs.budget import budget
from ensketch.graphs.progress import format_size
from ensketch.graphs.runtime import Needs, compute, map_tasks, reduce_tasks
from ensketch.kernels.eigen import Array, inner, iterate, leading, signs
from ensketch_storage.errors import InputError

Matrix = Array | da.Array

_DIRECT = 2048  # up to this size, forming a Gram matrix beats iterating
_HELD_BYTES = 256_000_000
_SLAB_BYTES = 16_000_000
_TOLERANCE, _STEPS = 1e-5, 10


@dataclass(frozen=True)
class Principal:
    """Scores on these axes are uncorrelated over the rows fitted, and have these variances."""

    mean: Array
    axes: Array  # columns × q, orthonormal, the largest entry of each positive
    variances: Array  # divided by n − 1
    total: float  # the variance of all columns together

    def scores(self, matrix: Matrix) -> Array:
        """(matrix − mean) · axes, for every row."""
        return np.vstack(map_rows("scores", partial(_scores, self.mean, self.axes), matrix))


def held(matrix: Matrix) -> Matrix:
    """The matrix as a NumPy array if it is small, so that later passes need no scheduler."""
    if isinstance(matrix, da.Array) and matrix.nbytes <= min(_HELD_BYTES, budget().free // 4):
        return np.asarray(compute(matrix)[0])
    return matrix


def map_rows(name: str, function: Callable[[Array], Any], matrix: Matrix) -> list[Any]:
    """`function` of consecutive blocks of rows."""
    if isinstance(matrix, np.ndarray):
        return [function(matrix[rows]) for rows in _slabs(matrix)]
    return map_tasks(name, function, _blocks(matrix, None))


def principal_axes(
    matrix: Matrix, q: int, rows: Array | None = None, steps: int = _STEPS
) -> Principal:
    """The leading `q` axes of the rows marked in `rows`; fewer if the rank is lower."""
    matrix = matrix if _streams(matrix) else held(matrix)
    n = matrix.shape[0] if rows is None else int(np.count_nonzero(rows))
    k = matrix.shape[1]
    if n < 2:
        raise InputError(f"Principal axes need at least 2 samples, not {n}.")
    # Sums are taken about one of the rows, so that a large offset costs no digits.
    first = matrix[0 if rows is None else int(np.argmax(rows))]
    origin = np.asarray(compute(first)[0] if isinstance(first, da.Array) else first, "f8")

    def add_up(function: Callable[[Array], tuple[Any, ...]]) -> tuple[Any, ...]:
        return _add_up(function, matrix, rows)

    if isinstance(matrix, np.ndarray) and n < k and n <= _DIRECT:
        return _from_samples(matrix if rows is None else matrix[rows], q)
    if k <= max(_DIRECT, 4 * q):
        sums, scatter = add_up(partial(_scatter, origin))
        scatter -= np.outer(sums, sums / n)
        values, axes = leading(scatter, q)
        return _principal(origin + sums / n, axes, values, float(np.trace(scatter)), n)

    sums, squares = add_up(partial(_sums, origin))
    mean = origin + sums / n

    def products(columns: Array) -> tuple[Array, Array]:
        images, scores = add_up(partial(_products, mean, columns))
        return np.vstack(scores), images

    width = q + max(16, q // 2)
    if (needed := (8 + 2 * budget().threads) * 8 * k * width) > (free := budget().free):
        raise InputError(
            f"{q} principal axes of {k:,} features need {format_size(needed)} of memory, and "
            f"{format_size(free)} is free; project the data to a smaller k first."
        )
    start = np.random.default_rng(0).standard_normal((k, width))
    modes = iterate(products, start, q, _TOLERANCE, steps)
    return _principal(mean, modes.axes, modes.values, squares - sums @ sums / n, n)


def principal_scores(matrix: Matrix, q: int, steps: int = _STEPS) -> tuple[Array, float]:
    """The scores on the leading `q` axes, and the total variance. Few rows need no axes."""
    matrix = matrix if _streams(matrix) else held(matrix)
    if isinstance(matrix, np.ndarray) and 1 < len(matrix) <= min(_DIRECT, matrix.shape[1]):
        gram = _gram(matrix, matrix.mean(axis=0, dtype="f8"))
        values, vectors = leading(gram, q)
        return vectors * np.sqrt(values), float(np.trace(gram)) / (len(matrix) - 1)
    principal = principal_axes(matrix, q, steps=steps)
    return principal.scores(matrix), principal.total


def _streams(matrix: Matrix) -> bool:
    """A tall, narrow matrix takes one pass, so holding it would only cost memory."""
    return bool(matrix.shape[1] <= _DIRECT and matrix.nbytes > 2 * _SLAB_BYTES)


def _from_samples(matrix: Array, q: int) -> Principal:
    mean = matrix.mean(axis=0, dtype="f8")
    gram = _gram(matrix, mean)
    values, vectors = leading(gram, q)
    axes = np.vstack([(matrix[:, part] - mean[part]).T @ vectors for part in _slabs(matrix.T)])
    return _principal(mean, axes / np.sqrt(values), values, float(np.trace(gram)), len(matrix))


def _gram(matrix: Array, mean: Array) -> Array:
    gram = np.zeros((len(matrix), len(matrix)))
    for columns in _slabs(matrix.T):
        centred = matrix[:, columns] - mean[columns]
        gram += centred @ centred.T
    return gram


def _principal(mean: Array, axes: Array, values: Array, total: float, n: int) -> Principal:
    return Principal(mean, axes * signs(axes), values / (n - 1), float(total) / (n - 1))


def _slabs(matrix: Array) -> list[slice]:
    step = max(64, _SLAB_BYTES // (8 * matrix.shape[1]))
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def _blocks(matrix: da.Array, rows: Array | None) -> list[Needs]:
    matrix = matrix.rechunk({1: -1})
    graph = dict(matrix.__dask_graph__())
    block_keys: list[Any] = matrix.__dask_keys__()
    ends = np.cumsum(matrix.chunks[0])
    marks = [None] * len(ends) if rows is None else np.split(rows, ends[:-1])
    return [
        Needs(itemgetter(0) if mark is None else partial(_marked, mark), keys, [graph])
        for keys, mark in zip(block_keys, marks, strict=True)
        if mark is None or mark.any()
    ]


def _marked(mark: Array, blocks: list[Array]) -> Array:
    return np.asarray(blocks[0][mark])


def _add_up(
    function: Callable[[Array], tuple[Any, ...]], matrix: Matrix, rows: Array | None
) -> tuple[Any, ...]:
    """The sum of `function` over blocks of rows. Lists in its result are joined in row order."""
    if isinstance(matrix, da.Array):
        per_block = partial(_add_up, function, rows=None)
        return reduce_tasks("principal-axes", per_block, _blocks(matrix, rows), _add)
    total: tuple[Any, ...] = ()
    for slab in _slabs(matrix):
        part = function(matrix[slab] if rows is None else matrix[slab][rows[slab]])
        total = _add(total, part) if total else part
    return total


def _add(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(left, right, strict=True))


def _scatter(origin: Array, block: Array) -> tuple[Array, Array]:
    shifted = block - origin
    return shifted.sum(axis=0), inner(shifted, shifted)


def _sums(origin: Array, block: Array) -> tuple[Array, float]:
    shifted = block - origin
    # Not BLAS, whose dot product changes in its last bits with the number of threads.
    return shifted.sum(axis=0), float(np.einsum("ij,ij->", shifted, shifted))


def _products(mean: Array, columns: Array, block: Array) -> tuple[Array, list[Array]]:
    centred = block - mean
    scores = centred @ columns
    return centred.T @ scores, [scores]


def _scores(mean: Array, axes: Array, block: Array) -> Array:
    return np.asarray((block - mean) @ axes)
