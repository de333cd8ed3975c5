"""Leading eigenpairs of a covariance: directly, or from products with it, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ensketch.array_types import Array

Products = Callable[[Array], tuple[Array, ...]]
"""For columns V: X·V, Xᵀ·X·V, and any other linear images of V that the caller will want."""

_ROUND_OFF = 1e-9  # of the largest eigenvalue: below it, modes are those of float32's rounding
_MARGIN = 2.5  # early steps see too little of the spectrum outside the basis, and flatter the gap
_ONE_STEP = 15  # a narrow step may be trusted to divide the error by this
_SLAB = 4096  # rows converted to float64 at a time


@dataclass(frozen=True)
class Modes:
    """The leading singular triplets of X, with estimates of what is left of their error."""

    values: Array  # squared singular values
    axes: Array  # orthonormal columns
    scores: Array  # X·axes
    images: tuple[Array, ...]  # Xᵀ·X·axes, and the caller's other images
    axis_error: Array  # 1 − correlation with the exact axis
    value_error: Array  # relative
    next_value: float  # a rough one, or 0 if there is none
    steps: int  # calls of `Products` that it took


def inner(left: Array, right: Array) -> Array:
    """leftᵀ·right in float64, without a float64 copy of either."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), _SLAB):
        slab = left[start : start + _SLAB].astype("f8", copy=False)
        total += slab.T @ (slab if right is left else right[start : start + _SLAB])
    return total


def leading(gram: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` eigenpairs of a Gram matrix, largest first, less those that are round-off."""
    size = len(gram)
    if count < size // 4:
        values, vectors = scipy.linalg.eigh(gram, subset_by_index=(size - count, size - 1))
    else:
        values, vectors = np.linalg.eigh(gram)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    real = values > 1e-12 * values.max(initial=0)
    return values[real], vectors[:, real]


def signs(axes: Array) -> Array:
    """±1 for each column, which makes its largest entry positive."""
    return np.where(axes.max(axis=0) >= -axes.min(axis=0), 1, -1).astype(axes.dtype)


def orthonormal(block: Array, against: Array | None = None) -> Array:
    """An orthonormal basis of the block's columns, outside the span of `against`."""
    noise = 100 * np.finfo(block.dtype).eps ** 2
    for floor in (noise, 0.25):  # what a second round still shrinks was never new
        lengths = np.sqrt(np.einsum("ij,ij->j", block, block, dtype="f8"))
        block = block / np.where(lengths > 0, lengths, 1).astype(block.dtype)
        if against is not None:
            block -= against @ (against.T @ block)
        values, vectors = leading(inner(block, block), block.shape[1])
        new = values > floor
        block = block @ (vectors[:, new] / np.sqrt(values[new])).astype(block.dtype)
    return block


def iterate(
    products: Products, start: Array, count: int, tolerance: float, steps: int, narrow: int = 0
) -> Modes:
    """Restarted block Lanczos from the columns of `start`: one call of `products` a step.

    Whether or not it converges, the scores are uncorrelated and `values` are their sums of squares.
    If the first `narrow` columns may do, the others join in only where two steps look too few.
    """
    width = min(narrow or start.shape[1], start.shape[1])
    known, reserve = [orthonormal(start[:, :width])], start[:, width:].copy()
    del start
    known += products(known[0])
    step = 1
    while True:
        values, rotation = leading(inner(known[1], known[1]), 2 * width)
        for number in range(len(known)):  # one at a time, as they may be large
            known[number] = known[number] @ rotation.astype(known[number].dtype)
        residuals = _residuals(known[0], known[2], values[:width])
        beyond = values[:width][-1] if len(values) > count else 0.0
        errors = _errors(values[:width], residuals, count, beyond)
        worst = np.concatenate(errors).max(initial=0)
        done = step >= steps or worst <= tolerance
        if reserve.size and not done and (step > 1 or worst > _ONE_STEP * tolerance):
            width += reserve.shape[1]
            residuals, reserve = np.hstack([residuals, reserve]), np.empty((0, 0))
        if done or not (block := orthonormal(residuals, known[0])).size:
            axes, scores, *images = (each[:, :count].copy() for each in known)
            following = float(values[count:].max(initial=0))
            return Modes(values[:count], axes, scores, tuple(images), *errors, following, step)
        del residuals
        more = [block, *products(block)]
        del block
        for number in range(len(known)):
            known[number] = np.hstack([known[number], more.pop(0)])
        step += 1


def _residuals(basis: Array, images: Array, values: Array) -> Array:
    residuals = images[:, : len(values)] - basis[:, : len(values)] * values.astype(basis.dtype)
    residuals -= basis @ (basis.T @ residuals)
    return np.asarray(residuals)


def _errors(values: Array, residuals: Array, count: int, beyond: float) -> tuple[Array, Array]:
    """Perturbation estimates, with the spectrum outside the basis taken to lie at `beyond`.

    An axis leaks out of the basis by residual / gap, and turns towards a neighbour inside it by
    the overlap of their residuals.
    """
    wanted = values[:count]
    overlaps = inner(residuals[:, :count], residuals)
    squares = overlaps.diagonal()
    half_gap = (wanted - beyond) / 2
    # The rise of an eigenvalue of a 2 × 2 matrix, which stays finite as the gap closes.
    rise = squares / np.maximum(half_gap + np.sqrt(half_gap**2 + squares), np.finfo(float).tiny)
    leak = np.divide(rise, squares, out=np.zeros_like(rise), where=squares > 0)
    # Equal eigenvalues have no axes of their own to find.
    apart = np.maximum(np.abs(wanted[:, None] - values), 1e-3 * wanted[:, None])
    turn = overlaps * leak[:, None] / apart
    np.fill_diagonal(turn, 0)
    tangent_squared = rise * leak + (turn**2).sum(axis=1)
    margin = _MARGIN * (wanted > _ROUND_OFF * wanted.max(initial=0))
    return margin * (1 - 1 / np.sqrt(1 + tangent_squared)), margin * rise / wanted
