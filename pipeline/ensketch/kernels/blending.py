"""Weighted means along time and across cells, which leave missing values out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.sums import add_sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Gap = tuple[slice, slice, NDArray[np.bool_]]
"""Rows and columns of a block, and where values are missing there. One row may serve for all."""

_WIDE, _CACHED = 8192, 1 << 16  # cells: wide maps go one at a time, others as many as stay in cache
_NOTHING_LEFT = 1e-9  # of a mean's weight: rounding


def gap(rows: slice, columns: slice, missing: NDArray[np.bool_]) -> Gap:
    """With one row for all if they are alike, as under a land mask: that is much quicker to use."""
    return rows, columns, missing[:1] if (missing[1:] == missing[0]).all() else missing


@dataclass(frozen=True, eq=False)
class Patch:
    """A box of a stored grid, and the cells of another grid that it overlaps."""

    box: tuple[slice, ...]
    targets: NDArray[np.intp]
    """Flat and ascending."""
    areas: "csr_array"
    """Of each overlap: `targets` × the box's cells."""

    def spread(self, values: Array, levels: int) -> NDArray[np.float64]:
        """Rows over levels and the box's cells as area-weighted sums: rows × levels × `targets`.

        One column may serve for all.
        """
        count, width = self.areas.shape
        if values.shape[1] == 1:
            return np.asarray(values[:, None] * self.areas.sum(axis=1))
        maps = values.reshape(-1, width)
        sums, step = np.empty((len(maps), count)), 1 if width > _WIDE else _CACHED // width
        for top in range(0, len(maps), step):
            sums[top : top + step] = (self.areas @ maps[top : top + step].T).T
        return sums.reshape(len(values), levels, count)


@dataclass(frozen=True, eq=False)
class Remap:
    """The linear map from the last axes of a stored grid to those of another, of `shape`."""

    shape: tuple[int, ...]
    patches: tuple[Patch, ...]
    """Each stored cell lies in just one."""


class Sums:
    """Weighted sums of samples in float64, with the weight that each column misses."""

    def __init__(self, height: int, width: int) -> None:
        self.values, self.weight = np.zeros((height, width)), np.zeros((height, 1))
        self.lost: NDArray[np.float64] | None = None

    def add(self, shares: "csr_array", values: Array, gaps: Sequence[Gap]) -> None:
        """Take in samples that are zero in their gaps. `shares` is samples × sums."""
        add_sums(shares, values, self.values)
        self.weight[:, 0] += shares.sum(axis=0)
        for rows, columns, missing in gaps:
            if self.lost is None:
                self.lost = np.zeros_like(self.values)
            if len(missing) == 1:
                weights = shares[rows].sum(axis=0)
                at = np.flatnonzero(weights)
                self.lost[at, columns] += weights[at, None] * missing
            else:
                add_sums(shares[rows], missing, self.lost[:, columns])

    def completed(self, stand_in: float | None) -> tuple[Array, Array]:
        """The sums and their weights, with gaps counted as `stand_in` or else as the mean.

        Both are zero where a column has no value. One column of weights may serve for all.
        """
        if self.lost is None:
            return self.values, self.weight
        if stand_in is not None:
            return self.values + stand_in * self.lost, self.weight
        left = np.subtract(self.weight, self.lost, out=self.lost)
        weight = self.weight * (left > _NOTHING_LEFT * self.weight)
        self.values *= np.divide(weight, left, out=left, where=weight > 0)
        return self.values, weight


def presence(values: Array, gaps: Sequence[Gap], stand_in: float | None) -> NDArray[np.bool_]:
    """Where samples have values, after any `stand_in` is put in their gaps.

    One row, or one column, may serve for all.
    """
    if stand_in is not None or not gaps:
        for rows, columns, missing in gaps if stand_in else ():
            np.copyto(values[rows, columns], stand_in or 0, where=missing)
        return np.ones((1, 1), bool)
    present = np.ones(values.shape, bool)
    for rows, columns, missing in gaps:
        present[rows, columns] = ~missing
    return present[:1] if (present == present[0]).all() else present
