"""Weighted means along time and across cells, which leave missing values out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.sums import add_sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NOTHING_LEFT = 1e-9  # of a mean's weight: rounding


@dataclass(frozen=True, eq=False)
class Patch:
    """A box of a stored grid, and the cells of another grid that it overlaps."""

    box: tuple[slice, ...]
    targets: NDArray[np.intp]
    """Flat and ascending."""
    areas: "csr_array"
    """Of each overlap: `targets` × the box's cells."""

    def spread(self, values: Array) -> NDArray[np.float64]:
        """(…, the box's cells) as area-weighted sums (…, `targets`)."""
        sums = self.areas @ values.reshape(-1, values.shape[-1]).T
        return np.asarray(sums.T.reshape(*values.shape[:-1], -1))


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

    def add(self, shares: "csr_array", values: Array) -> None:
        """Take in samples that are zero where missing. `shares` is samples × sums."""
        add_sums(shares, values, self.values)
        self.weight[:, 0] += shares.sum(axis=0)

    def lose(self, shares: "csr_array", missing: NDArray[np.bool_], columns: slice) -> None:
        """Note where some of those samples are missing. One row may serve for all."""
        if self.lost is None:
            self.lost = np.zeros_like(self.values)
        if len(missing) == 1:
            weights = shares.sum(axis=0)
            at = np.flatnonzero(weights)
            self.lost[at, columns] += weights[at, None] * missing
        else:
            add_sums(shares, missing, self.lost[:, columns])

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
