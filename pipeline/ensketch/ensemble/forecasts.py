"""The dates that forecasts are for: each start plus each lead."""

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.spellings import Span, span_of
from ensketch.ensemble.times import MONTH, Clock, add_months, clock_of, shifted

START, LEAD, TIME = "forecast_reference_time", "forecast_period", "time"
MARKS = {"init": START, "lead": LEAD, "time": TIME}
"""The `standard_name` that a label of each role carries."""
VALID_TIME = "valid_time"

_COUNTED_MONTHS = ("forecastmonth", "forecast_month", "leadtime_month", "fcmonth")


def valid_times(starts: Clock, name: str, leads: xr.Variable) -> Clock | None:
    """The date of each start plus its lead, or None if the leads have no known unit."""
    values: Array = leads.values
    stamps, calendar = starts.keys, str(starts.calendar)
    if values.dtype.kind == "m":
        values, span = values / np.timedelta64(1, "us"), Span(microseconds=1)
    elif values.dtype.kind not in "iuf":
        return clock_of(values)  # leads that count from the start are dates already
    elif name.lower() in _COUNTED_MONTHS and values.min() >= 1:
        # C3S counts from 1, which is the first month that the forecast covers in full.
        stamps, values, span = -(-stamps // MONTH) * MONTH, values - 1, Span(months=1)
    elif found := span_of(_unit(name, leads)):
        span = found
    else:
        return None
    if not np.isfinite(values).all():
        return None
    if span.months:
        return Clock(add_months(stamps, values * float(span.months), calendar), calendar)
    later = np.round(values.astype(float) * span.microseconds).astype(np.int64)
    return Clock(shifted(stamps, later, calendar), calendar)


def _unit(name: str, leads: xr.Variable) -> str:
    """From its attributes, or else from a name such as leadtime_hour."""
    units = leads.attrs.get("units") or leads.attrs.get("source_units", "")
    return str(units).partition(" since ")[0] or name.rpartition("_")[2]
