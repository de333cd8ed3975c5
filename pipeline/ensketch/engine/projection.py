"""The projection's pass: each tile leaves its share of X·R in checkpoints, and the audit's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.budget import budget, reserved
from ensketch.engine.cuts import Demand, Layout
from ensketch.engine.layout import Tiling, choose_tiling, pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import AMPLE_DENSE_BYTES, Need, require
from ensketch.engine.operator import Operator
from ensketch.engine.origin import with_origin
from ensketch.engine.pairs import Gatherer, Probe, lost_rows
from ensketch.engine.partial_sums import PartialSums, put_rows
from ensketch.engine.scan import Census, Place, Scan, Strip
from ensketch.engine.sweep import sweep_tiles, tiles_of
from ensketch.engine.write_chunks import Finishing
from ensketch.kernels.dense import Dense
from ensketch_storage.checkpoints import Checkpoint, Checkpoints, Entry
from ensketch_storage.chunked import ChunkedArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CHUNK_BYTES = 8_000_000
CELL_BYTES = 24  # the counts from which a cell's mask is found
_LABEL_BYTES = 300  # for the coordinates of a new sample
_PRODUCT, _CENSUS = "product", "census"
_Adders = list[tuple[Callable[[Array, Array], None], slice]]
_Share = tuple[list[Entry], float]  # what tiles left, and their largest rounding error


def chunk_height(k: int, dtype: DType) -> int:
    """The most rows that a chunk of a sketch holds."""
    return max(1, CHUNK_BYTES // (k * dtype.itemsize))


def projection_demand(operator: Operator, dtype: DType, shift: bool) -> Demand:
    row_bytes = operator.k * dtype.itemsize
    column_bytes = 3 * dtype.itemsize + (48 if shift else 0)
    demand = Demand(operator.kernel.cost, row_bytes, column_bytes=column_bytes)
    if not isinstance(operator.kernel, Dense):
        return demand
    # R is regenerated for each block, which only many rows make up for.
    slab = operator.kernel.slab_bytes(dtype.itemsize)
    return replace(
        demand, block_row_bytes=row_bytes, task_bytes=slab, ample_bytes=AMPLE_DENSE_BYTES
    )


def projection_need(matrix: Matrix, demand: Demand, shift: bool) -> Need:
    """For the pass, and for finishing chunks afterwards, which anomalies do in float64."""
    chunk = min(matrix.n_rows * demand.row_bytes, max(CHUNK_BYTES, demand.row_bytes))
    reading = pass_need(matrix, demand)
    return reading | Need(per_task=(6 if shift else 4) * chunk)


@dataclass(frozen=True)
class Product:
    """What a pass leaves: X·R as the tiles' shares, and what else it saw."""

    sums: PartialSums
    dtype: DType
    gathered: list[Entry]
    """The rows that the audit asked for."""
    rounding: float
    """The size of the rounding error of a shifted row; zero without the shift."""
    census: Census

    def rows(
        self,
        kept: NDArray[np.int64],
        design: "csr_array | None" = None,
        climatology: ChunkedArray | None = None,
    ) -> Finishing:
        """The rows `kept` of X·R − design·climatology, ready to be collected or written."""
        designs = [] if design is None else [design]
        return Finishing(self.sums, kept, self.dtype, None, designs, climatology)


class _Binder:
    """Gives R for each run of a strip. The latest is kept, since tiles often share their strip."""

    def __init__(self, operator: Operator) -> None:
        self._bind = operator.kernel.bind
        self._latest: dict[DType, tuple[Place, _Adders]] = {}

    def __call__(self, strip: Strip, dtype: DType) -> _Adders:
        place, adders = self._latest.get(dtype, (None, []))
        if place != strip.place:
            weights = strip.weights.astype(dtype)
            adders = [(self._bind(start, weights[span]), span) for start, span in strip.runs]
            self._latest[dtype] = strip.place, adders
        return adders


