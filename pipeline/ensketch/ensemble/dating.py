"""The dates of samples: where a file keeps them, and which interval each stands for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensketch.array_types import Array
from ensketch.ensemble.conventions import holds_dates, plain_values, role_of, value_dims
from ensketch.ensemble.packing import unpacked
from ensketch.ensemble.positions import values_at
from ensketch.ensemble.times import (
    DAY,
    MONTH,
    YEAR,
    Clock,
    Stamps,
    dates_in,
    microseconds,
    read_clock,
    shifted,
)
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable

_WHOLE_TIMES = ("xtime", "times", "time")  # of MPAS and WRF, where a restart may repeat a step
_INSTANT = {"point", "instantaneous"}
_BY_MONTH_LENGTHS = {
    (30,) * 12: "360_day",
    (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31): "noleap",
    (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31): "all_leap",
}
_SPOT_CHECKS = 8
_FEW_STEPS = 64
_SLACK = 0.05  # of an interval: a stamp farther outside it shows that the bounds are not its own


def dates_along(source: Source, variable: Variable, dim: str) -> Variable | None:
    """The variable that dates the steps along `dim`: its own coordinate, or one beside it."""
    own = source.variables.get(dim)
    if own and holds_dates(own) and (own.dtype.kind not in "iuf" or dates_in(own)):
        return own
    beside = {
        name: each
        for name, each in source.variables.items()
        if value_dims(each) == (dim,) and (role_of(name, source) == "time" or holds_dates(each))
    }
    declared = [name for name in variable.linked("coordinates") if name in beside and name != dim]
    declared = [name for name in declared if holds_dates(beside[name])]
    # MPAS gives the two ends of a mean's interval, and xtime is the second.
    starts = [name for name in beside if "start" in name and name.replace("start", "end") in beside]
    rest = sorted(beside, key=lambda name: (name != dim, "time" not in name.lower(), len(name)))
    for name in (*starts, *declared, *rest):
        clock = dates_in(beside[name])
        # Other dates, such as a run's start or a day that several steps share, do not move on.
        if clock and (
            name in (dim, *declared)
            or (np.diff(clock.keys) > 0).all()
            or (name.lower() in _WHOLE_TIMES and np.ptp(clock.keys))
        ):
            return beside[name]
    return beside[declared[0]] if declared and not (own and holds_dates(own)) else None


def sample_clock(source: Source, time: Variable, fields: Sequence[str]) -> Clock | None:
    """The times of the variables named `fields`, mid-interval where means are end-stamped."""
    time = _with_calendar(time, source)
    clock = read_clock(time, source.name)
    if not (clock and clock.calendar) or _mid_month(clock.keys):
        return clock  # which spares most of CMIP a second read of each file
    methods = [_methods(source.variables[n], time.name) for n in fields if n in source.variables]
    if methods and all(each and each <= _INSTANT for each in methods):
        return clock
    if (bounds := _bounds_of(time, source)) is None:
        return _without_bounds(clock, time, fields, source.name) if time.text("bounds") else clock
    bounds = _spot_checked(time, bounds)
    if not (edges := bounds and _edges(bounds, time, clock)):
        return clock
    unmarked = methods and all(each <= _INSTANT for each in methods)
    if unmarked and np.max(edges[1] - edges[0]) < 27 * DAY and _marks_means(source, time.name):
        return clock
    cyclic = time.text("climatology") in source.variables
    return replace(clock, keys=_centred(clock.keys, *edges, clock.calendar, cyclic))


def _with_calendar(time: Variable, source: Source) -> Variable:
    """The variable with a `calendar` attribute, where the file states one in another way."""
    name = time.text("calendar") or time.text("calendar_type")  # GFDL's models
    if not name and time.dtype.kind not in "iuf":
        name = str(source.attrs.get("config_calendar_type", ""))  # MPAS
    name = "360_day" if name.lower() == "thirty_day_months" else name
    if "month_lengths" in time.attrs and not name.lower().endswith(("gregorian", "standard")):
        lengths = tuple(np.ravel(time.attrs["month_lengths"]).tolist())
        known = None if "leap_year" in time.attrs else _BY_MONTH_LENGTHS.get(lengths)
        name = known or name or "none"  # with which the times stay numbers
    return replace(time, attrs={**time.attrs, "calendar": name}) if name else time


def _bounds_of(time: Variable, source: Source) -> Variable | None:
    names = [time.text("climatology"), time.text("bounds")]
    names += [f"{time.name}_{ending}" for ending in ("bnds", "bounds", "bound")]
    return next((source.variables[name] for name in names if name in source.variables), None)


def interval_days(source: Source, variable: Variable, dim: str, clock: Clock) -> Array:
    """The days between the bounds of each of the clock's steps, which lie along `dim`; or zero."""
    time = dates_along(source, variable, dim)
    bounds = time and _bounds_of(time, source)
    edges = time and bounds and _edges(bounds, time, clock)
    if not edges or _accumulating(*edges):
        return np.zeros(len(clock.keys))
    low, high = (microseconds(each, str(clock.calendar)) for each in edges)
    return (high - low) / DAY


