"""An affine map from a sketch's components to a few uncorrelated axes of unit variance."""

from dataclasses import dataclass

import numpy as np

from ensketch.kernels.eigen import Array


@dataclass(frozen=True)
class Whitening:
    centre: Array
    matrix: Array  # component × axis, orthogonal columns

    def __call__(self, rows: Array) -> Array:
        precision = np.result_type(rows.dtype, np.float32)
        return np.asarray((rows - self.centre.astype(precision)) @ self.matrix.astype(precision))

    @property
    def deviations(self) -> Array:
        """The standard deviation that each axis had."""
        return np.asarray(1 / np.linalg.norm(self.matrix, axis=0))

    def undone(self, z: Array) -> Array:
        return np.asarray(self.centre + z @ (self.matrix * self.deviations**2).T)
