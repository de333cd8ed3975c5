"""What each row of X is: its member, its time, and which rows follow one another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble.forecasts import LEAD, START, TIME, VALID_TIME, valid_times
from ensketch.ensemble.names import storable
from ensketch.ensemble.times import (
    DAY,
    MONTH,
    YEAR,
    Clock,
    clock_of,
    common_calendar,
    encoded_dates,
    iso_date,
)

RESOLUTIONS = {YEAR: 4, MONTH: 7, DAY: 10, 1_000_000: 19}
"""Spans of time, and the characters of an ISO date that tell them apart."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows come run by run. A run is one member, or one forecast of one member."""

    run_labels: Mapping[str, xr.Variable]
    member_dims: Sequence[str]
    """The labels that tell members apart, as against, say, a forecast's start."""
    runs: NDArray[np.int64]
    """Each row's run."""
    step_name: str
    steps: NDArray[np.int64]
    """Each row's place in `clocks` laid end to end, or in `step_labels`."""
    clocks: Sequence[Clock]
    step_labels: xr.Variable | None
    independent: bool
    """The steps are members, not times."""
    listed_dates: Clock | None = None
    """Each row's date, where the source lists them in a coordinate on several dimensions."""
    incomplete: int = 0
    """How many periods were not averaged, for lack of some steps."""

    def __len__(self) -> int:
        return len(self.runs)

    @cached_property
    def step_keys(self) -> Array:
        if self.step_labels is not None:
            return self.step_labels.values
        return np.concatenate([clock.keys for clock in self.clocks])

    @property
    def row_keys(self) -> Array:
        """Each row's step: its stamp if there are dates, and otherwise its number or label."""
        return self.step_keys[self.steps]

    @property
    def n_runs(self) -> int:
        return int(self.runs[-1]) + 1

    @property
    def member_is_alias(self) -> bool:
        """Whether `member` is a second name for another label, marked by being the same object."""
        return sum(each is self.run_labels.get("member") for each in self.run_labels.values()) > 1

    def labels_of(self, runs: Array) -> dict[str, xr.Variable]:
        """The `run_labels` of these runs. An alias stays one."""
        taken = {id(each): each[runs] for each in self.run_labels.values()}
        return {name: taken[id(each)] for name, each in self.run_labels.items()}

    @property
    def dims(self) -> list[str]:
        named = [name for name, each in self.run_labels.items() if each.values.tolist() != ["0"]]
        return [*named, *filter(None, [self.step_name])]

    @property
    def dated(self) -> bool:
        return bool(self.clocks and self.clocks[0].calendar)

    @cached_property
    def calendar(self) -> str | None:
        return common_calendar(self.step_keys, {str(clock.calendar) for clock in self.clocks})

    @cached_property
    def forecast_dates(self) -> Clock | None:
        """The date that each row is for, where that is not simply its step."""
        if self.listed_dates:
            return self.listed_dates
        columns = {name: (labels, self.runs) for name, labels in self.run_labels.items()}
        if self.step_labels is not None:
            columns[self.step_name] = self.step_labels, self.steps
        named = {labels.attrs.get("standard_name"): name for name, (labels, _) in columns.items()}

        def dates(mark: str) -> Clock | None:
            if mark not in named:
                return None
            labels, rows = columns[named[mark]]
            clock = clock_of(labels.values)
            return clock and clock[rows]

        if self.step_name == VALID_TIME:
            return None
        if LEAD not in named or named.get(TIME) == VALID_TIME:
            return dates(TIME)
        starts = dates(START) or dates(TIME)
        if starts is None and self.dated and self.calendar:
            starts = Clock(self.row_keys, self.calendar)
        leads, rows = columns[named[LEAD]]
        return starts and valid_times(starts, named[LEAD], leads[rows])

    @property
    def dates(self) -> Clock | None:
        """Each row's date, if it has one. The calendar is one that has all of them, or noleap."""
        if self.forecast_dates or not self.dated:
            return self.forecast_dates
        return Clock(self.row_keys, self.calendar or "noleap")

    @property
    def series(self) -> NDArray[np.int64]:
        """A number for each independent run."""
        return np.arange(len(self)) if self.independent else self.runs

    def _elapsed(self, rows: NDArray[np.int64] | slice) -> NDArray[np.float64]:
        steps = self.steps[rows]
        if self.clocks:
            return np.concatenate([clock.elapsed for clock in self.clocks])[steps]
        if self.step_keys.dtype.kind == "m":
            return np.asarray(self.step_keys[steps] / np.timedelta64(1, "D"), float)
        return (self.step_keys[steps] if self.step_keys.dtype.kind in "iuf" else steps).astype(
            float
        )

    @cached_property
    def _usual_step(self) -> float:
        series = self.series
        spacing = np.diff(self._elapsed(slice(None)))[series[1:] == series[:-1]]
        return float(np.median(spacing, overwrite_input=True)) if len(spacing) else 0

    def segments(self, kept: NDArray[np.int64]) -> NDArray[np.int64]:
        """For the rows `kept`: a number that changes with the run and at each gap in time."""
        usual = self._usual_step
        breaks = np.abs(np.diff(self._elapsed(kept)) - usual) > abs(usual) / 2
        breaks |= np.diff(self.series[kept]) != 0
        return np.cumsum(np.r_[False, breaks], dtype=np.int64)

    @cached_property
    def resolution(self) -> int:
        """The longest of `RESOLUTIONS` within which no run has two dates."""
        stamps = self.row_keys
        labels = [each.values.astype(str) for each in self.run_labels.values()]
        alike = np.unique(np.c_[np.zeros(self.n_runs), *labels], axis=0, return_inverse=True)
        run = alike[1][self.runs]
        order = np.lexsort((stamps, run))
        stamps, same_run = stamps[order], np.diff(run[order]) == 0
        fine = (unit for unit in RESOLUTIONS if np.diff(stamps // unit)[same_run].all())
        return next(fine, min(RESOLUTIONS))

    @property
    def time_step(self) -> tuple[float, str] | None:
        """The usual step and its unit, or None where the axis only counts steps."""
        step = abs(self._usual_step)
        if not step:
            return None
        if not self.dated and self.step_keys.dtype.kind != "m":
            labels = {} if self.step_labels is None else self.step_labels.attrs
            units = self.clocks[0].units if self.clocks else str(labels.get("units", ""))
            if step == 1 and not units:
                return None
            return float(f"{step:.6g}"), units.partition(" since ")[0] or "time units"
        days = step
        if days >= 27.5:
            months = round(days / 30.44)
            if abs(days / months - 30) < 2.1:
                return (months / 12, "years") if months % 12 == 0 else (float(months), "months")
        return (round(days, 6), "days") if days >= 0.999 else (round(24 * days, 6), "hours")

    def coordinates(self, kept: NDArray[np.int64]) -> dict[str, xr.Variable]:
        """The rows' labels, with dates still encoded as CF numbers."""
        tables = {name: (labels, self.runs) for name, labels in self.run_labels.items()}
        if self.dated:
            steps = encoded_dates("sample", self.step_keys, self.calendar)
        elif self.step_labels is None:
            units = self.clocks[0].units
            steps = xr.Variable("sample", self.step_keys, {"source_units": units} if units else {})
        else:
            steps = self.step_labels
        if self.step_name:
            tables[self.step_name] = steps, self.steps
        elif len(kept) < len(self):  # nothing else would tell which samples remain
            tables["row"] = xr.Variable("sample", rows := np.arange(len(self))), rows
        leads = any(each.attrs.get("standard_name") == LEAD for each, _ in tables.values())
        if (valid := self.forecast_dates) and (leads or self.listed_dates):
            distinct, places = np.unique(valid.keys[kept]), np.empty(len(self), np.int64)
            places[kept] = np.searchsorted(distinct, valid.keys[kept])
            dates = encoded_dates("sample", distinct, valid.calendar)
            tables.setdefault(VALID_TIME, (dates, places))
        return {name: labels[places[kept]] for name, (labels, places) in storable(tables).items()}

    def period(self) -> str:
        """The first and last time, in words."""
        if not self.clocks:
            valid = self.forecast_dates
            return f"valid {_period(valid.keys, str(valid.calendar))}" if valid else ""
        keys = self.row_keys
        if not self.dated:
            span = f"{keys.min():g} to {keys.max():g} {self.clocks[0].units}"
            return f"{span.strip()} (no dates)"
        calendars = ", ".join(sorted({str(clock.calendar) for clock in self.clocks}))
        return _period(keys, calendars)

    def name(self, row: int | np.integer) -> str:
        """The row's labels, as in "member=r1 time=2000-01-16"."""
        named = (name for name in self.dims if name in self.run_labels)
        words = [f"{name}={self.run_labels[name].values[self.runs[row]]}" for name in named]
        if self.step_name:
            key = self.step_keys[self.steps[row]]
            words.append(f"{self.step_name}={iso_date(key) if self.dated else key}")
        return " ".join(words)


def _period(stamps: NDArray[np.int64], calendars: str) -> str:
    days = stamps // DAY * DAY
    return f"{iso_date(days.min())} to {iso_date(days.max())} ({calendars})"
