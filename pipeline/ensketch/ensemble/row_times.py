"""Each sample's time as an anomaly needs it, or an error that says why it has none."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble import times
from ensketch.ensemble.forecasts import LEAD
from ensketch.ensemble.options import Options
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.selection import select_times
from ensketch_storage.errors import InputError

PLACE_IN_CYCLE: dict[str, Callable[[times.Clock], Array]] = {
    "month": lambda dates: dates.keys // times.MONTH % 12 + 1,
    "dayofyear": lambda dates: times.day_of_year(dates.keys, str(dates.calendar)),
    "hour": lambda dates: dates.keys % times.DAY * 24 // times.DAY,
}


def at_dates(step: str, samples: Samples, function: Callable[[times.Clock], Array]) -> Array:
    """`function` of each row's date, with each member in its own calendar."""
    if samples.forecast_dates:
        return function(samples.forecast_dates)
    if not samples.dated:
        raise InputError(f'anomaly="{step}" needs dates, and {_why_undated(samples)}.')
    values: Array = np.concatenate([function(each) for each in samples.clocks])[samples.steps]
    return values


def row_stamps(step: str, samples: Samples) -> times.Stamps:
    return at_dates(step, samples, lambda dates: dates.keys)


def row_months(samples: Samples) -> NDArray[np.int64]:
    return at_dates("harmonics", samples, PLACE_IN_CYCLE["month"])


def row_elapsed(samples: Samples, calendar: str) -> NDArray[np.float64]:
    keys = samples.step_keys
    if not samples.forecast_dates and (samples.independent or keys.dtype.kind not in "iufm"):
        raise InputError('anomaly="trend" needs a time axis, and these samples have none.')
    clock = _one_time_axis(samples, 'anomaly="trend"')
    return times.elapsed_days(clock.keys, calendar) if clock.calendar else clock.keys.astype(float)


def _one_time_axis(samples: Samples, option: str) -> times.Clock:
    """Each row's date or, without dates, its step."""
    others = [name for name in samples.run_labels if name not in samples.member_dims]
    if others and not samples.forecast_dates:
        raise InputError(
            f"{option} needs one time axis, and these samples lie along both {others[0]} and "
            f"{samples.step_name}; give starts as dates and leads with units such as days, or "
            "apply it with xarray first."
        )
    return samples.dates or times.Clock(samples.row_keys)


def _why_undated(samples: Samples) -> str:
    labels = [*samples.run_labels.values(), samples.step_labels]
    if any(each is not None and each.attrs.get("standard_name") == LEAD for each in labels):
        return "a forecast has them only if its starts are dates and its leads have units of time"
    return "these samples have none"


def in_base_period(samples: Samples, options: Options) -> NDArray[np.bool_]:
    inside: NDArray[np.bool_] = np.full(len(samples), options.base_period is None)
    if options.base_period:
        clock = _one_time_axis(samples, "base_period")
        inside[select_times(clock, options.base_period, samples.step_name)] = True
    return inside
