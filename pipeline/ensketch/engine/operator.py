"""R, the random matrix, of which any rows can be regenerated and none is stored."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ensketch.engine.lazy import lazy_operator
from ensketch.kernels.operators import EXACT, Kernel, Selection, random_kernel

if TYPE_CHECKING:
    import dask.array as da


@dataclass(frozen=True, eq=False)
class Operator:
    """R has a row for each of the d cells of the full grid, and k columns."""

    kind: str
    seed: int
    d: int
    kernel: Kernel = field(repr=False)

    @classmethod
    def random(cls, kind: str, k: int, seed: int, d: int) -> Self:
        return cls(kind, seed, d, random_kernel(kind, k, seed))

    @classmethod
    def exact(cls, mask: NDArray[np.bool_], seed: int = 0) -> Self:
        """The R that picks out the cells in `mask`."""
        return cls(EXACT, seed, len(mask), Selection(np.flatnonzero(mask)))

    @property
    def k(self) -> int:
        return self.kernel.k

    @property
    def name(self) -> str:
        """Tells one R from another for the same cells."""
        return EXACT if self.kind == EXACT else f"{self.kind}, k={self.k}, seed {self.seed}"

    def matrix(self) -> "da.Array":
        """R as a lazy d × k Dask array of float64."""
        return lazy_operator(self.kernel, self.d)

    def witness(self) -> list[float]:
        """A few numbers that depend on all entries of R's first and last rows."""
        width, out = min(self.d, 8), np.zeros((2, self.k))
        for row, start in enumerate((0, self.d - width)):
            out[row] = np.arange(1.0, width + 1) @ self.kernel.rows(start, start + width)
        return [float(x) for x in (out @ np.cos(np.outer(np.arange(self.k), [1, 2, 3]))).ravel()]
