"""A matrix that tasks left on the shelf in parts, which add up where they overlap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ensketch.kernels.sums import add_sums
from ensketch_storage.shelf import Crate, Key, Parcel


def shelve(
    crate: Crate,
    name: Key,
    height: int,
    rows: NDArray[Any],
    values: NDArray[Any],
    offset: NDArray[np.float64] | None = None,
    final: bool = False,
) -> None:
    """Put rows of the matrix `name` in the crate, a parcel for each `height` rows of the whole.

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
            crate.put_chunk(key, values[start:stop])
        else:
            crate.put(key, rows=rows[start:stop], values=values[start:stop], **shared)


@dataclass(frozen=True)
class Shelved:
    groups: Mapping[int, Sequence[Parcel]]
    height: int
    width: int

    @classmethod
    def of(cls, parcels: Iterable[Parcel], height: int, width: int) -> Self:
        groups = defaultdict(list)
        for parcel in parcels:
            groups[int(parcel.key[-1])].append(parcel)
        return cls(dict(groups), height, width)

    def part(self, rows: NDArray[Any]) -> Self:
        """Just the parcels that hold these rows: small enough to send with a task."""
        wanted = np.unique(rows // self.height).tolist()
        return replace(self, groups={g: self.groups[g] for g in wanted if g in self.groups})

    def chunk(self, rows: NDArray[Any]) -> Parcel | None:
        """The parcel that holds exactly these rows as a finished chunk, if there is one."""
        parcels = self.groups.get(int(rows[0]) // self.height, ())
        chunks = (parcel for parcel in parcels if parcel.is_chunk)
        return next((each for each in chunks if np.array_equal(rows, self._rows_of(each))), None)

    def take(self, rows: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """These rows, ascending."""
        return self.add_to(np.zeros((len(rows), self.width), dtype), rows)

    def add_to(self, out: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
        for held, values, offset in self.part(rows)._parts():
            places = np.searchsorted(rows, held)
            theirs = np.flatnonzero(rows.take(places, mode="clip") == held)
            ours = _as_slice(places[theirs])
            if offset is not None:
                out[ours] += offset
            out[ours] += values[_as_slice(theirs)]
        return out

    def left_product(self, operator: Any) -> NDArray[np.float64]:
        """operator·self, for a sparse (CSR) operator."""
        out = np.zeros((operator.shape[0], self.width))
        by_row = operator.T.tocsr()
        for held, values, offset in self.part(operator.indices)._parts():
            add_sums(by_row[held], values, out)
            if offset is not None:
                out += np.outer(by_row[held].sum(axis=0), offset)
        return out

    def _parts(self) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]]:
        for parcel in (parcel for group in self.groups.values() for parcel in group):
            arrays = parcel.load()
            rows = self._rows_of(parcel) if parcel.is_chunk else arrays["rows"]
            yield rows, arrays["values"], arrays.get("offset")

    def _rows_of(self, chunk: Parcel) -> NDArray[Any]:
        return int(chunk.key[-1]) * self.height + np.arange(self.height)


def _as_slice(positions: NDArray[Any]) -> Any:
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice(positions[0], positions[-1] + 1)
    return positions
