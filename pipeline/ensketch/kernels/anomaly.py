"""Anomalies as a linear map on the sample axis.

Each step fits a few terms (month means, a trend) to what the earlier steps left, and subtracts the
fit. The map acts on samples alone, so it gives the same result on a sketch as on the full grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ensketch.array_types import Array


@dataclass(frozen=True, eq=False)
class AnomalyStep:
    design: csr_array
    """Sparse samples × terms: what each term adds to each sample."""
    basis: csr_array
    """The same, with zeros for the samples that take no part in the fit."""

    @cached_property
    def inverse(self) -> csr_array:
        normal = (self.basis.T @ self.basis).tocsr()
        diagonal = normal.diagonal()
        if normal.count_nonzero() > np.count_nonzero(diagonal):
            return _inverse_by_blocks(normal)
        return sparse.diags_array(1 / np.where(diagonal > 0, diagonal, np.inf), format="csr")

    @property
    def fit(self) -> csr_array:
        """Sparse terms × samples: from values to the terms' coefficients. Too large to keep."""
        return (self.inverse @ self.basis.T).tocsr()


def _inverse_by_blocks(normal: csr_array) -> csr_array:
    """The pseudo-inverse, from one small block for each set of terms that share samples."""
    from scipy.sparse.csgraph import connected_components

    block = connected_components(normal, directed=False)[1]
    order, sizes = np.argsort(block, kind="stable"), np.bincount(block)
    inverse = csr_array(normal.shape)
    for size in np.unique(sizes):
        terms = order[sizes[block[order]] == size].reshape(-1, size)
        places = np.repeat(terms, size, axis=1).ravel(), np.tile(terms, size).ravel()
        blocks = np.linalg.pinv(normal[places].reshape(-1, size, size))
        inverse += csr_array((blocks.ravel(), places), normal.shape)
    return inverse


@dataclass(frozen=True, eq=False)
class Anomaly:
    steps: Sequence[AnomalyStep]

    @property
    def design(self) -> csr_array:
        """The steps' designs side by side. Too large to keep."""
        design = sparse.hstack([step.design for step in self.steps], format="csr")
        design.sort_indices()
        return design

    def remove(self, values: Array) -> Array:
        """A·values, for samples × anything."""
        for step in self.steps:
            values = values - step.design @ (step.inverse @ (step.basis.T @ values))
        return values

    def remove_transposed(self, values: Array) -> Array:
        """Aᵀ·values, so that (A·X)ᵀ·C is Xᵀ·(Aᵀ·C)."""
        for step in self.steps[::-1]:
            values = values - step.basis @ (step.inverse.T @ (step.design.T @ values))
        return values

    def beside(self, other: "Anomaly") -> "Anomaly":
        """The map on these samples followed by the other's, each fitted to its own."""
        steps = []
        for ours, theirs in zip(self.steps, other.steps, strict=True):
            pairs = (ours.design, theirs.design), (ours.basis, theirs.basis)
            steps.append(AnomalyStep(*(sparse.block_diag(pair, "csr") for pair in pairs)))
        return Anomaly(steps)

    def for_rows(self, rows: Array) -> tuple[csr_array, csr_array]:
        """Sparse (mixing, sums) with (A·X)[rows] = X[rows] − mixing·(sumsᵀ·X), in few sums."""
        mixing, sums = csr_array((len(rows), 0)), csr_array((self.steps[0].design.shape[0], 0))
        for step in self.steps[::-1]:
            own = step.design[rows] @ step.inverse
            needed = np.unique(own.indices)
            # The later steps' sums are of what this step leaves. Its terms that are summed anyway
            # correct the mixing; only the others spread those sums over more samples.
            taken = sums.T.tocsr() @ step.design @ step.inverse
            own = own[:, needed] - mixing @ taken[:, needed]
            taken.data[np.isin(taken.indices, needed)] = 0
            taken.eliminate_zeros()
            if taken.nnz:
                sums = sums - step.basis @ taken.T
            mixing = sparse.hstack([own, mixing], format="csr")
            basis = step.basis if len(needed) == step.basis.shape[1] else step.basis[:, needed]
            sums = sparse.hstack([basis, sums], format="csr") if sums.shape[1] else basis
        return mixing, sums

    @cached_property
    def moment_terms(self) -> csr_array:
        """The sums over samples that `moments` needs, as sparse samples × terms."""
        design, basis = self.design, sparse.hstack([s.basis for s in self.steps], format="csr")
        return sparse.hstack([design, basis], format="csr") if (basis != design).nnz else design

    def moments(self, sums: Array, total: Array, squares: Array) -> tuple[Array, Array]:
        """Each column's sum and sum of squares after removal, from those before it."""
        design = self.design
        terms = design.shape[1]
        fitted = np.zeros((terms, sums.shape[1]))
        start = 0
        for step in self.steps:
            span = slice(start, start + step.design.shape[1])
            left = sums[-terms:][span] - (step.basis.T @ design) @ fitted
            fitted[span], start = step.inverse @ left, span.stop
        change = (design.T @ design) @ fitted - 2 * sums[:terms]
        squares = squares + np.einsum("ij,ij->j", fitted, change)
        return total - design.sum(axis=0) @ fitted, squares
