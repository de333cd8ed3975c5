"""Exact distances among chosen samples: gathered in a pass, then compared a segment at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import pass_need
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need
from ensketch.engine.partial_sums import PartialSums, put_rows
from ensketch.engine.runtime import reduce_tasks
from ensketch.engine.scan import Block, Scan, Strip
from ensketch.engine.scheduler import on_driver
from ensketch.engine.submatrix import wanted_parts
from ensketch.engine.sweep import sweep
from ensketch.kernels.distances import squared_distances
from ensketch.kernels.sums import add_sums
from ensketch_storage.checkpoints import Checkpoint, Checkpoints, Entry, Key

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HEIGHT = 1024  # chosen samples that are compared at once
TILES_WITH_SUMS = 24  # each band of tiles leaves sums of its own, and there are about so many
_SEGMENT_VALUES = 2_000_000
_MOST_TASKS = 64
_ROWS, _SUMS = "rows", "sums"
_Span = tuple[int, ...]


@dataclass(frozen=True)
class Probe:
    """What to gather from each row of X."""

    slots: NDArray[np.int32]
    """Its place among the chosen samples, or -1."""
    sums: "csr_array | None"
    """Its sparse weights in the sums that anomalies need, or None."""
    segment: int

    @classmethod
    def of(cls, n_rows: int, chosen: Array, sums: "csr_array | None") -> "Probe":
        slots = np.full(n_rows, -1, np.int32)
        slots[chosen] = np.arange(len(chosen))
        return cls(slots, sums, _SEGMENT_VALUES // min(max(1, len(chosen)), HEIGHT))

    def __getitem__(self, rows: Array) -> "Probe":
        sums = None if self.sums is None else self.sums[rows]
        return replace(self, slots=self.slots[rows], sums=sums)


class Gatherer:
    """Copies the chosen samples out of a strip's blocks, and adds up the sums."""

    def __init__(self, scan: Scan, strip: Strip) -> None:
        self.strip = strip
        self.probe = scan.per_row or Probe(np.full(len(scan.rows), -1, np.int32), None, strip.width)
        self.chosen = np.flatnonzero(self.probe.slots >= 0)
        self.rows = np.empty((len(self.chosen), strip.width), scan.tile.dtype)
        sums = self.probe.sums
        self.terms = np.empty(0, int) if sums is None else np.unique(sums.indices)
        self.weights = None if sums is None else sums[:, self.terms]
        self.sums = np.zeros((len(self.terms), strip.width))

    def add(self, block: Block) -> None:
        low, high = np.searchsorted(self.chosen, [block.span.start, block.span.stop])
        if high > low:
            own = self.chosen[low:high] - block.span.start
            block.values.take(own, axis=0, out=self.rows[low:high], mode="clip")
        if self.weights is not None and np.ptp(
            self.weights.indptr[[block.span.start, block.span.stop]]
        ):
            add_sums(self.weights[block.span], block.values, self.sums)

    def leave(self, checkpoint: Checkpoint, for_rows: Checkpoint | None = None) -> None:
        variable, ends = self.strip.place
        box = [end for pair in ends for end in pair]
        for home, label, rows, values in (
            (for_rows or checkpoint, _ROWS, self.probe.slots[self.chosen], self.rows),
            (checkpoint, _SUMS, self.terms, self.sums),
        ):
            for left in range(0, self.strip.width if len(rows) else 0, self.probe.segment):
                part = values[:, left : left + self.probe.segment]
                key: Key = label, variable, left, part.shape[1], *box
                put_rows(home, key, HEIGHT, rows, part)


def gather_need(matrix: Matrix, probe: Probe) -> Need:
    return pass_need(matrix, _demand(probe))


def distances_need(matrix: Matrix, count: int) -> Need:
    """For `Gathered.distances` among `count` samples: a segment of each side, and products."""
    height, sides = min(count, HEIGHT), 1 + (count > HEIGHT)
    segment = min(_SEGMENT_VALUES, height * matrix.n_columns)
    return Need(8 * matrix.n_columns + 64 * height**2, 24 * sides * segment + 48 * height**2)


