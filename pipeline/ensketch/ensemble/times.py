"""Dates in any calendar, as integers that sort and compare across calendars.

A stamp packs year, month, day and microsecond as if every month had 31 days. It is a label, and
`elapsed_days` turns it into a duration in a given calendar.
"""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import cftime
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble import spellings
from ensketch.ensemble.conventions import plain_values
from ensketch.ensemble.spellings import DAY as DAY
from ensketch_storage.dates import decoded
from ensketch_storage.errors import InputError
from ensketch_storage.source import Variable

MONTH = 31 * DAY
YEAR = 12 * MONTH
Stamps = NDArray[np.int64]

_CALENDARS = {
    "": "standard",
    "gregorian": "standard",
    "gregoriannoleap": "noleap",
    "365day": "noleap",
    "365": "noleap",
    "noleap": "noleap",
    "366day": "all_leap",
    "360day": "360_day",
    "360": "360_day",
}
_DATE = re.compile(
    r"(-?\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T _](\d\d?)(?::(\d\d)(?::(\d\d)[.\d]*)?)?Z?)?)?)?"
)
_KNOWN = ("standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")
_CFTIME_UNITS: dict[float, str] = {
    DAY: "days",
    DAY // 24: "hours",
    60_000_000: "minutes",
    1_000_000: "seconds",
    1000: "milliseconds",
}
_SPANS = (YEAR, MONTH, DAY, DAY // 24, 60_000_000, 1_000_000)


@dataclass(frozen=True, eq=False)
class Clock:
    """Values along a time axis: stamps in a calendar, or bare numbers where there are no dates."""

    keys: Array
    calendar: str | None = None
    units: str = ""

    def __getitem__(self, index: Array | slice) -> "Clock":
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
    units, calendar = variable.text("units"), variable.text("calendar")
    if values.dtype.kind == "U" and all(len(x) in (6, 8, 10) and x.isdecimal() for x in values):
        return _from_digits(values.astype(np.int64), "", _calendar(calendar))
    if values.dtype.kind not in "iuf":
        return clock_of(values, calendar)
    if not units and spellings.date_digits(variable.text("long_name")):
        units = variable.text("long_name")
    return _decoded(values.tobytes(), values.dtype.str, units, _calendar(calendar))


def dates_in(variable: Variable) -> Clock | None:
    """The variable's dates; None if it holds anything else, or has gaps."""
    try:
        clock = read_clock(variable, "")
    except InputError:
        return None
    return clock if clock and clock.calendar else None


def clock_of(values: Array, calendar: str = "") -> Clock | None:
    """The dates in an array of datetime64, of cftime objects or of text; None for anything else."""
    if values.dtype.kind == "M":
        months, days = values.astype("M8[M]"), values.astype("M8[D]")
        stamps = (months.astype(int) + 1970 * 12) * MONTH + (days - months).astype(int) * DAY
        return Clock(stamps + (values - days).astype("m8[us]").astype(int), "proleptic_gregorian")
    if values.dtype.kind == "O" and hasattr(values[0], "calendar"):
        return Clock(_stamps(values), _calendar(values[0].calendar))
    if values.dtype.kind == "U" and all(map(spellings.is_date, values)):
        year, month, day, offset = np.array([spellings.date_of(x) for x in values], np.int64).T
        return _from_fields(year, month, day, offset, _calendar(calendar) if calendar else None)
    return None


def _calendar(name: str) -> str:
    return _CALENDARS.get(re.sub(r"[_ -]|s$", "", name.lower()), name.lower())


def _from_fields(
    year: Stamps, month: Stamps, day: Stamps, offset: Stamps, calendar: str | None
) -> Clock | None:
    """None if these are not dates. Without a calendar, or if it lacks some, one that has them."""
    if not ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
        return None
    days = year * YEAR + (month - 1) * MONTH + (day - 1) * DAY
    if (
        calendar not in _KNOWN
        or (day > _month_lengths(days, str(calendar)) + 10 * (year == 1582)).any()
    ):
        calendar = common_calendar(days, set())
    if calendar is None:  # a list of dates from several calendars
        return Clock(days + offset, "proleptic_gregorian")
    return Clock(shifted(days, offset, calendar), calendar)


@lru_cache(maxsize=64)  # the members of an ensemble mostly share one axis
def _decoded(data: bytes, dtype: str, units: str, calendar: str) -> Clock:
    values = np.frombuffer(data, dtype)
    try:
        if halves := spellings.step_and_epoch(units):
            clock = _counted(values, *halves, calendar)
        else:
            clock = _from_digits(values, units, calendar)
    except (ValueError, OverflowError, TypeError):
        clock = None
    return clock or Clock(values, None, units)


def _counted(values: Array, step: str, epoch: str, calendar: str) -> Clock | None:
    span, date = spellings.span_of(step), spellings.date_of(epoch, whole=False)
    if span is None or date is None or date.month > 12 or date.day > 31:
        return None
    day = f"{date.year}-{date.month or 1}-{date.day or 1}"  # old files have zeros for both
    unit = _CFTIME_UNITS.get(0 if span.months else span.microseconds)
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        zero = True if date.year == 0 else None
        counts = values if unit else [0]
        dates = cftime.num2date(
            counts, f"{unit or 'days'} since {day}", calendar, has_year_zero=zero
        )
    stamps = shifted(_stamps(dates), date.offset, calendar)
    if span.months:
        return Clock(add_months(stamps, values * float(span.months), calendar), calendar)
    if unit is None:
        later = np.round(values.astype(np.longdouble) / (1 / np.longdouble(f"{span.microseconds}")))
        if np.abs(later).max() > 2**62:
            raise OverflowError
        stamps = shifted(stamps, later.astype(np.int64), calendar)
    return Clock(stamps, calendar)


def _from_digits(values: Array, units: str, calendar: str) -> Clock | None:
    """Numbers such as 19500615. Unless the units say so, their years must be those of our era."""
    whole = np.floor(values).astype(np.int64)
    digits = spellings.date_digits(units)
    declared = bool(digits)
    if not declared:
        digits = len(str(whole.max()))
        years = whole // 10 ** max(0, digits - 4)
        if units not in ("", "1") or digits not in (6, 8, 10, 12, 14):
            return None
        if years.min() < 1700 or years.max() > 2500:
            return None
    year, rest = np.divmod(whole, 10 ** (digits - 4))
    month, day, hour, minute, second = (
        rest * 10 ** (14 - digits) // 10**place % 100 for place in (8, 6, 4, 2, 0)
    )
    if (hour > 24).any() or (np.maximum(minute, second) > 59).any():
        return None
    fraction = np.round(values % 1 * 86_400).astype(np.int64) * (digits == 8)  # of a day, from CDO
    offset = ((hour * 60 + minute) * 60 + second + fraction) * spellings.SECOND
    day = np.maximum(day, declared or digits == 6)  # monthly data may leave the day at zero
    return _from_fields(year, month, day, offset, calendar)


def _stamps(dates: Iterable[cftime.datetime]) -> Stamps:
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


def add_months(start: Stamps, months: Array, calendar: str) -> Stamps:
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


@lru_cache(maxsize=16)  # each member asks for the same months
def _first_days(months: bytes, calendar: str) -> NDArray[np.int64]:
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        numbers = np.frombuffer(months, np.int64).tolist()
        return np.array([_first_day(month, calendar) for month in numbers], np.int64)


def _whole_days(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    months, which = np.unique(stamps // MONTH, return_inverse=True)
    firsts = _first_days(months.astype(np.int64).tobytes(), calendar)
    days: NDArray[np.int64] = firsts[which] + stamps % MONTH // DAY
    if calendar == "standard":  # which skips ten days of October 1582
        days -= 10 * ((stamps // MONTH == 1582 * 12 + 9) & (stamps % MONTH >= 14 * DAY))
    return days


def _month_lengths(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    first = stamps // MONTH * MONTH
    return _whole_days(first + MONTH, calendar) - _whole_days(first, calendar)


def elapsed_days(stamps: Stamps, calendar: str) -> NDArray[np.float64]:
    return _whole_days(stamps, calendar) + stamps % DAY / DAY


def microseconds(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    """The time from a fixed day to each stamp, exactly."""
    return _whole_days(stamps, calendar) * DAY + stamps % DAY


def shifted(stamps: Stamps, by: NDArray[np.int64] | int, calendar: str) -> Stamps:
    """The stamps that lie `by` microseconds later."""
    if not np.any(by):
        return stamps + by
    days, rest = np.divmod(microseconds(stamps, calendar) + by, DAY)
    first = np.broadcast_to(stamps // MONTH * MONTH, days.shape)
    while True:  # steps of 31 days close in on the month from below
        day = days - _whole_days(first, calendar)
        months = np.where(
            day < _month_lengths(first, calendar), day // 31, np.maximum(day // 31, 1)
        )
        if not months.any():
            break
        first = first + months * MONTH
    if calendar == "standard":
        day += 10 * ((first == (1582 * 12 + 9) * MONTH) & (day >= 4))
    return np.asarray(first + day * DAY + rest)


def day_of_year(stamps: Stamps, calendar: str) -> NDArray[np.int64]:
    return _whole_days(stamps, calendar) - _whole_days(stamps // YEAR * YEAR, calendar) + 1


def iso_date(stamp: int | np.integer) -> str:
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
    micro = microseconds(stamps, calendar) - microseconds(epoch, calendar)
    units = {"days": DAY, "hours": DAY // 24, "seconds": 1_000_000, "microseconds": 1}
    unit = next(name for name, span in units.items() if not (micro % span).any())
    attrs = {"units": f"{unit} since {iso_date(epoch[0])}", "calendar": calendar}
    return xr.Variable(dim, micro // units[unit], attrs)


def date_objects(clock: Clock) -> Array:
    """The dates as xarray would decode them: datetime64, cftime objects, or else ISO text."""
    dates = encoded_dates("sample", clock.keys, clock.calendar)
    return decoded(xr.Dataset({"dates": dates}))["dates"].values
