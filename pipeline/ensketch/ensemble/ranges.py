"""Valid ranges that no value obeys, as after a change of units or the removal of a mean."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from ensketch.ensemble.packing import packing_of, stands_for_none, without_range
from ensketch.ensemble.parts import Part
from ensketch.ensemble.positions import values_at
from ensketch_storage.source import Variable

_BOX = 8  # values along each axis
_FEWEST_DISTINCT = 17  # fewer may be flags


def without_false_range(parts: Sequence[Part]) -> list[Part]:
    """The parts of one variable, without the first one's range if its data all lies outside it."""
    valid = packing_of(parts[0].variable).valid
    if valid == (-inf, inf) or not _all_outside(parts[0].variable, *valid):
        return list(parts)
    return [
        replace(part, variable=without_range(part.variable))
        if packing_of(part.variable).valid == valid
        else part
        for part in parts
    ]


def _all_outside(variable: Variable, low: float, high: float) -> bool:
    """Judged by a small box at the start, the middle and the end of the array."""
    boxes = (
        [range(size)[int(at * max(0, size - _BOX)) :][:_BOX] for size in variable.shape]
        for at in (0, 0.5, 1)
    )
    values = np.unique([values_at(variable, box) for box in boxes]).astype(np.float64)
    values = values[~stands_for_none(values, variable)]
    values += packing_of(variable).wrap * (values < 0)
    return len(values) >= _FEWEST_DISTINCT and bool(((values < low) | (values > high)).all())
