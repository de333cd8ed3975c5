"""A matrix that tasks left on the shelf in parts, which add up where they overlap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ensketch_storage.shelf import Crate, Key, Parcel


def shelve(
    crate: Crate, name: Key, height: int, rows: NDArray[Any], values: NDArray[Any], **shared: Any
) -> None:
    """Put rows of the matrix `name` in the crate, a parcel for each `height` rows of the whole."""
    if (np.diff(rows) < 0).any():
        order = np.argsort(rows)
        rows, values = rows[order], values[order]
    groups, starts = np.unique(rows // height, return_index=True)
    for group, start, stop in zip(groups, starts, [*starts[1:], len(rows)], strict=False):
        crate.put((*name, int(group)), rows=rows[start:stop], values=values[start:stop], **shared)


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

    def take(self, rows: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """These rows, ascending. The result must not be written to."""
        part = self.part(rows)
        alone = sum(map(len, part.groups.values())) == 1
        out = np.zeros((len(rows), self.width), dtype)
        for held, values in part._parts():
            if alone and np.array_equal(held, rows):
                return values.astype(dtype, copy=False)
            _, ours, theirs = np.intersect1d(rows, held, assume_unique=True, return_indices=True)
            out[_as_slice(ours)] += values[_as_slice(theirs)]
        return out

    def left_product(self, operator: Any) -> NDArray[np.float64]:
        """operator·self, for a sparse (CSR) operator."""
        out = np.zeros((operator.shape[0], self.width))
        for held, values in self.part(operator.indices)._parts():
            out += operator[:, held] @ values
        return out

    def _parts(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        for parcel in (parcel for group in self.groups.values() for parcel in group):
            arrays = parcel.load()
            values = arrays["values"]
            yield arrays["rows"], values + arrays["offset"] if "offset" in arrays else values


def _as_slice(positions: NDArray[Any]) -> Any:
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice(positions[0], positions[-1] + 1)
    return positions
