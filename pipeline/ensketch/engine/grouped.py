"""Passes that multiply each group of X's rows by a thin matrix of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.products import demand, summed_by_row
from ensketch.engine.scan import Block, Place, Scan, Strip, merged, merged_each
from ensketch.engine.sweep import assemble, sweep
from ensketch.kernels.sums import add_sums, as_slice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

_ByRows = dict[bytes, Array]
"""Values for each set of rows, keyed by those rows."""


def grouped_need(matrix: Matrix, n_groups: int, width: int, terms: int) -> Need:
    """For the passes of `Grouped`. `terms` counts those of the anomaly."""
    need = pass_need(matrix, _demand(matrix, n_groups, width)) + Need(32 * width * matrix.n_rows)
    if terms:
        need |= pass_need(matrix, Demand(result_bytes=8 * terms))
    return need + Need(matrix.dtype.itemsize * (terms + 1) * matrix.n_columns)


def _demand(matrix: Matrix, n_groups: int, width: int) -> Demand:
    size = matrix.dtype.itemsize
    # A tile holds some of the groups, but the sums of all meet at the end.
    spanned = size * width * -(-n_groups // 2)
    return replace(demand(matrix, width), result_bytes=spanned, rows_held=True)


@dataclass(frozen=True)
class Grouped:
    """Z, the anomalies of X near a mean of zero, without weights, in groups of rows."""

    matrix: Matrix
    groups: Array
    """For each row a number from 0, or -1 if it is in no group."""
    origin: Array
    """What is taken from every row, so that float32 keeps the rest."""
    mixing: "csr_array | None" = None
    sums: Array | None = None
    """The anomaly takes mixing·sums from the rows as well."""

    @classmethod
    def of(cls, matrix: Matrix, groups: Array, mean: Array, anomaly: "Anomaly | None") -> Self:
        """`mean` is near that of each column. An anomaly takes a read."""
        origin = mean.astype(matrix.dtype)
        if anomaly is None:
            return cls(matrix, groups, origin)
        mixing, terms = anomaly.for_rows(np.arange(matrix.n_rows))
        needs = Demand(result_bytes=8 * terms.shape[1])
        parts, _ = sweep("read-climatology", matrix, _sums, merged, needs, terms)
        sums = assemble(matrix, parts, terms.shape[1:])
        shift = np.asarray(terms.sum(axis=0))
        # Every anomaly removes a constant, so it may as well be that of X − origin.
        sums -= np.outer(shift, origin)
        return cls(matrix, groups, origin, mixing.astype(matrix.dtype), sums.astype(matrix.dtype))

    def maps(self, coefficients: Array) -> tuple[dict[int, Array], Array]:
        """Zᵀ·C over each group's rows; and each row's sum of squares, with X's weights."""
        width = coefficients.shape[1]
        kernel, rows = partial(_maps, self._for_tasks()), coefficients.astype(self.matrix.dtype)
        (parts, squares), _ = sweep(
            "read-member-maps", self.matrix, kernel, merged_each, self._demand(width), rows
        )
        maps = {}
        for group in {group for group, _ in parts}:
            own = {place: parts.pop((g, place)) for g, place in list(parts) if g == group}
            maps[group] = assemble(self.matrix, own, (width,)).astype(self.matrix.dtype).T
        return maps, summed_by_row(self.matrix, squares)

    def scores(self, columns: dict[int, Array], width: int) -> Array:
        """Z·V, for each group's own V of at most `width` columns; zeros for groups without one."""
        kernel = partial(_scores, self._for_tasks(), columns, width)
        parts, _ = sweep("read-member-scores", self.matrix, kernel, merged, self._demand(width))
        return summed_by_row(self.matrix, parts)

    def _demand(self, width: int) -> Demand:
        return _demand(self.matrix, int(self.groups.max()) + 1, width)

    def _for_tasks(self) -> "Grouped":
        """Without the source, of which each task has its own part."""
        return replace(self, matrix=replace(self.matrix, columns=(), pieces=()))

    def pieces(self, strip: Strip, block: Block) -> Iterator[tuple[int, Array | slice, Array]]:
        """Each group in a block: its number, its place among the scan's rows, and its Z."""
        rows, cells, values = strip.scan.rows[block.span], _cells(strip), block.values
        values -= self.origin[cells]
        if self.mixing is not None and self.sums is not None:
            mixing = self.mixing[rows]
            used = np.unique(mixing.indices)
            values -= mixing[:, used] @ self.sums[used][:, cells]
        groups = self.groups[rows]
        for group in np.unique(groups[groups >= 0]).tolist():
            own = np.flatnonzero(groups == group)
            yield group, as_slice(own + block.span.start), values[as_slice(own)]


def _cells(strip: Strip) -> Array | slice:
    return as_slice(np.concatenate([at + np.arange(s.stop - s.start) for at, s in strip.runs]))


def _sums(scan: Scan) -> dict[Place, Array]:
    parts = {}
    for strip in scan:
        parts[strip.place] = np.zeros((scan.per_row.shape[1], strip.width))
        for block in strip:
            add_sums(scan.per_row[block.span], block.values, parts[strip.place])
    return parts


def _maps(data: Grouped, scan: Scan) -> tuple[dict[tuple[int, Place], Array], _ByRows]:
    maps: dict[tuple[int, Place], Array] = {}
    squares = np.zeros(len(scan.rows))
    for strip in scan:
        factors = np.square(strip.weights).astype(scan.tile.dtype)
        for block in strip:
            for group, rows, values in data.pieces(strip, block):
                key, part = (group, strip.place), scan.per_row[rows].T @ values
                maps[key] = np.add(part, maps.get(key, 0), out=part)
                squares[rows] += np.square(values, out=values) @ factors
    return maps, {scan.rows.tobytes(): squares}


def _scores(data: Grouped, columns: dict[int, Array], width: int, scan: Scan) -> _ByRows:
    scores = np.zeros((len(scan.rows), width))
    for strip in scan:
        cells = _cells(strip)
        for block in strip:
            for group, rows, values in data.pieces(strip, block):
                if group in columns:
                    scores[rows, : columns[group].shape[1]] += values @ columns[group][cells]
    return {scan.rows.tobytes(): scores}
