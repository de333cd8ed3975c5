"""Exact squared distances between rows."""

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.loops.compiling import compiled, has_plain_rows, lanes_of
from ensketch.loops.values import Row, Table, loop, vectors

_CLOSE = 1e-6  # of the squared norms: below it, a Gram matrix has lost too many digits
_TILE_VALUES = 1 << 16


def squared_distances(
    a: Array, b: Array, weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """‖(aᵢ − bⱼ)·weights‖² to about ten digits, and exactly zero for equal rows."""
    same = a is b
    weights = np.ones(a.shape[1]) if weights is None else weights
    products, norms_a, norms_b = np.zeros((len(a), len(b))), np.zeros(len(a)), np.zeros(len(b))
    step = max(512, _TILE_VALUES // len(a))
    for left in range(0, a.shape[1], step):
        span = slice(left, left + step)
        origin = a[:1, span]
        x = _centred(a[:, span], origin, weights[span])
        y = x if same else _centred(b[:, span], origin, weights[span])
        products += x @ y.T
        if not same:
            norms_a += np.vecdot(x, x)
            norms_b += np.vecdot(y, y)
    norms = np.add.outer(*([products.diagonal()] * 2 if same else [norms_a, norms_b]))
    distances: NDArray[np.float64] = norms - 2 * products
    close = distances < _CLOSE * norms
    first, second = np.nonzero(np.tril(close, -1) if same else close)
    step = max(1, _TILE_VALUES // a.shape[1])
    for top in range(0, len(first), step):
        i, j = first[top : top + step], second[top : top + step]
        differences = _centred(a[i], b[j], weights)
        distances[i, j] = np.vecdot(differences, differences)
        if same:
            distances[j, i] = distances[i, j]
    return distances


def _centred(values: Array, origin: Array, weights: Array) -> Array:
    """(values − origin)·weights in float64. One row of `origin` may serve for all."""
    out = np.empty(values.shape)
    values, origin, weights = (
        each if has_plain_rows(each) else np.array(each, float, order="C")
        for each in (values, origin, weights)
    )
    _centre(values, np.broadcast_to(origin, out.shape), weights, out, lanes=lanes_of(out.dtype))
    return out


@compiled
def _centre(values: Table, origins: Table, weights: Row, out: Table, lanes: int) -> None:
    for row in loop(out.height):
        own, origin, centred = values[row], origins[row], out[row]
        for at in vectors(centred.size, lanes):
            value, less = (each[at].widened(centred.dtype) for each in (own, origin))
            centred[at] = (value - less) * weights[at]
