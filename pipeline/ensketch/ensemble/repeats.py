"""Whether time steps that are stored twice hold the same values both times."""

from math import prod

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.blends import of_one_kind
from ensketch.engine.matrix import Columns, Matrix
from ensketch.engine.scheduler import on_driver
from ensketch.engine.sweep import read_whole
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.packing import packing_of
from ensketch.ensemble.parts import Part
from ensketch_storage.errors import InputError

_BATCH_VALUES = 2_000_000


def require_agreement(
    first: Part, first_steps: Array, second: Part, second_steps: Array, grid: Grid
) -> None:
    slack = sum(map(_rounding, (first, second)))
    count = max(1, _BATCH_VALUES // (grid.size * prod(map(len, first.outer))))
    for start in range(0, len(first_steps), count):
        steps = first_steps[start : start + count]
        a = _values(first, steps, grid)
        b = _values(second, second_steps[start : start + count], grid)
        if a.shape != b.shape:
            raise partly_repeated(second)
        agree = np.isclose(a, b, rtol=3e-7, atol=slack, equal_nan=True).all(axis=(0, 2))
        if not agree.all():
            at = int(agree.argmin())
            raise _disagreement(first, second, steps[at], np.nanmax(abs(a - b)[:, at], initial=0))


def _rounding(part: Part) -> float:
    """How far packing, or float32 before a shift of units, may have moved a value."""
    scale, (factor, offset) = abs(packing_of(part.variable).scale), part.conversion
    return 0.51 * scale * abs(factor) * (scale != 1) + 3e-7 * abs(offset)


def partly_repeated(part: Part) -> InputError:
    return InputError(f"Only some members of {part.source.name} are repeated in other files.")


def _disagreement(first: Part, second: Part, step: int, gap: float) -> InputError:
    assert first.step.clock
    names = dict.fromkeys([first.source.name, second.source.name])
    where = f"in both {' and '.join(names)}" if len(names) > 1 else f"twice in {first.source.name}"
    size = f" (by up to {gap:.3g} {first.variable.text('units')}".rstrip() + ")" if gap else ""
    return InputError(
        f"{first.step.clock.label(step)} is {where} with different values{size}; keep one with "
        'duplicates="first" or duplicates="last" (--duplicates first, --duplicates last).'
        + " If they are different members, say so with members= (--members)."
        * (len(names) > 1)
    )


def _values(part: Part, steps: Array, grid: Grid) -> Array:
    """Runs × steps × cells, with NaN where data is missing."""
    distinct, places = np.unique(steps, return_inverse=True)
    count = prod(map(len, part.outer)) * len(distinct)
    piece = part.piece(grid, distinct, np.arange(count))
    columns = Columns(grid.shape, 0, np.ones(grid.shape), np.full(grid.shape, np.nan))
    with on_driver(part.source.location is not None):  # a cluster may be in the queue still
        values = read_whole(
            Matrix((columns,), (of_one_kind([piece], grid.shape),), count, np.dtype(np.float64))
        )
    return values.reshape(-1, len(distinct), grid.size)[:, places]
