"""The projection's pass: each tile leaves its share of X·R on the shelf, and the audit's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch.engine.budget import budget, reserved
from ensketch.engine.layout import Demand, Tiling, choose_tiling, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need, require
from ensketch.engine.pairs import Gatherer, Probe
from ensketch.engine.partial_sums import Shelved, shelve
from ensketch.engine.scan import Census, Scan, Strip, Tile
from ensketch.engine.sweep import sweep_tiles
from ensketch.engine.write_chunks import Finishing
from ensketch.kernels.dense import Dense
from ensketch.kernels.operators import Rule
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.shelf import Crate, Parcel, Shelf

CHUNK_BYTES = 8_000_000
_LABEL_BYTES, _CELL_BYTES = 300, 24  # for the coordinates of a new sample, and the census of a cell
PRODUCT = "product"
_CENSUS = "census"


def projection_demand(rule: Rule, dtype: np.dtype[Any], shift: bool) -> Demand:
    row_bytes = rule.k * dtype.itemsize
    column_bytes = 3 * dtype.itemsize + (48 if shift else 0)
    demand = Demand(rule.cost, row_bytes, column_bytes=column_bytes)
    if not isinstance(rule, Dense):
        return demand
    # R is regenerated for each block, which only many rows make up for.
    slab = rule.slab_bytes(dtype.itemsize)
    return replace(demand, block_row_bytes=row_bytes, task_bytes=slab, ample_bytes=900_000_000)


def projection_need(matrix: Matrix, demand: Demand, shift: bool) -> Need:
    """For the pass, and for finishing chunks afterwards, which anomalies do in float64."""
    chunk = min(matrix.n_rows * demand.row_bytes, max(CHUNK_BYTES, demand.row_bytes))
    reading = pass_need(matrix, demand)
    return reading | Need(per_task=(6 if shift else 4) * chunk)


@dataclass(frozen=True)
class Outcome:
    parcels: list[Parcel]
    rounding: float
    """The size of the rounding error of a shifted row; zero without the shift."""

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.parcels + other.parcels, max(self.rounding, other.rounding))


@dataclass(frozen=True)
class Projection:
    rule: Rule
    height: int
    """Rows of the product that belong together, as they will in a stored chunk."""
    shelf: Shelf
    shift: bool = False
    """Project each row's distance from a nearby one, and that one in float64. Anomalies are small
    beside the values, and would otherwise be lost in float32's rounding."""

    def run(
        self,
        matrix: Matrix,
        tiling: Tiling,
        probe: Probe | None = None,
        only: Sequence[Tile] | None = None,
    ) -> tuple[Outcome, Census]:
        whole_rows = [layout.slabs for layout in tiling.layouts] == [1]
        final = whole_rows and not self.shift and self.shelf.folder is not None
        kernel = partial(self._tile, final)
        return sweep_tiles("read-project", matrix, tiling, kernel, Outcome.__add__, probe, only)

    def _tile(self, final: bool, scan: Scan) -> tuple[Outcome, Census]:
        name = str(scan.tile.number)
        parcels = self.shelf.intact(name)
        if parcels is None:
            with self.shelf.crate(name) as crate:
                rounding = self._project(scan, crate, final)
                _put_census(crate, scan.census(), rounding)
            parcels = crate.parcels
        census, rounding = _load_census(scan.tile, parcels[-1])
        return Outcome(parcels[:-1], rounding), census

    def _project(self, scan: Scan, crate: Crate, final: bool) -> float:
        dtype = scan.tile.dtype
        out = np.zeros((len(scan.rows), self.rule.k), dtype)
        offset = np.zeros((1, self.rule.k))
        for strip in scan:
            adders = self._bind(strip, dtype)
            gatherer = Gatherer(scan, strip)
            origin = None
            for block in strip:
                values = block.values
                gatherer.add(block)
                if self.shift and origin is None and block.present.any():
                    origin = values[block.present.argmax()].copy()
                    projected = self._exactly(strip, origin)
                    offset += projected
                    out[: block.span.start] -= projected
                if origin is not None:
                    values -= origin
                for add, span in adders:
                    add(values[:, span], out[block.span])
            gatherer.leave(crate)
        added = offset if self.shift else None
        shelve(crate, (PRODUCT,), self.height, scan.rows, out, added, final)
        if not self.shift:
            return 0.0
        largest = np.einsum("ij,ij->i", out, out, dtype=np.float64)[scan.present].max(initial=0)
        return float(
            np.finfo(dtype).eps * largest**0.5 + np.finfo(float).eps * np.linalg.norm(offset)
        )

    def _bind(self, strip: Strip, dtype: Any) -> list[tuple[Any, slice]]:
        weights = strip.weights.astype(dtype)
        return [(self.rule.bind(start, weights[span]), span) for start, span in strip.runs]

    def _exactly(self, strip: Strip, row: NDArray[Any]) -> NDArray[np.float64]:
        values, out = row[None].astype(np.float64), np.zeros((1, self.rule.k))
        for add, span in self._bind(strip, np.float64):
            add(values[:, span], out)
        return out


def project_in_memory(
    matrix: Matrix, rule: Rule, design: Any, climatology: ChunkedArray | None
) -> tuple[NDArray[Any], Census]:
    """X·R − design·climatology for all rows, without an audit."""
    size = rule.k * matrix.dtype.itemsize
    demand = projection_demand(rule, matrix.dtype, design is not None)
    held = matrix.n_rows * (size + _LABEL_BYTES) + _CELL_BYTES * matrix.n_columns
    demand = replace(demand, driver_bytes=held, rows_held=True)
    if reserved() is None:
        need = projection_need(matrix, demand, design is not None)
        require(need, f"Transforming {matrix.n_rows:,} samples", "give it fewer at a time")
    height = max(1, CHUNK_BYTES // size)
    projection = Projection(rule, height, Shelf(), design is not None)
    outcome, census = projection.run(matrix, choose_tiling(matrix, demand, budget()))
    product = Shelved.of(outcome.parcels, height, rule.k)
    rows = np.arange(matrix.n_rows)
    return Finishing(product, rows, matrix.dtype, None, design, climatology).collect(), census


def _put_census(crate: Crate, census: Census, rounding: float) -> None:
    crate.put((_CENSUS,), rounding=np.array([rounding]), **census.as_arrays())


def _load_census(tile: Tile, parcel: Parcel) -> tuple[Census, float]:
    arrays = parcel.load()
    return Census.from_arrays(tile, arrays), float(arrays["rounding"][0])
