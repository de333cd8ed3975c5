"""The leading singular triplets of Z = S·X·W, from a rough guess and a few reads of X.

A read gives a whole Lanczos step where blocks hold whole rows or whole columns, and half of one
otherwise. Data that is small is read once and kept.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from ensketch.array_types import Array
from ensketch.engine import products
from ensketch.engine.budget import budget
from ensketch.engine.layout import fitting_tiling
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import FIRST_MAPS, STEP_COLUMNS, WHOLE_SOURCE, Need
from ensketch.engine.moments import Measured, column_variances, variances_need
from ensketch.engine.product_pass import PerRow
from ensketch.engine.sweep import assemble, read_whole
from ensketch.linalg.centring import Centring
from ensketch.linalg.eigen import Modes, inner, iterate, leading

_WIDTH, _LEAST_SPARE = 64, 8  # columns in a step, and the fewest beyond those wanted
_NEAR = 0.6  # of the last wanted variance: weaker modes hardly slow a step that leaves them out
_BLAS_COLUMNS = 8  # a product takes as long as one with the next multiple of this
_MOST_TERMS = 64  # of an anomaly, for their maps to be carried through a pass
_EXACT, _STEPS_IN_MEMORY = 1e-12, 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Totals:
    """What the first read of the source finds on its way, and how many reads there have been."""

    sum_of_squares: float  # of Z
    mean: Array  # of each column of X, over the kept rows
    anomaly_mean: Array  # the same, once the anomaly is removed
    reads: int

    def after(self, reads: int) -> "Totals":
        return replace(self, reads=self.reads + reads)


_BothWays = Callable[[Array, Totals | None], tuple[Array, Array, Totals]]
"""For columns U and the totals so far: Zᵀ·U, X·W·Zᵀ·U but for a constant, and the totals now."""


@dataclass(frozen=True)
class Refined:
    axes: Array  # columns × modes, orthonormal
    uncentred: Array  # X·W·axes, for all rows; S makes scores of them
    axis_error: Array
    value_error: Array
    next_value: float  # the sum of squares of the mode after the last
    totals: Totals


def is_small(matrix: Matrix) -> bool:
    """Whether X is read once and held in memory."""
    return WHOLE_SOURCE.holds(8 * matrix.n_rows * matrix.n_columns)


def step_width(matrix: Matrix, count: int) -> int:
    """More columns converge in fewer reads, and cost memory."""
    column = matrix.dtype.itemsize * (matrix.n_columns + 2 * matrix.n_rows)
    affordable = STEP_COLUMNS.bytes() // column
    return max(count + _LEAST_SPARE, min(max(_WIDTH, 2 * count), affordable))


def affordable_maps(matrix: Matrix) -> int:
    """How many maps a single read may give."""
    return FIRST_MAPS.bytes() // (8 * (matrix.n_columns + matrix.n_rows))


def thinnest_step(matrix: Matrix, count: int) -> int:
    return min(count + _LEAST_SPARE, matrix.n_rows, matrix.n_columns)


def reading_need(matrix: Matrix, width: int, terms: int) -> Need:
    """For `Reader.maps` of `width` columns. `terms` counts the anomaly's `moment_terms`."""
    carried = terms if terms <= _MOST_TERMS else 0
    need = products.maps_need(matrix, width + 2, carried) + Need(32 * matrix.n_columns)
    need |= Need(40 * (carried + 1) * matrix.n_rows)  # to make the terms orthonormal
    if carried < terms:
        need |= variances_need(matrix, terms) + Need(8 * width * (matrix.n_rows + matrix.n_columns))
    return need + Need(8 * (carried + 4) * matrix.n_rows)


def refining_need(matrix: Matrix, count: int, terms: int) -> Need:
    """For `Reader.refine` of `count` modes, in steps of the least width."""
    width = thinnest_step(matrix, count)
    return reading_need(matrix, width, terms) + Need(_iteration_bytes(matrix, width))


def _iteration_bytes(matrix: Matrix, width: int) -> int:
    """The basis of the iteration, its images and their successors."""
    return width * (6 * matrix.dtype.itemsize * matrix.n_columns + 80 * matrix.n_rows)


