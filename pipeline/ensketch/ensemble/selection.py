"""Subsets along one dimension, by coordinate value."""

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble.options import Choice, listed
from ensketch.ensemble.times import Clock, date_span
from ensketch_storage.errors import InputError

_ROUNDING = 1e-6


def select_times(clock: Clock, wanted: Choice, dim: str) -> NDArray[np.intp]:
    """Positions of the chosen times. A partial date stands for all of its span."""
    if clock.calendar is None:
        return select_values(clock.keys, wanted, dim)
    if "from" in wanted:
        low = -np.inf if wanted["from"] is None else date_span(wanted["from"])[0]
        spans = [(low, np.inf if wanted["to"] is None else date_span(wanted["to"])[1])]
    else:
        spans = [date_span(date) for date in listed(wanted)]
    inside = np.zeros(len(clock.keys), bool)
    for start, stop in spans:
        inside |= (start <= clock.keys) & (clock.keys < stop)
    return np.flatnonzero(inside)


def select_values(
    values: Array, wanted: Choice, dim: str, longitude: bool = False
) -> NDArray[np.intp]:
    """Positions of the chosen values. Ranges include both ends, whichever way the axis runs."""
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind not in "iuf":
        if "from" in wanted:
            raise InputError(f"{dim} holds labels, so choose from it with a list, not a range.")
        return np.flatnonzero(np.isin(values.astype(str), listed(wanted)))
    values = values.astype(float)
    slack = _ROUNDING * np.abs(values)
    if "from" not in wanted:
        gaps = np.subtract.outer([_number(text, dim) for text in listed(wanted)], values)
        gaps = (gaps + 180) % 360 - 180 if longitude else gaps
        return np.array(np.nonzero(np.abs(gaps) <= slack)[1])
    low = -np.inf if wanted["from"] is None else _number(wanted["from"], dim)
    high = np.inf if wanted["to"] is None else _number(wanted["to"], dim)
    if longitude and np.isfinite(high - low):  # eastward, over the date line if need be
        east = (values - low + slack) % 360
        span = 360 if high - low >= 360 else (high - low) % 360
        order = np.argsort(east, kind="stable")
        return order.compress(east[order] <= span + 2 * slack[order])
    return np.flatnonzero((min(low, high) <= values + slack) & (values - slack <= max(low, high)))


def _number(text: str, dim: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{dim} holds numbers, and {text!r} is not one.") from None
