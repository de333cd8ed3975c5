"""S, the map on the sample axis from the rows of X to centred anomalies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from ensketch.kernels.anomaly import Anomaly
from ensketch.kernels.eigen import Array


@dataclass(frozen=True, eq=False)
class Centring:
    n_rows: int
    kept: Array
    anomaly: Anomaly | None

    def apply(self, values: Array) -> Array:
        """S·values: from all rows to the kept ones."""
        values = values - values[self.kept].mean(axis=0, dtype="f8")
        values = (self.anomaly.remove(values) if self.anomaly else values)[self.kept]
        return np.asarray(values - values.mean(axis=0))

    def transposed(self, values: Array) -> Array:
        """Sᵀ·values, whose columns sum to zero."""
        full = np.zeros((self.n_rows, values.shape[1]))
        full[self.kept] = values - values.mean(axis=0, dtype="f8")
        return self.anomaly.remove_transposed(full) if self.anomaly else full

    @cached_property
    def averages(self) -> Array:
        """Two columns of coefficients: for the mean of the kept rows, and of their anomalies."""
        plain = np.zeros((self.n_rows, 1))
        plain[self.kept] = 1 / len(self.kept)
        return np.hstack([plain, self.anomaly.remove_transposed(plain) if self.anomaly else plain])

    def removed(self, most: int) -> Array | None:
        """Orthonormal columns outside which SᵀS is the identity on the kept rows, if few do."""
        terms = np.ones((len(self.kept), 1))
        if self.anomaly:
            if self.anomaly.moment_terms.shape[1] > most:
                return None
            terms = np.hstack([terms, self.anomaly.moment_terms[self.kept].toarray()])
        basis = scipy.linalg.orth(terms / np.maximum(np.linalg.norm(terms, axis=0), 1e-300))
        full = np.zeros((self.n_rows, basis.shape[1]))
        full[self.kept] = basis
        return full
