"""Each column's sum, or its variance after anomalies, from one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.budget import budget
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import choose_tiling, fitting_tiling, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.scan import Block, Census, Place, Scan, merged
from ensketch.engine.sweep import assemble, sweep, sweep_tiles, tiles_of, with_census
from ensketch.kernels.sums import Moments, as_slice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

_ROUNDING = 1e-12  # of a column's raw spread: less variance than this is noise
_SUMS = Demand(result_bytes=8)


@dataclass(frozen=True)
class Measured:
    """The rows of X over which a pass takes each column's moments."""

    rows: Array | None
    """True for each of them; None for all that hold data."""
    terms: "csr_array | None"
    """The anomaly's `moment_terms`, if there is one."""

    @property
    def n_terms(self) -> int:
        return 0 if self.terms is None else int(self.terms.shape[1])

    def __getitem__(self, rows: Array | slice) -> "Measured":
        part = as_slice(rows)
        return Measured(*(None if each is None else each[part] for each in (self.rows, self.terms)))

    def same_as(self, other: "Measured") -> bool:
        if self.rows is None or other.rows is None:
            return self.rows is other.rows and self.terms is other.terms
        return self.terms is other.terms and np.array_equal(self.rows, other.rows)

    def added(
        self, moments: Moments | None, block: Block, about: Array | None = None
    ) -> Moments | None:
        """`moments` with the block's rows taken in. New ones lie `about` a row, or the first."""
        wanted = block.present if self.rows is None else self.rows[block.span]
        if wanted.any():
            values = block.values if wanted.all() else block.values[wanted]
            moments = moments or Moments.around(values[0] if about is None else about, self.n_terms)
            moments.add(values, None if self.terms is None else self.terms[block.span][wanted])
        return moments


def sums_need(matrix: Matrix) -> Need:
    return pass_need(matrix, _SUMS)


def variances_need(matrix: Matrix, terms: int) -> Need:
    """`terms` is the width of the anomaly's `moment_terms`."""
    return pass_need(matrix, _by_strips(terms)) + Need(24 * matrix.n_columns)


def _by_strips(terms: int) -> Demand:
    return Demand(column_bytes=64 * (3 + terms))


def column_sums(matrix: Matrix) -> tuple[NDArray[np.float64], Census]:
    parts, census = sweep("read-means", matrix, _sums, merged, _SUMS)
    return assemble(matrix, parts), census


def _sums(scan: Scan) -> dict[Place, Array]:
    return {
        strip.place: reduce(add, (block.values.sum(axis=0, dtype=float) for block in strip))
        for strip in scan
    }


def column_variances(
    matrix: Matrix,
    kept: NDArray[np.int64] | None,
    anomaly_for: Callable[[NDArray[np.int64]], "Anomaly | None"],
) -> tuple[NDArray[np.float64], Census]:
    """Unweighted variances over the rows `kept` or, with None, over those that hold data."""
    everything = np.arange(matrix.n_rows)
    anomaly = anomaly_for(everything)
    measured = None if kept is None else np.isin(everything, kept)
    rows = Measured(measured, anomaly.moment_terms if anomaly else None)
    terms = rows.n_terms

    def finish(parts: dict[Place, Moments], census: Census) -> dict[Place, Array]:
        own = census.rows_with_data(matrix.n_rows) if kept is None else kept
        fitted = anomaly_for(own) if len(own) else None
        return {place: _variance(moments, fitted) for place, moments in parts.items()}

    kernel = partial(with_census, _moments)
    at_once = Demand(column_bytes=16, gathered_bytes=24 * terms, result_bytes=16 * (3 + terms))
    if tiling := fitting_tiling(matrix, at_once, budget()):
        parts, census = sweep_tiles("read-variances", matrix, tiling, kernel, merged, rows)
        return assemble(matrix, finish(parts, census)), census

    # The sums of all columns do not fit: finish one strip of columns before starting the next.
    tiling = choose_tiling(matrix, _by_strips(terms), budget())
    tiles = list(tiles_of(matrix, tiling))
    variances: dict[Place, Array] = {}
    censuses = []
    for place in dict.fromkeys(place for tile in tiles for place in tile.places):
        own = [replace(tile, places=(place,)) for tile in tiles if place in tile.places]
        parts, census = sweep_tiles("read-variances", matrix, tiling, kernel, merged, rows, own)
        variances |= finish(parts, census)
        censuses.append(census)
    return assemble(matrix, variances), reduce(add, censuses)


def _moments(scan: Scan) -> dict[Place, Moments]:
    parts = {strip.place: reduce(scan.per_row.added, strip, None) for strip in scan}
    return {place: moments for place, moments in parts.items() if moments}


def _variance(moments: Moments, anomaly: "Anomaly | None") -> NDArray[np.float64]:
    spread = moments.spread(anomaly)
    noise = _ROUNDING * moments.squares + moments.count * (1e-14 * moments.origin) ** 2
    return np.where(spread > noise, spread / moments.count, 0)
