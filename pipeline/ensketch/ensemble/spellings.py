"""The ways in which files spell dates, spans of time, and units that count from a date."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

SECOND = 1_000_000
DAY = 86_400 * SECOND

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED = "|".join(_MONTHS)
_DAYS = (
    rf"(?P<day>\d\d?)[- ](?P<month>{_NAMED})[a-z]*[- ](?P<year>\d{{4}})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)?(?![-/])",
    rf"(?P<year>[-+]?\d+)(?:[-/](?P<month>\d\d?|{_NAMED})(?:[-/](?P<day>\d\d?))?)?(?!\d)",
)
_TIME = (
    r"(?:(?:[t_:]|\s*)(?P<hour>[0-2]?\d)"
    r"(?::?(?P<minute>[0-5]?\d)(?::?(?P<second>[0-6]?\d(?:\.\d*)?))?)?(?![\d_]))?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?P<sign>[-+]?)(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?![\w:]))?"
)
_PLAINLY = re.compile(r"\d{4}[-/]\d\d?(?!\d)|-?\d{3,}-\d+-\d|\d{8}[T_ ]\d|\d\d?[- ][A-Za-z]")
_COUNTING = re.compile(
    r"(.+?)(?:\s+since\s+|(?:\s+(?:after|from|ref)\s+|\s*@\s*)(?=-?\d+-\d|\d{4}))(.+)", re.I
)
_DIGITS = re.compile(r"(?<![a-z])y{4}(mm(dd(hh(mm(ss)?)?)?)?)(?![a-z])|%y%m(%d(%h(%m(%s)?)?)?)?")
_SPANS = {
    "microsecond microsec us": 1,
    "millisecond millisec msec ms": 1000,
    "second sec s": SECOND,
    "minute min": 60 * SECOND,
    "hour hr h": DAY // 24,
    "day d": DAY,
    "pentad": 5 * DAY,
}
_IN_MONTHS = {"month mon": 1, "season": 3, "year yr common_year calendar_year": 12}


class Date(NamedTuple):
    year: int
    month: int
    day: int
    offset: int
    """Microseconds from the start of that day in UTC: perhaps negative, or more than a day."""


class Span(NamedTuple):
    """A unit of time: a number of calendar months, or else of microseconds."""

    months: int = 0
    microseconds: float = 0


@lru_cache(maxsize=1 << 16)  # members repeat each other's dates
def date_of(text: str, whole: bool = True) -> Date | None:
    """The date that `text` is or, unless `whole`, begins with. Month and day may be zero."""
    match = re.fullmatch if whole else re.match
    found = next(filter(None, (match(day + _TIME, text.strip().lower()) for day in _DAYS)), None)
    if found is None:
        return None
    month = found["month"] or "1"
    hour, minute, second, hours, minutes = (
        float(found[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    zone = (60 * hours + minutes) * (-1 if found["sign"] == "-" else 1)
    return Date(
        int(found["year"]),
        _MONTHS.index(month) + 1 if month in _MONTHS else int(month),
        int(found["day"] or 1),
        round(((60 * hour + minute - zone) * 60 + second) * SECOND),
    )


def is_date(text: str) -> bool:
    """Whether a label is plainly a date, as against a serial number or a range such as 10-20."""
    date = date_of(text) if _PLAINLY.match(text) else None
    return date is not None and 1 <= date.month <= 12 and 1 <= date.day <= 31


def step_and_epoch(units: str) -> tuple[str, str] | None:
    """The two halves of units such as "days since 2000-01-01"."""
    found = _COUNTING.fullmatch(units)
    return (found[1], found[2]) if found else None


def date_digits(text: str) -> int:
    """How many digits a format within `text` has, such as 8 for YYYYMMDD; 0 if it holds none."""
    found = _DIGITS.search(text.lower())
    return len(found[0]) + 2 * ("%" in found[0]) if found else 0


@cache
def span_of(unit: str) -> Span | None:
    """None if this is no unit of time. Months and years are the calendar's, as files mean them."""
    words = {unit.lower(), unit.lower().removesuffix("s") if len(unit) > 2 else ""}
    for names, months in _IN_MONTHS.items():
        if words & set(names.split()):
            return Span(months=months)
    for names, microseconds in _SPANS.items():
        if words & set(names.split()) and unit != "Ms":  # which is a million seconds
            return Span(microseconds=microseconds)
    if unit in ("", "1"):
        return None
    from cf_units import Unit

    try:
        # A quotient, since UDUNITS would also convert a frequency to a time.
        seconds, months = (
            (Unit(unit) / Unit(name)).convert(1.0, Unit("1")) for name in ("second", "month")
        )
    except ValueError:
        return None
    if round(months) and abs(months - round(months)) < 1e-9:
        return Span(months=round(months))
    return Span(microseconds=float(f"{seconds * SECOND:.15g}"))
