"""An affine map from a sketch's components to a few uncorrelated axes of unit variance."""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.rows import Rows
from ensketch.linalg.principal import principal_axes
from ensketch_storage.errors import InputError

SAMPLE_ROWS = 12_000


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


def fit_whitening(sample: Rows, axes: int, rows: Array | None = None) -> Whitening:
    principal = principal_axes(sample, axes, rows)
    # Axes that hold only round-off would be blown up to look like data.
    magnitude = principal.total + principal.mean @ principal.mean / len(principal.mean)
    real = principal.variances > 100 * np.finfo(sample.dtype).eps ** 2 * magnitude
    if not real.any():
        raise InputError("The samples do not vary, so there is nothing to analyse.")
    return Whitening(principal.mean, principal.axes[:, real] / np.sqrt(principal.variances[real]))
