"""Passes that multiply X by thin matrices: one way, or there and back within each block."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import AMPLE_PRODUCT_BYTES, Need
from ensketch.engine.product_pass import PerRow, ProductRequest, Steps, Sums, read
from ensketch.engine.scan import Census, Place, Scan
from ensketch.kernels.sums import Moments
from ensketch.kernels.thin import add_product

Whole = Literal["rows", "columns"] | None

_IMAGES = b""  # among sums whose other keys are rows


def demand(matrix: Matrix, width: int, whole: Whole = None, terms: int = 0) -> Demand:
    """What a product with `width` columns needs, if its blocks hold `whole` rows or columns."""
    size = matrix.dtype.itemsize * width
    return Demand(
        # Past a few hundred rows, a taller block costs memory and saves nothing.
        cost=lambda rows, run: 10_000 + run * width * (max(1, rows / 200) + rows / 30),
        row_bytes=8 * width,
        column_bytes=2 * size,
        result_bytes=size if whole == "rows" else 8 * (width + terms + 3),
        rows_held=whole is not None,
        ample_bytes=AMPLE_PRODUCT_BYTES,
        whole=whole,
    )


def maps_need(matrix: Matrix, width: int, terms: int = 0) -> Need:
    """For `width` maps from one pass, with the coefficients and the copies that anomalies take."""
    return pass_need(matrix, demand(matrix, width, None, terms)) + Need(32 * width * matrix.n_rows)


def scores_of(matrix: Matrix, columns: Array) -> tuple[Array, Census]:
    """X·V, without X's weights."""
    needs = replace(demand(matrix, columns.shape[1]), rows_held=True)
    kernel = partial(_scores, columns.astype(matrix.dtype))
    found = read(ProductRequest("read-scores", matrix, _no_maps(matrix), needs, kernel))
    return summed_by_row(matrix, found.further), found.census


def maps_of(
    matrix: Matrix, rows: PerRow, and_back: bool
) -> tuple[Array, Array, Mapping[Place, Moments]]:
    """Xᵀ·C, X·W²·Xᵀ·C but for a constant, and the moments of the columns, from one read.

    The second has no columns unless `and_back`, which takes blocks of whole columns.
    """
    return maps_and_census(matrix, rows, and_back)[:3]


def maps_and_census(
    matrix: Matrix, rows: PerRow, and_back: bool = False
) -> tuple[Array, Array, Mapping[Place, Moments], Census]:
    """`maps_of`, and the census of its read."""
    width, terms = rows.coefficients.shape[1], rows.measured.n_terms if rows.measured else 0
    needs = demand(matrix, width, "columns" if and_back else None, terms)
    kernel = partial(_back, width) if and_back else None
    found = read(ProductRequest("read-maps", matrix, rows, needs, kernel))
    images = summed_by_row(matrix, found.further) if and_back else np.empty((matrix.n_rows, 0))
    return found.maps, images, found.moments, found.census


def transposed_product(matrix: Matrix, coefficients: Array) -> Array:
    """Cᵀ·X, without X's weights: the maps with which an analysis ends."""
    rows, needs = PerRow(coefficients), demand(matrix, coefficients.shape[1])
    return read(ProductRequest("read-maps", matrix, rows, needs, last=True)).maps.T


def across_rows(matrix: Matrix, kept: Array, origin: Array, columns: Array) -> tuple[Array, Array]:
    """With X′ = X − origin on the rows `kept`: X′·V and X′ᵀ·X′·V, from one read of whole rows."""
    kernel = partial(_across_rows, kept, origin, columns)
    needs = demand(matrix, columns.shape[1], "rows")
    sums = read(ProductRequest("read-refine", matrix, _no_maps(matrix), needs, kernel)).further
    images = sums.pop(_IMAGES)
    return summed_by_row(matrix, sums), images


def _no_maps(matrix: Matrix) -> PerRow:
    return PerRow(np.empty((matrix.n_rows, 0)))


def _scores(columns: Array, scan: Scan, steps: Steps) -> Sums:
    scores = np.zeros((len(scan.rows), columns.shape[1]))
    for strip, block, _ in steps:
        if block.new_origin is not None:
            own = np.vstack([columns[at : at + span.stop - span.start] for at, span in strip.runs])
            scores[block.span.start :] += np.einsum("i,ij", block.new_origin, own, dtype="f8")
        scores[block.span] += block.values @ own
    return {scan.rows.tobytes(): scores}


def _back(width: int, scan: Scan, steps: Steps) -> Sums:
    back = np.zeros((len(scan.rows), width))
    for strip, block, maps in steps:
        weighted = maps.whole(slice(width)) * strip.weights**2
        back += block.values @ weighted.astype(block.values.dtype).T
    return {scan.rows.tobytes(): back}


def _across_rows(kept: Array, origin: Array, columns: Array, scan: Scan, steps: Steps) -> Sums:
    scores = np.zeros((len(scan.rows), columns.shape[1]), columns.dtype)
    images = np.zeros(columns.shape[::-1], columns.dtype)
    offset, lift = np.zeros_like(origin), np.zeros_like(columns[0])
    for _, block, _ in steps:
        if block.new_origin is not None:
            offset = block.new_origin - origin
            lift = offset @ columns
        own = scores[block.span]
        add_product(own, block.values, columns)
        own += lift
        own *= kept[scan.rows[block.span], None]
        add_product(images, own.T, block.values)
    add_product(images, scores.sum(axis=0, dtype="f8")[:, None].astype(scores.dtype), offset[None])
    return {scan.rows.tobytes(): scores, _IMAGES: images.T}


def summed_by_row(matrix: Matrix, parts: Sums) -> Array:
    """The tiles' parts, each keyed by its rows, added up into one array with all rows of X."""
    any_part = next(iter(parts.values()))
    total = np.zeros((matrix.n_rows, *any_part.shape[1:]), any_part.dtype)
    for rows, part in parts.items():
        total[np.frombuffer(rows, np.int64)] += part
    return total
