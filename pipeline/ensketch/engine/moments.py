"""Each column's sum, or its variance after anomalies, from one pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ensketch.engine.budget import budget
from ensketch.engine.layout import Demand, choose_tiling, fitting_tiling, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.products import PerRow
from ensketch.engine.scan import Census, Place, Scan, merged
from ensketch.engine.sweep import assemble, sweep, sweep_tiles, tiles_of, with_census
from ensketch.kernels.sums import Moments

if TYPE_CHECKING:
    from ensketch.kernels.anomaly import Anomaly

_ROUNDING = 1e-12  # of a column's raw spread: less variance than this is noise
_SUMS = Demand(result_bytes=8)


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


def _sums(scan: Scan) -> dict[Place, Any]:
    return {
        strip.place: sum(block.values.sum(axis=0, dtype=float) for block in strip) for strip in scan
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
    rows = PerRow(np.empty((matrix.n_rows, 0)), measured, anomaly and anomaly.moment_terms)
    terms = rows.terms.shape[1] if anomaly else 0

    def finish(parts: dict[Place, Moments], census: Census) -> dict[Place, NDArray[Any]]:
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
    variances: dict[Place, NDArray[Any]] = {}
    censuses = []
    for place in dict.fromkeys(place for tile in tiles for place in tile.places):
        own = [replace(tile, places=(place,)) for tile in tiles if place in tile.places]
        parts, census = sweep_tiles("read-variances", matrix, tiling, kernel, merged, rows, own)
        variances |= finish(parts, census)
        censuses.append(census)
    return assemble(matrix, variances), reduce(add, censuses)


def _moments(scan: Scan) -> dict[Place, Moments]:
    parts: dict[Place, Moments] = {}
    rows = scan.per_row
    for strip in scan:
        for block in strip:
            wanted = block.present if rows.measured is None else rows.measured[block.span]
            if wanted.any():
                values = block.values if wanted.all() else block.values[wanted]
                terms = None if rows.terms is None else rows.terms[block.span][wanted]
                if strip.place not in parts:
                    parts[strip.place] = Moments.around(
                        values[0], 0 if terms is None else terms.shape[1]
                    )
                parts[strip.place].add(values, terms)
    return parts


def _variance(moments: Moments, anomaly: "Anomaly | None") -> NDArray[np.float64]:
    spread = moments.spread(anomaly)
    noise = _ROUNDING * moments.squares + moments.count * (1e-14 * moments.origin) ** 2
    return np.where(spread > noise, spread / moments.count, 0)
