"""Leading principal axes of a matrix, in memory or in row blocks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.budget import reserved
from ensketch.engine.memory import KEPT_ROWS, SEARCH_VECTORS, STREAMED_ROWS, Need, Share, require
from ensketch.engine.rows import Rows, add_up, gathered, held, loaded, rows_need, stacked
from ensketch.linalg.centred_rows import CentredRows, add_each
from ensketch.linalg.eigen import Modes, inner, iterate, leading, signs
from ensketch_storage.errors import InputError

_DIRECT = 2048  # up to this size, forming a Gram matrix beats iterating
_TOLERANCE, _STEPS, ROUGH_STEPS = 1e-5, 10, 3
_NAME = "principal-axes"


@dataclass(frozen=True)
class Principal:
    """Scores on these axes are uncorrelated over the rows fitted, and have these variances."""

    mean: Array
    axes: Array  # columns × q, orthonormal, the largest entry of each positive
    variances: Array  # divided by n − 1
    total: float  # the variance of all columns together

    def scores(self, matrix: Rows) -> Array:
        """(matrix − mean) · axes, for every row."""
        return stacked("scores", partial(_scores, self.mean, self.axes), matrix)


def principal_need(n: int, k: int, itemsize: int, q: int) -> Need:
    """For `q` axes of an n × k matrix, and their scores."""
    q = min(q, n, k)
    need = _scatter_need(k) if k <= max(_DIRECT, 4 * q) else _search_need(n, k, _search_width(q))
    if _cheaper_whole(n, k, itemsize, _search_width(q)):
        need = Need(n * k * itemsize + 32 * k * q) + _scatter_need(n)
    elif n < k and n <= _DIRECT:  # it may be in memory already
        need |= _scatter_need(n)
    return need + rows_need(n, k, itemsize) + Need(16 * n * q)


def scores_need(n: int, k: int, itemsize: int, q: int) -> Need:
    """For `principal_scores`."""
    if not _cheaper_whole(n, k, itemsize, _search_width(min(q, n, k))):
        return principal_need(n, k, itemsize, q)
    return Need(n * k * itemsize) + _scatter_need(n) + rows_need(k, n, itemsize)


def rough_need(n: int, k: int, itemsize: int, q: int) -> Need:
    """For `rough_scores`."""
    return _search_need(n, k, q) + rows_need(n, k, itemsize)


def takes_a_search(n: int, k: int, q: int) -> bool:
    """Whether an n × k matrix is too large both ways for `q` axes to come from a Gram matrix."""
    return n > _DIRECT and k > max(_DIRECT, 4 * q)


def _scatter_need(size: int) -> Need:
    """Partial sums of a square matrix wait in a tree, and its eigenvectors take copies."""
    return Need(6 * 8 * size**2, 3 * 8 * size**2)


def _search_need(n: int, k: int, width: int) -> Need:
    return Need(8 * width * (8 * k + 4 * n), 2 * 8 * width * k)


def _search_width(q: int) -> int:
    return q + max(16, q // 2)


def _cheaper_whole(n: int, k: int, itemsize: int, width: int) -> bool:
    """Whether a few long rows take less memory than a search among them would."""
    whole = n * k * itemsize + _scatter_need(n).shared
    return n <= _DIRECT < k and whole < _search_need(n, k, width).shared / 2


def principal_axes(
    matrix: Rows, q: int, rows: Array | None = None, steps: int = _STEPS
) -> Principal:
    """The leading `q` axes of the rows marked in `rows`; fewer if the rank is lower."""
    matrix = _held_unless_streamed(matrix, q)
    n, k = matrix.shape[0] if rows is None else int(np.count_nonzero(rows)), matrix.shape[1]
    if n < 2:
        raise InputError(f"Principal axes need at least 2 samples, not {n}.")
    if isinstance(matrix, np.ndarray) and n < k and n <= _DIRECT:
        return _from_samples(matrix if rows is None else matrix[rows], q)

    if k <= max(_DIRECT, 4 * q):
        origin = _origin(matrix, rows)
        sums, scatter = add_up(_NAME, partial(_scatter, origin), matrix, rows, add_each)
        scatter -= np.outer(sums, sums / n)
        values, axes = leading(scatter, q)
        return _principal(origin + sums / n, axes, values, float(np.trace(scatter)), n)
    mean, total, modes = _search(matrix, rows, n, q, _search_width(q), steps)
    # Within the span that the search found, float64 settles the axes and their variances.
    span = np.linalg.qr(modes.axes.astype("f8"))[0]
    values, rotation = leading(add_up(_NAME, partial(_score_scatter, mean, span), matrix, rows), q)
    return _principal(mean, span @ rotation, values, total, n)


def rough_scores(matrix: Rows, q: int) -> Array:
    """At most `q` series, in no unit, of which the first few lie near the leading scores."""
    rows = held(matrix, _share_for(matrix))
    return _search(rows, None, matrix.shape[0], q, q, ROUGH_STEPS)[2].scores


def principal_scores(matrix: Rows, q: int) -> tuple[Array, float]:
    """The scores on the leading `q` axes, and the total variance. Few rows need no axes."""
    matrix = _held_unless_streamed(matrix, q)
    if isinstance(matrix, np.ndarray) and 1 < len(matrix) <= min(_DIRECT, matrix.shape[1]):
        gram = _gram(matrix)
        values, vectors = leading(gram, q)
        return vectors * np.sqrt(values), float(np.trace(gram)) / (len(matrix) - 1)
    principal = principal_axes(matrix, q)
    return principal.scores(matrix), principal.total


def unit_scores(series: Array, q: int) -> tuple[Array, Array, Array]:
    """For centred series: up to `q` leading scores of length 1, the axes, and the true lengths."""
    principal = principal_axes(series, q, steps=ROUGH_STEPS)
    lengths = np.sqrt(principal.variances * (len(series) - 1))
    return series @ (principal.axes / lengths), principal.axes, lengths


def _held_unless_streamed(matrix: Rows, q: int) -> Rows:
    (n, k), width = matrix.shape, _search_width(min(q, *matrix.shape))
    search = _search_need(n, k, width)
    no_room = not SEARCH_VECTORS.holds(search.shared + search.per_task)
    if no_room and _cheaper_whole(n, k, matrix.dtype.itemsize, width):
        return loaded(matrix)
    return held(matrix, _share_for(matrix))


def _share_for(matrix: Rows) -> Share:
    """The memory for its rows: little if it is narrow, which takes one pass and not many."""
    return STREAMED_ROWS if matrix.shape[1] <= _DIRECT else KEPT_ROWS


def _origin(matrix: Rows, rows: Array | None) -> Array:
    """Sums are taken about one of the rows, so that a large offset costs no digits."""
    first = np.arange(matrix.shape[0]) == (0 if rows is None else np.argmax(rows))
    return np.asarray(gathered(matrix, first)[0], "f8")


def _search(
    matrix: Rows, rows: Array | None, n: int, q: int, width: int, steps: int
) -> tuple[Array, float, Modes]:
    """Of the `n` marked rows: the mean, the sum of squares about it, and modes in units of that.

    They are sought in the matrix's own precision, which those units keep from overflowing.
    """
    k = matrix.shape[1]
    if reserved() is None:
        what = f"Finding {q} principal axes of {k:,} features"
        require(_search_need(n, k, width), what, "project the data to a smaller k first")
    centred = CentredRows.of(matrix, np.ones(n, bool) if rows is None else rows)
    start = np.random.default_rng(0).standard_normal((k, width)).astype(matrix.dtype)
    return centred.mean, centred.total, iterate(centred.products, start, q, _TOLERANCE, steps)


def _from_samples(matrix: Array, q: int) -> Principal:
    gram = _gram(matrix)
    values, vectors = leading(gram, q)
    axes = stacked(_NAME, lambda columns: _centred(columns) @ vectors, matrix.T)
    mean = matrix.mean(axis=0, dtype="f8")
    return _principal(mean, axes / np.sqrt(values), values, float(np.trace(gram)), len(matrix))


def _gram(matrix: Array) -> Array:
    return add_up(_NAME, _column_gram, matrix.T)


def _column_gram(columns: Array) -> Array:
    centred = _centred(columns)
    return np.asarray(centred.T @ centred)


def _centred(columns: Array) -> Array:
    """`columns` are rows of the transposed matrix."""
    return np.asarray(columns - columns.mean(axis=1, dtype="f8", keepdims=True))


def _principal(mean: Array, axes: Array, values: Array, total: float, n: int) -> Principal:
    return Principal(mean, axes * signs(axes), values / (n - 1), float(total) / (n - 1))


def _scatter(origin: Array, block: Array) -> tuple[Array, Array]:
    shifted = block - origin
    return shifted.sum(axis=0), inner(shifted, shifted)


def _scores(mean: Array, axes: Array, block: Array) -> Array:
    return np.asarray((block - mean) @ axes)


def _score_scatter(mean: Array, axes: Array, block: Array) -> Array:
    scores = _scores(mean, axes, block)
    return inner(scores, scores)
