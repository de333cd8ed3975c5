"""Rows that exist already, as parts of a longer X·R. They are read when a task needs them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.lazy import read_rows
from ensketch.engine.matrix import Rows
from ensketch.engine.partial_sums import PartialSums
from ensketch_storage.checkpoints import Arrays, Entry
from ensketch_storage.chunked import ChunkedArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_Reader = Callable[[], Array]


@dataclass(frozen=True, kw_only=True)
class _Moved(Entry):
    rows: Rows
    read: _Reader

    def load(self) -> Arrays:
        return {"rows": self.rows, "values": self.read()}


def _entries(targets: Rows, height: int, reader: Callable[[Rows], _Reader]) -> list[Entry]:
    """An entry for each `height` rows of the longer matrix. `reader` takes places in `targets`."""
    order = np.argsort(targets)
    groups = np.split(order, np.flatnonzero(np.diff(targets[order] // height)) + 1)
    return [
        _Moved((int(targets[own[0]] // height),), rows=targets[own], read=reader(own))
        for own in groups
    ]


def moved_product(sums: PartialSums, rows: Rows, targets: Rows, height: int) -> list[Entry]:
    """These `rows` of a pass's product, each at its target."""
    return _entries(targets, height, lambda at: partial(_taken, sums.part(rows[at]), rows[at]))


def _taken(sums: PartialSums, rows: Rows) -> Array:
    return sums.take(np.sort(rows), np.float64)[np.argsort(np.argsort(rows))]


def moved_sketch(
    projection: ChunkedArray,
    climatology: ChunkedArray | None,
    design: "csr_array | None",
    targets: Rows,
    height: int,
) -> list[Entry]:
    """A sketch's rows with design·climatology added back, each at its target."""

    def reader(rows: Rows) -> _Reader:
        own = None if design is None else design[rows]
        return partial(_restored, projection, climatology, own, rows)

    return _entries(targets, height, reader)


def _restored(
    projection: ChunkedArray,
    climatology: ChunkedArray | None,
    design: "csr_array | None",
    rows: Rows,
) -> Array:
    values = read_rows(projection, rows)
    if design is None or climatology is None:
        return values
    terms = np.unique(design.indices)
    restored: Array = design[:, terms] @ read_rows(climatology, terms)
    restored += values
    return restored
