"""Some rows of a matrix less their mean, as an operator on thin blocks of columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import TypeVar, cast

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.rows import SLAB_ROWS, Rows, add_up, gathered
from ensketch.engine.threads import own_threads
from ensketch.kernels.sums import Moments, as_slice

_SLAB_VALUES = 2_000_000
_Pair = TypeVar("_Pair", bound=tuple[Array, object])
T = TypeVar("T")


@dataclass(frozen=True)
class CentredRows:
    """A = (rows − mean) · `scale`. The matrix's other rows do not change a bit of any product."""

    matrix: Rows
    rows: Array
    mean: Array
    total: float
    """The sum of squares about the mean."""

    @classmethod
    def of(cls, matrix: Rows, rows: Array) -> "CentredRows":
        """For the rows marked in `rows`, from one pass."""
        origin = gathered(matrix, np.arange(len(rows)) == rows.argmax())[0]
        moments = _over_slabs(partial(_moments, origin), add, matrix, rows)
        mean = moments.origin + moments.total / moments.count
        return cls(matrix, rows, mean, max(0.0, float(moments.spread(None).sum())))

    @property
    def scale(self) -> float:
        """Gives A a sum of squares of 1, so that no product overflows in the rows' precision."""
        return float(self.total**-0.5) if self.total > 0 else 1.0

    def products(self, columns: Array, back: bool = True) -> tuple[Array, Array]:
        """A·columns and, with `back`, Aᵀ·A·columns, from one pass."""
        centre = self.mean.astype(self.matrix.dtype)
        of_slab = partial(_products, centre, columns * self.scale, back)
        images, scores = _over_slabs(of_slab, add_each, self.matrix, self.rows)
        return np.vstack(scores), images.T * self.scale


def add_each(left: _Pair, right: _Pair) -> _Pair:
    """The sums of their parts. Lists are joined."""
    return cast(_Pair, tuple(map(add, left, right)))


def _over_slabs(
    function: Callable[[Array], T], combine: Callable[[T, T], T], matrix: Rows, rows: Array
) -> T:
    if not isinstance(matrix, np.ndarray):
        return add_up("principal-axes", function, matrix, None if rows.all() else rows, combine)
    index, step = np.flatnonzero(rows), max(SLAB_ROWS, _SLAB_VALUES // matrix.shape[1])
    slabs = (as_slice(index[start : start + step]) for start in range(0, len(index), step))
    with own_threads() as pool:
        return reduce(combine, pool.map(lambda slab: function(matrix[slab]), slabs))


def _moments(origin: Array, slab: Array) -> Moments:
    moments = Moments.around(origin, 0)
    moments.add(slab, None)
    return moments


def _products(centre: Array, columns: Array, back: bool, slab: Array) -> tuple[Array, list[Array]]:
    centred = slab - centre
    scores = centred @ columns
    return scores.T @ centred if back else np.zeros((0, 0), slab.dtype), [scores]
