"""Whether a time step that is stored twice holds the same values both times."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.grid import Grid
from ensketch.ensemble.parts import Part
from ensketch.graphs.matrix import Columns, Matrix
from ensketch.graphs.sweep import read_whole
from ensketch_storage.errors import InputError


def require_agreement(
    first: Part, first_step: int, second: Part, second_step: int, grid: Grid
) -> None:
    a, b = _values(first, first_step, grid), _values(second, second_step, grid)
    # Each file rounds to its own packing.
    packed = [part for part in (first, second) if "scale_factor" in part.variable.attrs]
    slack = sum(abs(float(part.variable.attrs["scale_factor"])) for part in packed) * 0.51
    if a.shape == b.shape and np.allclose(a, b, rtol=3e-7, atol=slack, equal_nan=True):
        return
    assert first.step.clock
    names = dict.fromkeys([first.source.name, second.source.name])
    where = f"in both {' and '.join(names)}" if len(names) > 1 else f"twice in {first.source.name}"
    gap = np.nanmax(np.abs(a - b), initial=0) if a.shape == b.shape else 0
    size = f" (by up to {gap:.3g} {first.variable.text('units')}".rstrip() + ")" if gap else ""
    raise InputError(
        f"{first.step.clock.label(first_step)} is {where} with different values{size}; keep one "
        'with duplicates="first" or duplicates="last" (--duplicates first, --duplicates last).'
    )


def _values(part: Part, step: int, grid: Grid) -> NDArray[Any]:
    count = prod(map(len, part.outer))
    piece = part.piece(grid, np.array([step]), np.arange(count))
    columns = Columns(grid.shape, 0, np.ones(grid.shape), np.full(grid.shape, np.nan))
    return read_whole(Matrix((columns,), ((piece,),), count, np.dtype(np.float64)))
