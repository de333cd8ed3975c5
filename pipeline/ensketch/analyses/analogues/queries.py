"""What analogues are sought for, and which samples may serve as those of each query."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.engine.projection import project_in_memory
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.own_climatology import own_climatology
from ensketch.ensemble.times import Clock, clock_of, date_span, day_of_year, iso_date
from ensketch.sketch.model import Sketch
from ensketch.sketch.preparation import labels_of
from ensketch_storage.errors import InputError

Coords = Mapping[str, xr.Variable]

_YEAR = 365
_LABEL = re.compile(r"(\w+)=([^/]+)")


@dataclass(frozen=True)
class Queries:
    samples: Array
    """Rows of the sketch, with new maps numbered after those."""
    coords: Coords
    new: Ensemble | None = None
    projected: Array | None = None
    """The new maps in the space of the sketch."""

    @classmethod
    def of(cls, sketch: Sketch, query: object, own: bool) -> Self:
        rows = _rows_named(sketch, query)
        if rows is not None:
            if own:
                raise InputError("own_climatology is for a query of maps, not of samples.")
            return cls(rows, {name: each[rows] for name, each in sketch.coords.items()})
        if "component" in getattr(query, "dims", ()):
            raise InputError(
                "query takes maps, or rows of the sketch by number; not projected rows."
            )
        new = sketch.conform(own_climatology(query) if own else query)
        new = replace(new, dtype=sketch.dtype)  # as they will be read beside the source
        values, census = project_in_memory(
            new.matrix, sketch.operator, sketch.design(new), sketch.arrays.get("climatology")
        )
        new, values = sketch.finished(new, values, census)
        kept = new.kept
        coords = {str(name): each for name, each in labels_of(new, kept).variables.items()}
        samples = sketch.n_samples + np.arange(len(kept))
        return cls(samples, coords, new, values)


def _rows_named(sketch: Sketch, query: object) -> Array | None:
    """The rows of the sketch that the query names, or None if it is data."""
    n = sketch.n_samples
    if query is None:
        return np.arange(n)
    words = [query] if isinstance(query, str) else query
    if isinstance(words, list) and words and all(isinstance(word, str) for word in words):
        labels = [_LABEL.fullmatch(word) for word in words]
        if all(each and not each[2].endswith((".nc", ".zarr")) for each in labels):
            query = {each[1]: each[2] for each in labels if each}
        elif all(re.fullmatch(r"-?\d+", word) for word in words):
            query = [int(word) for word in words]
    if isinstance(query, slice):
        query = range(n)[query]
    if getattr(query, "dtype", None) == np.bool_ and getattr(query, "shape", ()) == (n,):
        query = np.flatnonzero(np.asarray(query)).tolist()
    if isinstance(query, dict):
        return _rows_labelled(sketch, query)
    if isinstance(query, list | tuple | range) and not len(query):
        raise InputError("query is empty.")
    listed = isinstance(query, list | tuple) and all(isinstance(x, int | np.integer) for x in query)
    whole = getattr(getattr(query, "dtype", None), "kind", "f") in "iu"
    if not (listed or isinstance(query, int | range) or (whole and getattr(query, "ndim", 2) < 2)):
        return None
    rows = np.atleast_1d(np.asarray(query))
    if rows.dtype == bool or not rows.size or rows.min() < -n or rows.max() >= n:
        raise InputError(
            f"Whole numbers in query are rows of the sketch, from 0 to {n - 1:,}; "
            "give a flat map as floats."
        )
    return rows.astype(np.int64) % n


def _rows_labelled(sketch: Sketch, labels: Mapping[str, object]) -> Array:
    chosen, coords = np.ones(sketch.n_samples, bool), sketch.coords
    for name, label in labels.items():
        if name not in coords:
            known = ", ".join(coords) or "none"
            raise InputError(f"The samples have no coordinate {name!r}; theirs are: {known}.")
        values, wanted = coords[name].values, np.atleast_1d(np.asarray(label))
        if (clock := clock_of(values)) and isinstance(label, slice):
            chosen &= label.start is None or clock.keys >= date_span(label.start)[0]
            chosen &= label.stop is None or clock.keys < date_span(label.stop)[1]
        elif clock:
            dates = wanted.astype("M8[s]") if wanted.dtype == "M8[ns]" else wanted
            spans = [date_span(each) for each in dates]
            chosen &= np.any([(low <= clock.keys) & (clock.keys < high) for low, high in spans], 0)
        else:
            texts = [np.char.mod("%.15g", values)] if values.dtype.kind == "f" else []
            chosen &= np.isin([values.astype(str), *texts], wanted.astype(str)).any(axis=0)
    if not chosen.any():
        asked = " and ".join(f"{name}={label}" for name, label in labels.items())
        raise InputError(f"No sample has {asked}.")
    return np.flatnonzero(chosen)


def dates_in(coords: Coords) -> Clock | None:
    """The date that each sample is for, if there is one."""
    names = sorted(coords, key=lambda name: (name != "valid_time", name != "time"))
    return next(filter(None, (clock_of(coords[name].values) for name in names)), None)


def named(coords: Coords, sample: int, time_step: tuple[float, str] | None) -> str:
    """A sample's labels in words, with dates as fine as the time step; empty if it has none."""
    words, fields = [], {"years": 1, "months": 2, "days": 3}.get(time_step[1] if time_step else "")
    for name, each in coords.items():
        value = each.values[sample : sample + 1]
        if clock := clock_of(value):
            date = iso_date(clock.keys[0])
            words.append("-".join(date.partition("T")[0].split("-")[:fields]) if fields else date)
        elif name != "member" or (each.values != "0").any():
            words.append(f"{name} {value[0]:{'.15g' * (value.dtype.kind == 'f')}}")
    return ", ".join(words)


