"""The choices that turn sources into a matrix, checked, in a form that a store can keep."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, cast

import numpy as np

from ensketch.checks import one_of
from ensketch_storage.errors import InputError

ANOMALIES = ("mean", "month", "dayofyear", "harmonics", "hour", "ensemble-mean", "trend")
AVERAGES = ("day", "month", "season", "year")
CELLS = "cells"
_GAP_RULES = ("drop", "mean")
_FINEST = 0.01  # degrees
AS_GIVEN = "as given"  # a value of `duplicates` for new samples: none is dropped or moved
NONE = "none"  # a value of `fill_value`: what looks like an undeclared fill is real
_TIME_OF_DAY = re.compile(r"\d-\d\d?[T _]\d\d?(:\d\d(?![\d-])){0,2}")  # whose colons mark no range

Choice = dict[str, Any]
"""A subset along one dimension: {"from": a, "to": b}, {"any": [a, b]} or {"only": a}."""


@dataclass(frozen=True)
class Options:
    var: list[str] = field(default_factory=list)
    sample_dims: list[str] = field(default_factory=list)
    members: str | list[str] | dict[str, list[str]] | None = None
    sel: dict[str, Choice] = field(default_factory=dict)
    anomaly: list[str] = field(default_factory=list)
    anomaly_by: list[str] = field(default_factory=list)
    base_period: Choice | None = None
    standardize: bool = False
    equal_variance: bool = True
    missing: str = "drop"
    duplicates: str = "agree"
    sparse: bool = False
    fill_value: list[str] | None = None
    valid_range: str | None = None
    season: list[int] | None = None
    average: str | None = None
    grid: str | None = None
    """A spacing in degrees, or `CELLS` and a hash of the coordinates of a given grid."""
    units: str | dict[str, str] | None = None

    def __post_init__(self) -> None:
        for step in self.anomaly:
            one_of("anomaly", step, ANOMALIES)
        if self.average is not None:
            one_of("average", self.average, AVERAGES)
        if self.valid_range is not None:
            one_of("valid_range", self.valid_range, ("apply", "ignore"))
        if self.duplicates != AS_GIVEN:
            one_of("duplicates", self.duplicates, ("agree", "first", "last"))
        for name in ("var", "sample_dims", "anomaly", "anomaly_by"):
            if len(set(getattr(self, name))) < len(getattr(self, name)):
                raise InputError(f"{name} names something twice: {', '.join(getattr(self, name))}.")
        if self.base_period and not set(self.anomaly) - {"ensemble-mean"}:
            raise InputError('base_period needs an anomaly to fit, such as anomaly="month".')

    @property
    def stand_in(self) -> float | None:
        """The number that a missing value counts as, if `missing` is one."""
        return None if self.missing in _GAP_RULES else float(self.missing)

    @property
    def steps(self) -> dict[str, object]:
        """Those of `season`, `average`, `grid` and `units` that are in use."""
        names = "season", "average", "grid", "units"
        return {name: getattr(self, name) for name in names if getattr(self, name)}


def gap_rule(given: object) -> str:
    """The option `missing` as text."""
    if isinstance(given, str) and given in _GAP_RULES:
        return given
    if (number := _number(given)) is None or not np.isfinite(number):
        raise InputError(f"missing must be one of drop, mean, or a number, not {given!r}.")
    return f"{number + 0.0:.15g}"


def grid_name(given: object) -> str | None:
    """The option `grid` as text: its spacing, or CELLS for whatever else names a grid."""
    if (degrees := _number(given)) is None:
        return None if given is None else CELLS
    if not _FINEST <= degrees <= 90:
        raise InputError(f"grid must be a spacing from {_FINEST} to 90 degrees, not {given!r}.")
    rows = round(180 / degrees)
    if abs(180 / rows - degrees) > 2e-4 * degrees:
        raise InputError(
            f"grid must divide 180 degrees into whole rows, as {180 / rows:.5g} does; "
            f"{given} does not."
        )
    return f"{180 / rows:.15g}"


def unit_names(given: object) -> str | dict[str, str] | None:
    """One unit, or one for each variable, from a dict or from text such as "tas=K,pr=mm/day"."""
    if isinstance(given, str) and "=" in given:
        given = dict(item.partition("=")[::2] for item in names(given))
    if isinstance(given, Mapping) and all(isinstance(u, str) and u.strip() for u in given.values()):
        return {str(name).strip(): unit.strip() for name, unit in given.items()} or None
    if given is None or (isinstance(given, str) and given.strip()):
        return given and given.strip()
    raise InputError(f'units must be text such as "K", or a dict of it by variable, not {given!r}.')


def _number(given: object) -> float | None:
    try:
        return float(str(given)) if isinstance(given, str | Real) else None
    except ValueError:
        return None


def names(given: str | Iterable[str] | None, separators: str = ",") -> list[str]:
    """A list from one name, from several, or from text such as "member,time"."""
    items = [] if given is None else [given] if isinstance(given, str) else list(given)
    parts = (part.strip() for item in items for part in re.split(f"[{separators}]", str(item)))
    return [part for part in parts if part]


def fills(given: object) -> list[str] | None:
    """Numbers, and perhaps NONE, each as one text, however they were given."""
    items = np.ravel(np.array(given, object))
    words = names(str(item).lower() for item in items if item is not None)
    try:
        return sorted({word if word == NONE else repr(float(word)) for word in words}) or None
    except ValueError:
        raise InputError(f'fill_value must be numbers or "{NONE}", not {given!r}.') from None


def choice(given: object) -> Choice:
    """From a slice, a list or a value, or from their text: "a:b", "a,b" or "a"."""
    if isinstance(given, str):
        text = _TIME_OF_DAY.sub(lambda found: "0" * len(found[0]), given)
        if text.count(":") == 1 and "T" not in text:
            at = text.index(":")
            given = slice(given[:at].strip() or None, given[at + 1 :].strip() or None)
        elif "," in given:
            given = names(given)
    if isinstance(given, slice):
        if given.step is not None:
            raise InputError(f"A range takes no step, and {given!r} has one.")
        return {"from": _plain(given.start), "to": _plain(given.stop)}
    if isinstance(given, list | tuple | range) or getattr(given, "ndim", False):
        return {"any": [_plain(value) for value in cast(Iterable[object], given)]}
    return {"only": _plain(given)}


def period(given: object) -> Choice | None:
    if isinstance(given, list | tuple) and len(given) == 2:
        given = slice(*given)
    return None if given is None else choice(given)


def choices(given: Mapping[str, object] | None) -> dict[str, Choice]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'sel must be a dict such as {{"time": "1950:2000"}}, not {given!r}.')
    return {str(dim): choice(value) for dim, value in (given or {}).items()}


def listed(wanted: Choice) -> list[str]:
    """The values that a choice names one by one; none for a range."""
    return [] if "from" in wanted else list(wanted.get("any", [wanted.get("only")]))


def choice_text(wanted: Choice) -> str:
    if "from" in wanted:
        return ":".join("" if end is None else str(end) for end in (wanted["from"], wanted["to"]))
    return ",".join(map(str, listed(wanted)))


def _plain(value: object) -> str | None:
    """The value as text, so that a flag and a keyword give the same recipe."""
    value = getattr(value, "values", value)
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        return f"{float(value):.15g}"
    return None if value is None else str(value).strip()
