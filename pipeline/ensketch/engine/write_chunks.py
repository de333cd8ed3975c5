"""From the tiles' shares of X·R to the chunks of the sketch, with the climatology removed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.lazy import read_rows
from ensketch.engine.memory import tidy
from ensketch.engine.partial_sums import PartialSums, put_rows
from ensketch.engine.runtime import map_tasks
from ensketch.engine.scheduler import on_driver
from ensketch_storage.checkpoints import Checkpoints, Entry
from ensketch_storage.chunk_writer import ChunkWriter
from ensketch_storage.chunked import ChunkedArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

_MOST_SHARES = 8
_SUMS_ROUNDING = 16 * np.finfo(float).eps


def finishings(
    rows: "Finishing", anomaly: "Anomaly | None", checkpoints: Checkpoints
) -> dict[str, "Finishing"]:
    """A sketch's large arrays by name: any climatology, and the `rows` with that removed."""
    if anomaly is None:
        return {"projection": rows}
    fitted = _fit_climatology(anomaly, rows.source, checkpoints / "climatology")
    designs = [step.design for step in anomaly.steps]
    terms = np.arange(sum(each.shape[1] for each in designs))
    return {
        "climatology": Finishing(fitted, terms, np.dtype(float), rows.columns),
        "projection": replace(rows, designs=designs, climatology=fitted),
    }


def _fit_climatology(
    anomaly: "Anomaly", product: PartialSums, checkpoints: Checkpoints
) -> PartialSums:
    """The coefficients of the anomaly's terms, in the space of the sketch."""
    entries: list[Entry] = []
    first, height = 0, product.height
    for at, step in enumerate(anomaly.steps):
        earlier = PartialSums.of(entries, height, product.width)
        shares, by_term = [], step.basis.T.tocsr()
        for top in range(0, by_term.shape[0], height):
            fit = step.inverse[top : top + height] @ by_term
            terms = first + top + np.arange(fit.shape[0])
            needed = list(product.part(fit.indices).groups.items())
            # Sharing a sum among tasks pays only if each share is small beside what it reads.
            count = min(max(1, len(needed) * height // (8 * len(terms))), _MOST_SHARES, len(needed))
            for number in range(count):
                share = PartialSums(dict(needed[number::count]), height, product.width)
                shares.append((f"{terms[0]}-{number}", terms, fit, share))
            if first:
                overlaps = _side_by_side([fit @ each.design for each in anomaly.steps[:at]])
                shares.append((f"{terms[0]}-earlier", terms, -overlaps, earlier))
        del by_term
        tidy()
        with on_driver(checkpoints.folder is None):
            made = map_tasks("climatology", partial(_sum_share, checkpoints), shares)
        entries += [entry for each in made for entry in each]
        first += step.basis.shape[1]
    return PartialSums.of(entries, height, product.width)


def _side_by_side(blocks: Sequence["csr_array"]) -> "csr_array":
    from scipy.sparse import hstack

    return hstack(blocks, format="csr").sorted_indices()


def _sum_share(
    checkpoints: Checkpoints, share: tuple[str, Array, "csr_array", PartialSums]
) -> list[Entry]:
    name, terms, operator, source = share
    with checkpoints.writing(name) as checkpoint:
        put_rows(checkpoint, (), source.height, terms, source.left_product(operator))
    return checkpoint.entries


@dataclass(frozen=True)
class Finishing:
    """The rows `kept` of a matrix, less design·climatology, in chunks of its height."""

    source: PartialSums
    kept: NDArray[np.int64]
    dtype: DType
    columns: NDArray[np.bool_] | None = None
    designs: Sequence["csr_array"] = ()
    """The design's columns in blocks, which are joined only for a chunk's rows."""
    climatology: PartialSums | ChunkedArray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        width = self.source.width if self.columns is None else int(self.columns.sum())
        return len(self.kept), width

    def collect(self) -> Array:
        """All rows in memory, from entries that are."""
        out, height = np.empty(self.shape, self.dtype), self.source.height

        def keep(top: int) -> None:
            out[top : top + height] = self._chunk(top // height).values()

        with on_driver():
            map_tasks("collect", keep, range(0, len(out), height))
        return out

    def write(
        self, writer: ChunkWriter, wanted: ArrayLike, chunks: Iterable[int] | None = None
    ) -> Array:
        """Write all chunks, or those named. Returns the rows of the source that are `wanted`."""
        numbers = range(-(-len(self.kept) // self.source.height)) if chunks is None else chunks
        parts = {number: self._chunk(number) for number in numbers}
        items = [(number, part, np.isin(part.kept, wanted)) for number, part in parts.items()]
        sizes = [prod(part.shape) * self.dtype.itemsize for part in parts.values()]
        return np.concatenate(map_tasks("write", partial(_write, writer), items, sizes))

    def unchanged(self, before: ChunkedArray, chunks: Sequence[int]) -> list[int]:
        """Those of the chunks that hold what they do in `before`, but for rounding."""
        items = [(number, self._chunk(number)) for number in chunks]
        same = map_tasks("compare", partial(_is_unchanged, before), items) if items else []
        return [number for number, kept in zip(chunks, same, strict=True) if kept]

    def _chunk(self, number: int) -> "Finishing":
        """Just what one task needs."""
        rows = self.kept[number * self.source.height :][: self.source.height]
        designs = [_side_by_side([each[rows] for each in self.designs])] if self.designs else []
        climatology = self.climatology
        if designs and isinstance(climatology, PartialSums):
            climatology = climatology.part(designs[0].indices)
        source = self.source.part(rows)
        return replace(self, source=source, kept=rows, designs=designs, climatology=climatology)

    def values(self) -> Array:
        if not self.designs or self.climatology is None:
            values = self.source.take(self.kept, self.dtype)
        else:
            (design,) = self.designs
            terms = np.unique(design.indices)
            if isinstance(self.climatology, PartialSums):
                fitted = self.climatology.take(terms, np.float64)
            else:
                fitted = read_rows(self.climatology, terms)
            values = self.source.add_to(-design[:, terms] @ fitted, self.kept)
        values = values.astype(self.dtype, copy=False)
        return values if self.columns is None else values[:, self.columns]


def _is_unchanged(before: ChunkedArray, item: tuple[int, Finishing]) -> bool:
    number, part = item
    top = number * part.source.height
    old = read_rows(before, range(top, top + len(part.kept)))
    largest = np.linalg.norm(part.source.take(part.kept[:1], np.float64))  # before anomalies
    rounding = np.finfo(old.dtype).eps * np.linalg.norm(old, axis=1) + _SUMS_ROUNDING * largest
    return bool((np.linalg.norm(part.values() - old, axis=1) <= rounding).all())


def _write(writer: ChunkWriter, item: tuple[int, Finishing, NDArray[np.bool_]]) -> Array:
    number, part, wanted = item
    chunk = part.source.chunk(part.kept)
    if chunk and chunk.file and part.columns is None:
        values = chunk.load()["values"]  # which checks it
        writer.adopt(number, chunk.file)
    else:
        values = part.values()
        writer(number, values)
    return values[wanted]