def _methods(variable: Variable, time: str) -> set[str]:
    """The variable's `cell_methods` along time, such as "mean" or "point"."""
    text = re.sub(r"\(.*?\)", "", variable.text("cell_methods"))
    return set(re.findall(rf"\b(?:time|{re.escape(time)}):\s*(?:\w+:\s*)*(\w+)", text, re.I))


def _marks_means(source: Source, time: str) -> bool:
    """Whether this source marks its means, so that a field without a mark is instantaneous."""
    if str(source.attrs.get("source")).startswith(("CAM", "E3SM Atmosphere")):
        return True
    variables = source.variables.values() if source.location else ()  # xarray may drop the marks
    return any(_methods(each, time) - _INSTANT for each in variables)


def _mid_month(stamps: Stamps) -> bool:
    middle = np.abs(stamps % MONTH - 15 * DAY) <= DAY
    return len(stamps) > 1 and bool(middle.all() and np.diff(stamps // MONTH).all())


def _spot_checked(time: Variable, bounds: Variable) -> Variable | None:
    """The bounds, or None if a few stamps, spread over the axis, lie inside theirs.

    NetCDF keeps each pair of bounds in a chunk of its own, so reading them all is slow. Even steps
    whose sampled bounds run from one stamp to the next are taken to do so throughout.
    """
    if not (
        time.dims
        and bounds.shape == (*time.shape, 2)
        and {time.dtype.kind, bounds.dtype.kind} <= set("iuf")
        and bounds.text("units") in ("", time.text("units"))
        and not time.text("climatology")
    ):
        return bounds
    stamps = plain_values(time)
    if len(stamps) <= _FEW_STEPS:
        low, high = plain_values(bounds).T
        return None if ((low <= stamps) & (stamps < high)).all() else bounds
    rows = np.linspace(0, len(stamps) - 1, _SPOT_CHECKS).astype(np.int64)
    low, high = unpacked(values_at(bounds, [rows, range(2)]), bounds).T
    if ((low <= stamps[rows]) & (stamps[rows] < high)).all():
        return None
    starts, steps = np.r_[low[0], stamps[:-1]], np.diff(stamps)
    even = 0 < steps.max() < 1.15 * steps.min()  # months have 28 to 31 days
    if even and np.array_equal([low, high], [starts[rows], stamps[rows]]):
        return replace(bounds.holding(np.c_[starts, stamps], bounds.dims), attrs={})
    return bounds


def _edges(bounds: Variable, time: Variable, clock: Clock) -> tuple[Stamps, Stamps] | None:
    """The first and last stamp of each interval, equal where unknown. None if they are no use."""
    along = time.dims[:1]
    pair = [dim for dim, size in bounds.sizes.items() if size == 2 and dim not in along]
    if not pair or not set(along) <= set(bounds.dims) or bounds.dtype.kind not in "iufMO":
        return None
    # Joining members with xarray gives the bounds a dimension more.
    order = [bounds.dims.index(dim) for dim in (*along, pair[-1])]
    values = np.moveaxis(bounds.values, order, range(-len(order), 0))
    values = values[(0,) * (values.ndim - len(order))].ravel()
    if len(values) != 2 * len(clock.keys):
        return None
    attrs = {key: time.attrs[key] for key in ("units", "calendar") if key in time.attrs}
    attrs = {**bounds.attrs, **({} if holds_dates(bounds) else attrs), "calendar": clock.calendar}

    if values.dtype.kind in "iuf":
        values = unpacked(values, replace(bounds, attrs=attrs))
        attrs = {"units": attrs.get("units", ""), "calendar": clock.calendar}
    known = np.repeat((values == values).reshape(-1, 2).all(axis=1), 2)
    if not known.any():
        return None
    distinct, places = np.unique(values[known], return_inverse=True)
    read = dates_in(replace(bounds.holding(distinct, ("edge",)), attrs=attrs))
    if not read:
        return None
    edges = np.repeat(clock.keys, 2)
    edges[known] = read.keys[places]
    edges[~known] = edges[known].min()
    low, high = np.sort(edges.reshape(-1, 2)).T
    return low, high


def _centred(stamps: Stamps, low: Stamps, high: Stamps, calendar: str, cyclic: bool) -> Stamps:
    """The middles of the intervals, unless each stamp dates its own already."""
    if _accumulating(low, high):
        return stamps
    # The Januaries of 1961 to 1990 have the bounds 1961-01-01 and 1990-02-01.
    season = (high - low) % YEAR
    least = np.where(high - low > 2 * YEAR, DAY, 27 * DAY)  # less is a year's mean, rounded
    seasonal = season > 0 if cyclic else (least <= season) & (season <= YEAR // 2)
    folded = (high - low > YEAR) & seasonal
    years = (stamps - low - season // 2 + YEAR // 2) // YEAR * YEAR
    low, high = np.where(folded, [low + years, low + years + season], [low, high])

    at, first, last = (microseconds(each, calendar) for each in (stamps, low, high))
    slack = _SLACK * (last - first)
    touching = (first - slack <= at) & (at <= last + slack)
    usable = (first < last) & (touching | (cyclic & folded))
    # Bounds may also end on the last day or hour of what they cover, as 1 to 31 January do.
    closing = any(
        ((low // unit == stamps // unit) & (stamps - low > 0.85 * unit))[usable].all()
        for unit in (YEAR, MONTH, DAY)
    )
    if closing or ((first <= at) & (at < last))[usable].all():
        return stamps
    moves = first + (last - first) // 2 - at
    # Steps with broken bounds move like the rest, but an instant, such as CESM's first, stays.
    usual = np.where((first == at) & (at == last), 0, int(np.median(moves[usable])))
    return shifted(stamps, np.where(usable, moves, usual), calendar)


def _accumulating(low: Stamps, high: Stamps) -> bool:
    """Whether intervals share their start, as totals since a forecast began do."""
    starts, ends = (np.unique(each[low < high]) for each in (low, high))
    return len(starts) < len(ends)


def _without_bounds(clock: Clock, time: Variable, fields: Sequence[str], origin: str) -> Clock:
    """A clock whose declared bounds are gone, as they are from any DataArray."""
    stamps, calendar = clock.keys, str(clock.calendar)
    monthly = not (stamps % MONTH).any()
    if stored := _as_stored(time, fields):
        before, after = stored
        order = np.argsort(before)
        places = order[np.searchsorted(before, stamps, sorter=order).clip(max=len(order) - 1)]
        if np.array_equal(before[places], stamps):
            return replace(clock, keys=after[places])
        # Joined files remember only the first, whose last interval must stand for the others.
        half = int(np.diff(microseconds(np.r_[after[-1], before[-1]], calendar))[0])
        if stamps[0] < before[0] or (half > 13 * DAY and not monthly):
            return clock  # the user has moved them already
        if half > 13 * DAY:
            low = stamps - round(2 * half / (30.4 * DAY)) * MONTH
            return replace(clock, keys=_centred(stamps, low, stamps, calendar, cyclic=False))
        moved = shifted(stamps, -half, calendar)
        return replace(clock, keys=np.where(before[places] == stamps, after[places], moved))
    # Stamps straight from a store may be either end. Others are most likely from `resample`.
    from_february = len(stamps) > 11 and stamps.min() % YEAR == MONTH
    at_midnight = not (stamps % DAY).any()
    if (at_midnight and "bounds_file" in time.attrs) or (monthly and from_february):
        raise InputError(
            f"The {time.name} of {origin} may mark the end of each mean, as CESM's does, "
            f"and its bounds ({time.text('bounds')}) are gone. Pass files or a Dataset that have "
            'them, with var= (--var); or correct the dates and remove the "bounds" attribute.'
        )
    return clock


def _as_stored(time: Variable, fields: Sequence[str]) -> tuple[Stamps, Stamps] | None:
    """The stamps in the file that xarray took `time` from, and the dates that they stand for."""
    path = time.text("bounds_file")
    try:
        origin = open_sources(Path(path), None)[0] if path and Path(path).exists() else None
    except InputError:  # xarray reads more formats
        return None
    if not (origin and time.text("bounds") in origin.variables):
        return None
    for each in origin.variables.values():  # the axis may have been renamed since
        if each.text("bounds") == time.text("bounds") and (stored := dates_in(each)):
            clock = sample_clock(origin, each, fields)
            return (stored.keys, clock.keys) if clock else None
    return None