@dataclass(frozen=True)
class Projection:
    """The one pass that sketches, repairs and transforms."""

    operator: Operator
    height: int
    """Rows of the product that belong together, as they will in a stored chunk."""
    checkpoints: Checkpoints
    shift: bool = False
    """Project each row's distance from a nearby one, and that one in float64. Anomalies are small
    beside the values, and would otherwise be lost in float32's rounding."""
    holds_audited: bool = False
    """Keep the audit's rows in memory, and read them again if the pass is resumed."""

    def tiling(self, matrix: Matrix, earlier: Sequence[Layout]) -> Tiling:
        """The cut of an earlier pass, if it still fits the budget."""
        demand = projection_demand(self.operator, matrix.dtype, self.shift)
        return choose_tiling(matrix, demand, budget(), list(earlier))

    def run(
        self, matrix: Matrix, tiling: Tiling, probe: Probe | None = None, only: Array | None = None
    ) -> Product:
        """Project all of the matrix, or just the tiles that hold the rows in `only`."""
        whole_rows = [layout.abreast for layout in tiling.layouts] == [1]
        final = whole_rows and not self.shift and self.checkpoints.folder is not None
        tiles = None
        if only is not None:
            tiles = [tile for tile in tiles_of(matrix, tiling) if np.isin(tile.rows, only).any()]
        kernel = partial(self._tile, final, _Binder(self.operator))
        done = {int(name) for name in self.checkpoints.names() if name.isdecimal()}
        (entries, rounding), census = sweep_tiles(
            "read-project", matrix, tiling, kernel, _joined, probe, tiles, done
        )
        shares = [each for each in entries if each.key[0] == _PRODUCT]
        gathered = [each for each in entries if each.key[0] != _PRODUCT]
        sums = PartialSums.of(shares, self.height, self.operator.k)
        return Product(sums, matrix.dtype, gathered, rounding, census)

    def _tile(self, final: bool, bind: _Binder, scan: Scan) -> tuple[_Share, Census]:
        name, held = str(scan.tile.number), Checkpoint() if self.holds_audited else None
        if entries := self.checkpoints.intact(name):
            # The run that left it may have held the audit's rows, whatever this one does.
            home = Checkpoints() if held else self.checkpoints / "again"
            entries = lost_rows(scan, entries, home) + entries
        else:
            with self.checkpoints.writing(name) as checkpoint:
                rounding = np.array([self._project(scan, bind, checkpoint, held, final)])
                checkpoint.put((_CENSUS,), rounding=rounding, **scan.census().as_arrays())
            entries = (held.entries if held else []) + checkpoint.entries
        seen = entries[-1].load()
        return (entries[:-1], float(seen["rounding"][0])), Census.from_arrays(scan.tile, seen)

    def _project(
        self,
        scan: Scan,
        bind: _Binder,
        checkpoint: Checkpoint,
        held: Checkpoint | None,
        final: bool,
    ) -> float:
        dtype = scan.tile.dtype
        out = np.zeros((len(scan.rows), self.operator.k), dtype)
        offset = np.zeros((1, self.operator.k))
        for strip in scan:
            adders = bind(strip, dtype)
            gatherer = Gatherer(scan, strip)
            for block in with_origin(strip, self.shift):
                gatherer.add(block)
                if block.new_origin is not None:
                    projected = np.zeros_like(offset)
                    origin = block.new_origin[None].astype(np.float64)
                    for add, span in bind(strip, origin.dtype):
                        add(origin[:, span], projected)
                    offset += projected
                    out[: block.span.start] -= projected
                values = block.shifted()
                for add, span in adders:
                    add(values[:, span], out[block.span])
            gatherer.leave(checkpoint, held)
        added = offset if self.shift else None
        put_rows(checkpoint, (_PRODUCT,), self.height, scan.rows, out, added, final)
        if not self.shift:
            return 0.0
        largest = np.einsum("ij,ij->i", out, out, dtype=np.float64)[scan.present].max(initial=0)
        return float(
            np.finfo(dtype).eps * largest**0.5 + np.finfo(float).eps * np.linalg.norm(offset)
        )


def project_in_memory(
    matrix: Matrix, operator: Operator, design: "csr_array | None", climatology: ChunkedArray | None
) -> tuple[Array, Census]:
    """X·R − design·climatology for all rows, without an audit."""
    size = operator.k * matrix.dtype.itemsize
    demand = projection_demand(operator, matrix.dtype, design is not None)
    driver = matrix.n_rows * (size + _LABEL_BYTES) + CELL_BYTES * matrix.n_columns
    demand = replace(demand, driver_bytes=driver, rows_held=True)
    if reserved() is None:
        need = projection_need(matrix, demand, design is not None)
        require(need, f"Transforming {matrix.n_rows:,} samples", "give it fewer at a time")
    height = chunk_height(operator.k, matrix.dtype)
    projection = Projection(operator, height, Checkpoints(), design is not None)
    product = projection.run(matrix, choose_tiling(matrix, demand, budget()))
    return product.rows(np.arange(matrix.n_rows), design, climatology).collect(), product.census


def _joined(a: _Share, b: _Share) -> _Share:
    return a[0] + b[0], max(a[1], b[1])