def _demand(probe: Probe) -> Demand:
    share = (probe.slots >= 0).mean()
    terms = 0 if probe.sums is None else probe.sums.shape[1]
    return Demand(column_bytes=8 * terms, gathered_bytes=8 * terms, tile_copy=min(1.0, 4 * share))


def gather(matrix: Matrix, probe: Probe, checkpoints: Checkpoints) -> list[Entry]:
    """A pass that does nothing but gather."""
    kernel = partial(_gather, checkpoints)
    return list(sweep("read-audit", matrix, kernel, add, _demand(probe), probe)[0])


def _gather(checkpoints: Checkpoints, scan: Scan) -> list[Entry]:
    with checkpoints.writing(str(scan.tile.number)) as checkpoint:
        for strip in scan:
            gatherer = Gatherer(scan, strip)
            for block in strip:
                gatherer.add(block)
            gatherer.leave(checkpoint)
    return checkpoint.entries


def lost_rows(scan: Scan, left: Sequence[Entry], checkpoints: Checkpoints) -> list[Entry]:
    """The chosen samples of a finished tile, read again if they are not among what it `left`."""
    probe: Probe | None = scan.per_row
    if not probe or probe.slots.max() < 0 or any(each.key[0] == _ROWS for each in left):
        return []
    slots = np.full(scan.rows.max() + 1, -1, np.int32)
    slots[scan.rows] = probe.slots
    bands = tuple(part for band in scan.tile.bands for part in wanted_parts(band, slots >= 0))
    tile = replace(scan.tile, bands=bands, numbers=None)
    rows_alone = Probe(slots[tile.rows], None, probe.segment)
    return _gather(checkpoints, type(scan)(tile, scan.reading, rows_alone))


@dataclass(frozen=True)
class Segment:
    """Some columns of the chosen samples, and of the sums that their anomalies need."""

    rows: PartialSums
    sums: PartialSums
    weights: NDArray[np.float64]


class Gathered:
    """The chosen samples in checkpoints. `mixing` turns the sums into each one's climatology."""

    def __init__(
        self, entries: Sequence[Entry], matrix: Matrix, mixing: "csr_array | None"
    ) -> None:
        self.mixing, self.dtype = mixing, matrix.dtype
        self.in_memory = entries[0].file is None
        strips: dict[_Span, dict[_Span, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in entries:
            variable, left, width, *ends = map(int, entry.key[1:-1])
            strips[variable, *ends][left, width].append(entry)
        self.segments = []
        for (variable, *ends), segments in sorted(strips.items()):
            weights = matrix.columns[variable].weights_in(tuple(map(slice, ends[::2], ends[1::2])))
            for (left, width), own in sorted(segments.items()):
                parts = ([each for each in own if each.key[0] == name] for name in (_ROWS, _SUMS))
                rows, sums = (PartialSums.of(part, HEIGHT, width) for part in parts)
                self.segments.append(Segment(rows, sums, weights[left : left + width]))

    def distances(self, first: Array, second: Array) -> Array:
        """Squared distances between two ascending sets of slots."""
        sides = [first] if np.array_equal(first, second) else [first, second]
        mixings = [] if self.mixing is None else [self.mixing[side] for side in sides]
        needed = [
            replace(each, rows=each.rows.part(np.concatenate(sides))) for each in self.segments
        ]
        tasks = [needed[start::_MOST_TASKS] for start in range(min(len(needed), _MOST_TASKS))]
        kernel = partial(_distances, sides, mixings, self.dtype)
        with on_driver(self.in_memory):
            return reduce_tasks("audit", kernel, tasks, np.add)


def _distances(
    sides: list[Array], mixings: "list[csr_array]", dtype: DType, segments: list[Segment]
) -> Array:
    total = np.zeros((len(sides[0]), len(sides[-1])))
    for segment in segments:
        values = [segment.rows.take(side, dtype) for side in sides]
        for number, mixing in enumerate(mixings):
            terms = np.unique(mixing.indices)
            fitted = mixing[:, terms] @ segment.sums.take(terms, np.float64)
            values[number] = np.subtract(values[number], fitted, out=fitted)
        total += squared_distances(values[0], values[-1], segment.weights)
    return total
