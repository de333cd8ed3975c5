"""An affine map from a sketch's components to a few uncorrelated axes of unit variance."""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array, DType
from ensketch.engine.memory import HELD_ROWS, KEPT_ROWS
from ensketch.engine.rows import Rows, held
from ensketch.linalg.principal import Principal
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


def held_for_sampling(matrix: Rows) -> Rows:
    """The rows, in memory if they fit: more readily where a sample would hold most of them."""
    return held(matrix, KEPT_ROWS if matrix.shape[0] <= 2 * SAMPLE_ROWS else HELD_ROWS)


def whitening_along(principal: Principal, dtype: DType) -> Whitening:
    """`dtype` is that of the rows whose axes these are."""
    # Axes that hold only round-off would be blown up to look like data.
    magnitude = principal.total + principal.mean @ principal.mean / len(principal.mean)
    real = principal.variances > 100 * np.finfo(dtype).eps ** 2 * magnitude
    if not real.any():
        raise InputError("The samples do not vary, so there is nothing to analyse.")
    return Whitening(principal.mean, principal.axes[:, real] / np.sqrt(principal.variances[real]))