class Reader:
    """Multiplies Z, the source's centred and weighted anomalies, by thin matrices."""

    def __init__(self, matrix: Matrix, weights: Array, centring: Centring) -> None:
        self.matrix, self.weights, self.centring = matrix, weights, centring
        self._kept = np.isin(np.arange(matrix.n_rows), centring.kept)
        self._removed = centring.removed(_MOST_TERMS)

    def maps(self, columns: Array, totals: Totals | None = None) -> tuple[Array, Totals]:
        """Zᵀ·columns, and the totals. Given those of an earlier call, it only counts the read."""
        maps, _, totals = self._read(columns, totals)
        maps *= self.weights[:, None]
        return maps, totals

    def refine(self, guess: Array, count: int, width: int, tolerance: float, reads: int) -> Refined:
        """The leading `count` modes, once within `tolerance` or after `reads` reads of X.

        `guess` has a row for each kept sample, and columns that lie near the leading scores, the
        best first. A step takes at most `width` columns; if there are more, they are orthonormal.
        """
        wide, guess = guess, guess[:, :width]
        if is_small(self.matrix):
            log.info("Refining %d modes in memory, from one read of the source", count)
            return self._by_samples(self._held(), guess, count, _EXACT, _STEPS_IN_MEMORY, "f8")
        reads -= self._removed is None  # the total then takes a read of its own
        route, dtype = self._route(width), self.matrix.dtype
        how = f"one read a step, of whole {route}" if route else "two reads a step"
        log.info("Refining %d modes with up to %d vectors, by %s", count, width, how)
        if route == "rows":
            return self._by_rows(wide, count, width, tolerance, reads - 1)
        if route == "columns":
            return self._by_samples(self._in_one_read, guess, count, tolerance, reads, dtype)
        return self._by_samples(self._in_two_reads, guess, count, tolerance, reads // 2, dtype)

    def _route(self, width: int) -> products.Whole:
        """What blocks should hold whole for the quickest steps; None for two reads a step."""
        reads_a_step: dict[products.Whole, float] = {None: 2, "columns": 1}
        if self._removed is not None and len(self.matrix.columns) == 1:
            reads_a_step["rows"] = 1.4  # with its share of the read that starts it
        times = {}
        for whole, reads in reads_a_step.items():
            needs = products.demand(self.matrix, width, whole)
            needs = replace(needs, driver_bytes=_iteration_bytes(self.matrix, width))
            tiling = fitting_tiling(self.matrix, needs, budget())
            if tiling and (whole is None or tiling.reads == 1):
                times[whole] = reads * sum(each.nanoseconds for each in tiling.layouts)
        return min(times, key=times.__getitem__, default=None)

    def _read(
        self, columns: Array, totals: Totals | None, *beside: Array, and_back: bool = False
    ) -> tuple[Array, Array, Totals]:
        """The two products of `products.maps_of` for C = [Sᵀ·columns, beside], and the totals."""
        centring, anomaly = self.centring, self.centring.anomaly
        if totals:
            rows = PerRow(centring.transposed(columns, *beside))
            return *products.maps_of(self.matrix, rows, and_back)[:2], totals.after(1)
        few = self._removed is not None
        rows = PerRow(
            centring.transposed(columns, *beside, centring.averages),
            Measured(self._kept, anomaly.moment_terms if anomaly else None) if few else None,
        )
        maps, back, moments = products.maps_of(self.matrix, rows, and_back)
        if few:
            squares = assemble(self.matrix, {at: m.spread(anomaly) for at, m in moments.items()})
        else:
            variances, _ = column_variances(self.matrix, centring.kept, lambda _: anomaly)
            squares = variances * len(centring.kept)
        mean, anomaly_mean = maps[:, -2:].T.copy()
        total = float((squares * self.weights**2).sum())
        return maps[:, :-2], back[:, :-2], Totals(total, mean, anomaly_mean, 1 if few else 2)

    def _in_one_read(self, columns: Array, totals: Totals | None) -> tuple[Array, Array, Totals]:
        maps, back, totals = self._read(columns, totals, and_back=True)
        maps *= self.weights[:, None]
        return maps, back, totals

    def _in_two_reads(self, columns: Array, totals: Totals | None) -> tuple[Array, Array, Totals]:
        maps, totals = self.maps(columns, totals)
        back, _ = products.scores_of(self.matrix, maps * self.weights[:, None])
        return maps, back, totals.after(1)

    def _held(self) -> _BothWays:
        values = read_whole(self.matrix).astype("f8")
        averages, origin = self.centring.averages, values[self.centring.kept[0]].copy()
        values -= origin
        mean, anomaly_mean = averages.T @ values + np.outer(averages.sum(axis=0), origin)
        values *= self.weights
        slabs = np.array_split(values, 1 + values.size // 1_000_000, axis=1)
        total = float(sum(np.square(self.centring.apply(slab)).sum() for slab in slabs))

        def both_ways(columns: Array, _: Totals | None) -> tuple[Array, Array, Totals]:
            maps = values.T @ self.centring.transposed(columns)
            return maps, values @ maps, Totals(total, mean, anomaly_mean, 1)

        return both_ways

    def _by_samples(
        self,
        both_ways: _BothWays,
        guess: Array,
        count: int,
        tolerance: float,
        steps: int,
        dtype: DTypeLike,
    ) -> Refined:
        """Iterate on Z·Zᵀ."""
        totals = None

        def step(columns: Array) -> tuple[Array, ...]:
            nonlocal totals
            maps, back, totals = both_ways(columns, totals)
            return maps.astype(dtype, copy=False), self.centring.apply(back), back

        modes = iterate(step, guess.astype("f8"), count, tolerance, steps)
        assert totals is not None
        # The maps are half a step ahead of the iteration, and so are the scores that go with them.
        values, rotation = leading(inner(modes.scores, modes.scores), count)
        rotation = rotation / np.sqrt(values)
        scores = modes.images[0] @ rotation
        rotation = rotation @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]
        return self._refined(modes, modes.scores @ rotation, modes.images[1] @ rotation, totals)

    def _by_rows(
        self, guess: Array, count: int, width: int, tolerance: float, steps: int
    ) -> Refined:
        """Iterate on Zᵀ·Z. SᵀS mixes rows only along a few terms, whose maps are read first."""
        centring, removed, dtype = self.centring, self._removed, self.matrix.dtype
        assert removed is not None
        weights = self.weights.astype(dtype)[:, None]
        maps, _, totals = self._read(guess, None, removed)
        maps, term_maps = np.hsplit(maps, [guess.shape[1]])
        origin = totals.mean.astype(dtype)
        term_maps = (term_maps - np.outer(origin, removed.sum(axis=0))).astype(dtype)
        maps *= self.weights[:, None]
        narrow = width
        if guess.shape[1] > width:
            maps, narrow = _best_mixtures(maps, count, width)
        maps = maps.astype(dtype, order="C")
        taken = removed - centring.transposed(centring.apply(removed))  # (I − SᵀS)·removed

        def step(columns: Array) -> tuple[Array, ...]:
            raw, images = products.across_rows(self.matrix, self._kept, origin, columns * weights)
            images -= term_maps @ inner(taken, raw).astype(dtype)
            images *= weights
            return centring.apply(raw, dtype), images, raw

        modes = iterate(step, maps, count, tolerance, steps, narrow)
        axes, raw = modes.axes.astype("f8"), modes.images[1].astype("f8")
        return self._refined(modes, axes, raw, totals.after(modes.steps))

    def _refined(self, modes: Modes, axes: Array, raw: Array, totals: Totals) -> Refined:
        uncentred = raw - self.centring.averages[:, 0] @ raw + (totals.mean * self.weights) @ axes
        errors = modes.axis_error[: axes.shape[1]], modes.value_error[: axes.shape[1]]
        return Refined(axes, uncentred, *errors, modes.next_value, totals)


def _best_mixtures(maps: Array, count: int, width: int) -> tuple[Array, int]:
    """`width` mixtures of the maps of orthonormal series, nearest to the leading axes first.

    With them comes how many have nearly the variance of the first `count`, and so belong in a step.
    """
    values, rotation = leading(inner(maps, maps), width)
    near = int(np.count_nonzero(values >= _NEAR * values[:count].min(initial=np.inf)))
    narrow = -(-max(near, count + _LEAST_SPARE) // _BLAS_COLUMNS) * _BLAS_COLUMNS
    return maps @ rotation, narrow
