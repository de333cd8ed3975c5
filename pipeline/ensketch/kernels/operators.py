"""R, as a rule: (kind, k, seed) gives any of its rows, and applies them to a block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ensketch.kernels.dense import Dense
from ensketch.kernels.fourier import Fourier

KINDS = ("fourier", "gaussian", "unit-gaussian", "rademacher")
EXACT = "exact"


class Rule(Protocol):
    @property
    def k(self) -> int: ...

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        """R[start:stop]."""

    def cost(self, rows: int, width: int) -> float:
        """Rough nanoseconds to apply `width` rows of R to `rows` samples."""

    def bind(self, start: int, weights: NDArray[Any]) -> Callable[[Any, Any], None]:
        """A function (values, out) that adds (values · weights) @ R[start:…] to `out`.

        It works in the weights' dtype and may overwrite `values`.
        """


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

    def bind(self, start: int, weights: NDArray[Any]) -> Callable[[Any, Any], None]:
        low, high = np.searchsorted(self.columns, [start, start + len(weights)])
        picks = slice(None) if high - low == len(weights) else self.columns[low:high] - start

        def add(values: NDArray[Any], out: NDArray[Any]) -> None:
            values *= weights
            out[:, low:high] += values[:, picks]

        return add


def random_rule(kind: str, k: int, seed: int) -> Rule:
    return Fourier(k, seed) if kind == "fourier" else Dense(kind, k, seed)


def witness(rule: Rule, d: int) -> list[float]:
    """A few numbers that depend on all entries of R's first and last rows."""
    width = min(d, 8)
    out = np.zeros((2, rule.k))
    for row, start in enumerate((0, d - width)):
        rule.bind(start, np.ones(width))(np.arange(1.0, width + 1)[None], out[row : row + 1])
    return [float(x) for x in (out @ np.cos(np.outer(np.arange(rule.k), [1, 2, 3]))).ravel()]
