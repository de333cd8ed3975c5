"""Exact squared distances between rows."""

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array

_CLOSE = 1e-6  # of the squared norms: below it, a Gram matrix has lost too many digits
_TILE_VALUES = 1 << 17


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
        origin = a[0, span].astype(np.float64)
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
    centred = values.astype(np.float64)
    centred -= origin
    centred *= weights
    return centred
