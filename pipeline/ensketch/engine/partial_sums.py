"""A matrix that tasks left in checkpoints in parts, which add up where they overlap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ensketch.array_types import Array
from ensketch.kernels.sums import add_sums, as_slice
from ensketch_storage.checkpoints import Checkpoint, Entry, Key

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def put_rows(
    checkpoint: Checkpoint,
    name: Key,
    height: int,
    rows: Array,
    values: Array,
    offset: NDArray[np.float64] | None = None,
    final: bool = False,
) -> None:
    """Leave rows of the matrix `name`, in an entry for each `height` rows of the whole.

    `offset` is to be added to each row. `final` rows get nothing more, so they can make up chunks.
    """
    if (np.diff(rows) < 0).any():
        order = np.argsort(rows)
        rows, values = rows[order], values[order]
    shared = {} if offset is None else {"offset": offset}
    edges = [0, *np.flatnonzero(np.diff(rows // height)) + 1, len(rows)]
    for start, stop in pairwise(edges):
        key = (*name, int(rows[start] // height))
        if final and stop - start == height:
            checkpoint.put_chunk(key, values[start:stop])
        else:
            checkpoint.put(key, rows=rows[start:stop], values=values[start:stop], **shared)


@dataclass(frozen=True)
class PartialSums:
    groups: Mapping[int, Sequence[Entry]]
    height: int
    width: int

    @classmethod
    def of(cls, entries: Iterable[Entry], height: int, width: int) -> Self:
        groups = defaultdict(list)
        for entry in entries:
            groups[int(entry.key[-1])].append(entry)
        return cls(dict(groups), height, width)

    def part(self, rows: Array) -> Self:
        """Just the entries that hold these rows: small enough to send with a task."""
        wanted = np.unique(rows // self.height).tolist()
        return replace(self, groups={g: self.groups[g] for g in wanted if g in self.groups})

    def chunk(self, rows: Array) -> Entry | None:
        """The entry that holds exactly these rows as a finished chunk, if there is one."""
        entries = self.groups.get(int(rows[0]) // self.height, ())
        chunks = (entry for entry in entries if entry.is_chunk)
        return next((each for each in chunks if np.array_equal(rows, self._rows_of(each))), None)

    def take(self, rows: Array, dtype: DTypeLike) -> Array:
        """These rows, ascending."""
        return self.add_to(np.zeros((len(rows), self.width), dtype), rows)

    def add_to(self, out: Array, rows: Array) -> Array:
        for given, values, offset in self.part(rows)._parts():
            places = np.searchsorted(rows, given)
            theirs = np.flatnonzero(rows.take(places, mode="clip") == given)
            ours = as_slice(places[theirs])
            if offset is not None:
                out[ours] += offset
            out[ours] += values[as_slice(theirs)]
        return out

    def left_product(self, operator: "csr_array") -> NDArray[np.float64]:
        """operator·self, for a sparse (CSR) operator."""
        out = np.zeros((operator.shape[0], self.width))
        by_row = operator.T.tocsr()
        for given, values, offset in self.part(operator.indices)._parts():
            add_sums(by_row[given], values, out)
            if offset is not None:
                out += np.outer(by_row[given].sum(axis=0), offset)
        return out

    def _parts(self) -> Iterator[tuple[Array, Array, Array | None]]:
        for entry in (entry for group in self.groups.values() for entry in group):
            arrays = entry.load()
            rows = self._rows_of(entry) if entry.is_chunk else arrays["rows"]
            yield rows, arrays["values"], arrays.get("offset")

    def _rows_of(self, chunk: Entry) -> Array:
        return int(chunk.key[-1]) * self.height + np.arange(self.height)
