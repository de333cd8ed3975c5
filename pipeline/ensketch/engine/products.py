"""Passes that multiply X by thin matrices: one way, or there and back within each block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.layout import Demand, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.moments import Measured, as_slice
from ensketch.engine.origin import with_origin
from ensketch.engine.scan import Census, Place, Scan, merged, merged_each
from ensketch.engine.sweep import assemble, sweep
from ensketch.kernels.sums import Moments

Whole = Literal["rows", "columns"] | None

_ByTile = dict[bytes, Array]
"""Sums for each set of rows, keyed by those rows."""


@dataclass(frozen=True)
class PerRow:
    """C, with a row for each row of X; and what to measure of the columns on the way."""

    coefficients: Array
    measured: Measured | None = None

    def __getitem__(self, rows: Array) -> "PerRow":
        part = as_slice(rows)
        return PerRow(self.coefficients[part], self.measured and self.measured[part])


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
        whole=whole,
    )


def maps_need(matrix: Matrix, width: int, terms: int = 0) -> Need:
    """For `width` maps from one pass, with the coefficients and the copies that anomalies take."""
    return pass_need(matrix, demand(matrix, width, None, terms)) + Need(32 * width * matrix.n_rows)


def scores_of(matrix: Matrix, columns: Array) -> tuple[Array, Census]:
    """X·V, without X's weights."""
    needs = replace(demand(matrix, columns.shape[1]), rows_held=True)
    kernel = partial(_scores, columns.astype(matrix.dtype))
    parts, census = sweep("read-scores", matrix, kernel, merged, needs)
    return _by_row(matrix, parts), census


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
    kernel = partial(_maps, and_back)
    (maps, back, moments), census = sweep("read-maps", matrix, kernel, merged_each, needs, rows)
    images = _by_row(matrix, back) if and_back else np.empty((matrix.n_rows, 0))
    return assemble(matrix, maps, (width,)).T, images, moments, census


def transposed_product(matrix: Matrix, coefficients: Array) -> Array:
    """Cᵀ·X, without X's weights."""
    return maps_of(matrix, PerRow(coefficients), and_back=False)[0].T


def across_rows(matrix: Matrix, kept: Array, origin: Array, columns: Array) -> tuple[Array, Array]:
    """With X′ = X − origin on the rows `kept`: X′·V and X′ᵀ·X′·V, from one read of whole rows."""
    kernel = partial(_across_rows, origin, columns)
    needs = demand(matrix, columns.shape[1], "rows")
    (scores, images), _ = sweep("read-refine", matrix, kernel, merged_each, needs, kept)
    return _by_row(matrix, scores), images[0]


def _scores(columns: Array, scan: Scan) -> _ByTile:
    scores = np.zeros((len(scan.rows), columns.shape[1]))
    for strip in scan:
        own = np.vstack([columns[at : at + span.stop - span.start] for at, span in strip.runs])
        for block in with_origin(strip):
            if block.new_origin is not None:
                scores[block.span.start :] += np.einsum("i,ij", block.new_origin, own, dtype="f8")
            if block.origin is not None:
                scores[block.span] += block.shifted() @ own
    return {scan.rows.tobytes(): scores}


def _maps(and_back: bool, scan: Scan) -> tuple[dict[Place, Array], _ByTile, dict[Place, Moments]]:
    rows: PerRow = scan.per_row
    maps, moments = {}, {}
    back = np.zeros(rows.coefficients.shape if and_back else 0)
    coefficients = rows.coefficients.astype(scan.tile.dtype)
    for strip in scan:
        total = maps[strip.place] = np.zeros((coefficients.shape[1], strip.width))
        sums = None
        for block in with_origin(strip):
            if block.new_origin is not None:
                later = rows.coefficients[block.span.start :]
                total += np.outer(later.sum(axis=0), block.new_origin)
            if rows.measured:
                about = block.values[0] if block.origin is None else block.origin
                sums = rows.measured.added(sums, block, about)
            values = block.shifted()
            total += coefficients[block.span].T @ values
            if and_back:
                back += values @ (total * strip.weights**2).astype(values.dtype).T
        if sums:
            moments[strip.place] = sums
    return maps, {scan.rows.tobytes(): back} if and_back else {}, moments


def _across_rows(origin: Array, columns: Array, scan: Scan) -> tuple[_ByTile, dict[int, Array]]:
    scores = np.zeros((len(scan.rows), columns.shape[1]), columns.dtype)
    images = np.zeros(columns.shape[::-1], columns.dtype)
    part = np.empty_like(images)
    (strip,) = scan
    for block in strip:
        values = np.subtract(block.values, origin, out=block.values)
        scores[block.span] = (values @ columns) * scan.per_row[block.span, None]
        images += np.matmul(scores[block.span].T, values, out=part)
    return {scan.rows.tobytes(): scores}, {0: images.T}


def _by_row(matrix: Matrix, parts: _ByTile) -> Array:
    any_part = next(iter(parts.values()))
    total = np.zeros((matrix.n_rows, any_part.shape[1]), any_part.dtype)
    for rows, part in parts.items():
        total[np.frombuffer(rows, np.int64)] += part
    return total
