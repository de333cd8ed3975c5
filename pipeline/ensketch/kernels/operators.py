"""The numerics of each kind of R. They all have:

- `rows(start, stop)`: R[start:stop].
- `cost(rows, width)`: rough nanoseconds to apply `width` rows of R to `rows` samples.
- `bind(start, weights)`: a function (values, out) that adds (values · weights) @ R[start:…] to
  `out`. It works in the weights' dtype, and may overwrite `values`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.kernels.dense import Dense
from ensketch.kernels.fourier import Fourier

KINDS = ("fourier", "gaussian", "unit-gaussian", "rademacher")
EXACT = "exact"


@dataclass(frozen=True, eq=False)
class Selection:
    """Keeps the data exact: R picks out the features in `columns`, which ascend."""

    columns: NDArray[np.intp]

    @property
    def k(self) -> int:
        return len(self.columns)

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return np.equal.outer(np.arange(start, stop), self.columns).astype(np.float64)

    def cost(self, rows: int, width: int) -> float:
        return 5_000 + 0.5 * rows * width

    def bind(self, start: int, weights: Array) -> Callable[[Array, Array], None]:
        low, high = np.searchsorted(self.columns, [start, start + len(weights)])
        picks = slice(None) if high - low == len(weights) else self.columns[low:high] - start

        def add(values: Array, out: Array) -> None:
            values *= weights
            out[:, low:high] += values[:, picks]

        return add


Kernel = Fourier | Dense | Selection


def random_kernel(kind: str, k: int, seed: int) -> Kernel:
    return Fourier(k, seed) if kind == "fourier" else Dense(kind, k, seed)
