"""Passes that multiply X by thin matrices: one way, or there and back within each block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.layout import Demand, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.scan import Census, Place, Scan, merged
from ensketch.engine.sweep import assemble, sweep
from ensketch.kernels.sums import Moments

Whole = Literal["rows", "columns"] | None

_ByTile = dict[bytes, Array]
"""Sums for each set of rows, keyed by those rows."""


@dataclass(frozen=True)
class PerRow:
    coefficients: Array
    measured: Array | None = None
    """The rows of which to take moments on the way, if any."""
    terms: Any = None

    def __getitem__(self, rows: Any) -> "PerRow":
        # Views where possible, since the parts of all tiles exist at once.
        if not isinstance(rows, slice) and (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
        parts: list[Any] = [self.coefficients, self.measured, self.terms]
        parts = [None if each is None else each[rows] for each in parts]
        return PerRow(*parts)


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
) -> tuple[Array, Array | None, Mapping[Place, Moments]]:
    """Xᵀ·C and, from whole columns, X·W²·Xᵀ·C but for a constant; and the columns' moments."""
    width, terms = rows.coefficients.shape[1], 0 if rows.terms is None else rows.terms.shape[1]
    needs = demand(matrix, width, "columns" if and_back else None, terms)
    kernel = partial(_maps, and_back)
    (maps, back, moments), _ = sweep("read-maps", matrix, kernel, _merged_each, needs, rows)
    return assemble(matrix, maps, (width,)).T, _by_row(matrix, back) if back else None, moments


def transposed_product(matrix: Matrix, coefficients: Array) -> Array:
    """Cᵀ·X, without X's weights."""
    width = coefficients.shape[1]
    needs = demand(matrix, width)
    kernel, rows = partial(_maps, False), PerRow(coefficients)
    (maps, _, _), _ = sweep("read-maps", matrix, kernel, _merged_each, needs, rows)
    return np.asarray(assemble(matrix, maps, (width,)))


def across_rows(matrix: Matrix, kept: Array, origin: Array, columns: Array) -> tuple[Array, Array]:
    """With X′ = X − origin on the rows `kept`: X′·V and X′ᵀ·X′·V, from one read of whole rows."""
    kernel = partial(_across_rows, origin, columns)
    needs = demand(matrix, columns.shape[1], "rows")
    (scores, images), _ = sweep("read-refine", matrix, kernel, _merged_each, needs, kept)
    return _by_row(matrix, scores), images[0]


def _scores(columns: Array, scan: Scan) -> _ByTile:
    scores = np.zeros((len(scan.rows), columns.shape[1]))
    for strip in scan:
        own = np.vstack([columns[at : at + span.stop - span.start] for at, span in strip.runs])
        origin = None
        for block in strip:
            if origin is None and block.present.any():
                origin = block.values[block.present.argmax()].copy()
                scores[block.span.start :] += np.einsum("i,ij", origin, own, dtype="f8")
            if origin is not None:
                scores[block.span] += np.subtract(block.values, origin, out=block.values) @ own
    return {scan.rows.tobytes(): scores}


def _maps(and_back: bool, scan: Scan) -> tuple[dict[Place, Array], _ByTile, dict[Place, Moments]]:
    rows: PerRow = scan.per_row
    maps, moments = {}, {}
    back = np.zeros(rows.coefficients.shape if and_back else 0)
    coefficients = rows.coefficients.astype(scan.tile.dtype)
    for strip in scan:
        total = maps[strip.place] = np.zeros((coefficients.shape[1], strip.width))
        sums = origin = None
        for block in strip:
            values, own = block.values, rows[block.span]
            if origin is None and block.present.any():  # float32 sums would drown in an offset
                origin = values[block.present.argmax()].copy()
                total += np.outer(rows.coefficients[block.span.start :].sum(axis=0), origin)
            if own.measured is not None and own.measured.any():
                terms = None if own.terms is None else own.terms[own.measured]
                about = values[0] if origin is None else origin
                sums = sums or Moments.around(about, 0 if terms is None else terms.shape[1])
                sums.add(values if own.measured.all() else values[own.measured], terms)
            if origin is not None:
                values -= origin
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


def _merged_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(merged, a, b))


def _by_row(matrix: Matrix, parts: _ByTile) -> Array:
    any_part = next(iter(parts.values()))
    total = np.zeros((matrix.n_rows, any_part.shape[1]), any_part.dtype)
    for rows, part in parts.items():
        total[np.frombuffer(rows, np.int64)] += part
    return total