@dataclass(frozen=True)
class Eligibility:
    """Which pairs of samples may be analogues. New maps come after the sketch's samples."""

    series: Array
    steps: Array
    """Each sample's time, in time steps."""
    exclude: int
    days: Array
    """Of the year."""
    window: int | None

    @classmethod
    def of(cls, sketch: Sketch, queries: Queries, exclude: int | None, window: int | None) -> Self:
        dates, series = dates_in(sketch.coords), sketch.series
        steps, days, half_year = sketch.order["row"].values, np.zeros(len(series), int), 1
        gaps = np.abs(np.diff(dates.elapsed)[np.diff(series) == 0]) if dates else np.zeros(0)
        if dates and gaps.any():
            step = np.median(gaps[gaps > 0])
            steps, half_year = dates.elapsed / step, int(_YEAR / 2 / step + 0.2)
        if exclude is None:
            timed = bool(dates or sketch.time_step or "time" in sketch.coords)
            exclude = max(int(timed), min(half_year * timed, int(np.bincount(series).max()) // 10))
        extra = np.zeros(0 if queries.new is None else len(queries.samples), int)
        days = np.r_[days, extra]
        if window is not None:
            clocks = [dates, *([dates_in(queries.coords)] if len(extra) else [])]
            if not all(clocks):
                whose = "the query has" if dates else "the sketch's samples have"
                raise InputError(f"window needs dates, and {whose} none.")
            days = np.concatenate([day_of_year(each.keys, "noleap") for each in clocks if each])
        series, steps = np.r_[series, extra - 1], np.r_[steps, extra]
        return cls(series, steps, int(exclude), days.astype(np.int16), window)

    def part(self, samples: Array) -> Self:
        own = {name: getattr(self, name)[samples] for name in ("series", "steps", "days")}
        return replace(self, **own)

    def barred(self, other: Self) -> Array:
        """For each of these samples and each of the others: whether the pair is ruled out."""
        barred: Array = self.series[:, None] == other.series
        if barred.any():
            reach = self.exclude + 0.5  # months differ in length
            barred &= other.steps > self.steps[:, None] - reach
            barred &= other.steps < self.steps[:, None] + reach
        if self.window is not None:
            apart = np.abs(self.days[:, None] - other.days)
            barred |= (apart > self.window) & (apart < _YEAR - self.window)
        return barred
