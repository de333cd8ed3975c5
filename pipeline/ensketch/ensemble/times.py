"""Dates in any calendar, as integers that sort and compare across calendars.

A stamp packs year, month, day and microsecond as if every month had 31 days. It is a label, and
`elapsed_days` turns it into a duration in a given calendar.
"""

import re
import warnings
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import cftime
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.ensemble.conventions import plain_values
from ensketch_storage.errors import InputError
from ensketch_storage.source import Variable

DAY = 86_400_000_000
MONTH = 31 * DAY
YEAR = 12 * MONTH
Stamps = NDArray[np.int64]

_CALENDARS = {
    "": "standard",
    "gregorian": "standard",
    "365day": "noleap",
    "365": "noleap",
    "noleap": "noleap",
    "366day": "all_leap",
    "360day": "360_day",
    "360": "360_day",
}
_DATE = re.compile(
    r"(-?\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)[.\d]*)?)?)?)?)?"
)
_SPANS = (YEAR, MONTH, DAY, DAY // 24, 60_000_000, 1_000_000)


@dataclass(frozen=True, eq=False)
class Clock:
    """Values along a time axis: stamps in a calendar, or bare numbers where there are no dates."""

    keys: NDArray[Any]
    calendar: str | None = None
    units: str = ""

    def __getitem__(self, index: Any) -> "Clock":
        return Clock(self.keys[index], self.calendar, self.units)

    @cached_property
    def elapsed(self) -> NDArray[np.float64]:
        return elapsed_days(self.keys, self.calendar) if self.calendar else self.keys.astype(float)

    def label(self, position: int) -> str:
        key = self.keys[position]
        return iso_date(key) if self.calendar else f"{key:g}"


def read_clock(variable: Variable, source: str) -> Clock | None:
    """None if the coordinate holds labels that are neither dates nor numbers."""
    values = np.atleast_1d(plain_values(variable))
    if values.dtype.kind in "fMm" and np.isnan(values).any():
        raise InputError(f"{variable.name} in {source} has missing values.")
    if values.dtype.kind == "U" and all("-" in x and _DATE.fullmatch(x) for x in values):
        return Clock(np.array([date_span(x)[0] for x in values]), "proleptic_gregorian")
    if values.dtype.kind == "M":
        months, days = values.astype("M8[M]"), values.astype("M8[D]")
        stamps = (months.astype(int) + 1970 * 12) * MONTH + (days - months).astype(int) * DAY
        return Clock(stamps + (values - days).astype("m8[us]").astype(int), "proleptic_gregorian")
    if values.dtype.kind == "O":
        return Clock(_stamps(values), _calendar(values[0].calendar))
    if values.dtype.kind not in "iuf":
        return None
    calendar = _calendar(variable.text("calendar"))
    return _decoded(values.tobytes(), values.dtype.str, variable.text("units"), calendar)


def _calendar(name: str) -> str:
    return _CALENDARS.get(re.sub(r"[_ -]|s$", "", name.lower()), name.lower())


@lru_cache(maxsize=64)  # the members of an ensemble mostly share one axis
def _decoded(data: bytes, dtype: str, units: str, calendar: str) -> Clock:
    values = np.frombuffer(data, dtype)
    if units == "day as %Y%m%d.%f":  # CDO's absolute time
        days = np.floor(values).astype(np.int64)
        stamps = days // 10_000 * YEAR + (days // 100 % 100 - 1) * MONTH + (days % 100 - 1) * DAY
        return Clock(stamps + np.round(values % 1 * 86_400).astype(np.int64) * 1_000_000, calendar)
    unit, since, epoch = units.partition(" since ")
    date, _, time = epoch.strip().partition(" ")
    epoch = re.sub(r"(?<=\d)-0+(?!\d)", "-1", date) + f" {time}"  # a month or a day of zero
    months = {"month": 1, "year": 12, "common_year": 12}.get(unit.lower().removesuffix("s"))
    try:
        with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
            zero = True if int(epoch.partition("-")[0] or 1) == 0 else None
            if months:
                start = cftime.num2date([0], f"days since {epoch}", calendar, has_year_zero=zero)
                return Clock(_add_months(_stamps(start)[0], values * months, calendar), calendar)
            dates = cftime.num2date(values, unit + since + epoch, calendar, has_year_zero=zero)
        return Clock(_stamps(dates), calendar)
    except (ValueError, OverflowError, TypeError):
        return Clock(values, None, units)


def _stamps(dates: Any) -> Stamps:
    return np.array(
        [
            (x.year * 12 + x.month - 1) * MONTH
            + (x.day - 1) * DAY
            + ((x.hour * 60 + x.minute) * 60 + x.second) * 1_000_000
            + x.microsecond
            for x in dates
        ],
        np.int64,
    )


def _add_months(start: int, months: NDArray[Any], calendar: str) -> Stamps:
    """Whole calendar months, and a fraction of the last one's own length."""
    if np.abs(months).max(initial=0) > 12 * 200_000:
        raise OverflowError
    whole = np.floor(months + 1e-3).astype(np.int64)
    first = (start // MONTH + whole) * MONTH
    length = _month_lengths(first, calendar) * DAY
    within = start % MONTH + np.round(np.maximum(months - whole, 0) * length / 6e7) * 6e7
    stamps: Stamps = first + np.where(within < length, within, length - DAY).astype(np.int64)
    return stamps


@cache
def _first_day(month: int, calendar: str) -> int:
    first = cftime.datetime(month // 12, month % 12 + 1, 1, calendar=calendar, has_year_zero=True)
    return int(first.toordinal())


def _whole_days(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    months, which = np.unique(stamps // MONTH, return_inverse=True)
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        firsts = np.array([_first_day(month, calendar) for month in months.tolist()], np.int64)
    days: NDArray[np.int64] = firsts[which] + stamps % MONTH // DAY
    if calendar == "standard":  # which skips ten days of October 1582
        days -= 10 * ((stamps // MONTH == 1582 * 12 + 9) & (stamps % MONTH >= 14 * DAY))
    return days


def _month_lengths(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    first = stamps // MONTH * MONTH
    return _whole_days(first + MONTH, calendar) - _whole_days(first, calendar)


def elapsed_days(stamps: Stamps, calendar: str) -> NDArray[np.float64]:
    return _whole_days(stamps, calendar) + stamps % DAY / DAY


def day_of_year(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    return _whole_days(stamps, calendar) - _whole_days(stamps // YEAR * YEAR, calendar) + 1


def iso_date(stamp: int) -> str:
    months, rest = divmod(int(stamp), MONTH)
    day, seconds = divmod(rest // 1_000_000, 86_400)
    date = f"{months // 12:04d}-{months % 12 + 1:02d}-{day + 1:02d}"
    clock = f"T{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
    return date + clock if seconds else date


def date_span(date: object) -> tuple[int, int]:
    """The first stamp of a whole or partial date, such as 1950 or 1950-06, and the one after it."""
    match = _DATE.fullmatch(str(date).strip())
    parts = [int(part) for part in match.groups() if part is not None] if match else []
    ranges = (1, 12), (1, 31), (0, 23), (0, 59), (0, 59)
    if not parts or any(
        not low <= x <= high for x, (low, high) in zip(parts[1:], ranges, strict=False)
    ):
        raise InputError(f"{date!r} is not a date such as 1950, 1950-06 or 1950-06-15.")
    counts = [part - (1 <= place <= 2) for place, part in enumerate(parts)]
    start = sum(count * span for count, span in zip(counts, _SPANS, strict=False))
    return start, start + _SPANS[len(parts) - 1]


def common_calendar(stamps: Stamps, calendars: set[str]) -> str | None:
    """A calendar that has every one of these dates, if there is one."""
    if len(calendars) == 1:
        return next(iter(calendars))
    for calendar in ("proleptic_gregorian", "all_leap", "360_day"):
        if (stamps % MONTH // DAY < _month_lengths(stamps, calendar)).all():
            return calendar
    return None


def encoded_dates(dim: str, stamps: Stamps, calendar: str | None) -> xr.Variable:
    """CF numbers that xarray decodes by default; ISO text where no calendar allows that."""
    real = calendar in ("standard", "julian", "proleptic_gregorian")
    if calendar is None or (real and stamps.min() < YEAR) or not 0 <= stamps.min() < 9999 * YEAR:
        return xr.Variable(dim, np.array([iso_date(stamp) for stamp in stamps], str))
    epoch = np.array([stamps.min() // YEAR * YEAR])
    micro = (_whole_days(stamps, calendar) - _whole_days(epoch, calendar)) * DAY + stamps % DAY
    units = {"days": DAY, "hours": DAY // 24, "seconds": 1_000_000, "microseconds": 1}
    unit = next(name for name, span in units.items() if not (micro % span).any())
    attrs = {"units": f"{unit} since {iso_date(epoch[0])}", "calendar": calendar}
    return xr.Variable(dim, micro // units[unit], attrs)


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    # xarray warns of dates that need cftime.
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        return xr.decode_cf(dataset, decode_timedelta=False).load().drop_encoding()
