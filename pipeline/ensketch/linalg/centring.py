"""S, the map on the sample axis from the rows of X to centred anomalies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from ensketch.array_types import Array
from ensketch.kernels.anomaly import Anomaly

_GROUP_VALUES = 500_000


@dataclass(frozen=True, eq=False)
class Centring:
    n_rows: int
    kept: Array
    anomaly: Anomaly | None

    def apply(self, values: Array, dtype: DTypeLike = "f8") -> Array:
        """S·values: from all rows to the kept ones."""
        out = np.empty((len(self.kept), values.shape[1]), dtype)
        for columns in self._groups(values):
            part = values[:, columns] - values[self.kept, columns].mean(axis=0, dtype="f8")
            part = (self.anomaly.remove(part) if self.anomaly else part)[self.kept]
            out[:, columns] = part - part.mean(axis=0)
        return out

    def transposed(self, values: Array, *beside: Array) -> Array:
        """Sᵀ·values, whose columns sum to zero, and then the columns `beside` as they are."""
        width = values.shape[1]
        out = np.zeros((self.n_rows, width + sum(each.shape[1] for each in beside)))
        if beside:
            out[:, width:] = np.hstack(beside)
        for columns in self._groups(values):
            out[self.kept, columns] = values[:, columns] - values[:, columns].mean(0, dtype="f8")
            if self.anomaly:
                out[:, columns] = self.anomaly.remove_transposed(out[:, columns])
        return out

    def _groups(self, values: Array) -> list[slice]:
        """A few columns at a time, so that a long record needs no large temporary arrays."""
        step, width = max(8, _GROUP_VALUES // self.n_rows), values.shape[1]
        return [slice(left, min(left + step, width)) for left in range(0, width, step)]

    @cached_property
    def averages(self) -> Array:
        """Two columns of coefficients: for the mean of the kept rows, and of their anomalies."""
        plain = np.zeros((self.n_rows, 1))
        plain[self.kept] = 1 / len(self.kept)
        return np.hstack([plain, self.anomaly.remove_transposed(plain) if self.anomaly else plain])

    def removed(self, most: int) -> Array | None:
        """Orthonormal columns that span what S removes; None if that has over `most` terms."""
        terms = np.ones((len(self.kept), 1))
        if self.anomaly:
            if self.anomaly.moment_terms.shape[1] > most:
                return None
            terms = np.hstack([terms, self.anomaly.moment_terms[self.kept].toarray()])
        basis = scipy.linalg.orth(terms / np.maximum(np.linalg.norm(terms, axis=0), 1e-300))
        full = np.zeros((self.n_rows, basis.shape[1]))
        full[self.kept] = basis
        return full
