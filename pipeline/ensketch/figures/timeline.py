"""Samples along time, one run for each member."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array
from ensketch.figures.sheet import BLUE, GREY, described, literal

MOST_RUNS = 40

_LONG_GAP = 4  # steps
_MOST_BLANK = 0.3  # of an axis
_MOST_TICKS = 12


def as_numbers(coordinate: xr.DataArray) -> tuple[Array, str]:
    """Places on an axis, and its label. Dates of any calendar become years, or days if few."""
    values = coordinate.values
    if values.dtype.kind in "iuf":
        return values, described(coordinate)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D"), f"{literal(coordinate.name)} (days)"
    if values.dtype.kind != "M" and not hasattr(values[0], "calendar"):
        return np.arange(len(values)), literal(coordinate.name)
    dates = coordinate.dt
    years = dates.decimal_year.values
    if np.ptp(years) > 3:
        return years, "year"
    first = coordinate[[years.argmin()]].dt.floor("D")
    days = (values - first.values).astype("m8[s]") / np.timedelta64(1, "D")
    return days, f"days since {first.dt.strftime('%Y-%m-%d').item()}"


@dataclass(frozen=True)
class Timeline:
    times: Array
    label: str
    runs: list[slice]
    """The first MOST_RUNS of them."""
    names: list[str]
    run_label: str
    """What tells runs apart, and how many are left out."""
    ordered: bool = True
    ticks: tuple[Array, list[str]] | None = None
    """Where gaps were closed, `times` are mere places, and these name some of them."""

    @classmethod
    def of(cls, result: xr.Dataset) -> Self:
        """Time is the coordinate that changes most often; a change in any other starts a run."""
        count = result.sizes["sample"]
        coords = [each for each in result.coords.values() if each.dims == ("sample",)]
        changes = {each.name: each.values[1:] != each.values[:-1] for each in coords}
        coords.sort(key=lambda each: changes[each.name].sum())
        if not coords or coords[-1].dtype.kind in "UST":
            return cls(np.arange(count), "sample", [slice(0, count)], [""], "", ordered=not coords)
        times, label = as_numbers(coords.pop())
        coords = [each for each in coords if changes[each.name].any()]
        breaks = np.any([np.diff(times) < 0, *(changes[each.name] for each in coords)], axis=0)
        starts = np.r_[0, 1 + np.flatnonzero(breaks), count]
        runs = list(map(slice, starts[:-1][:MOST_RUNS], starts[1:]))
        names = [literal(" ".join(str(c.values[run.start])[:24] for c in coords)) for run in runs]
        kinds = literal(" × ".join(str(each.name) for each in coords))
        some = f" (first {len(runs)} of {len(starts) - 1:,})" * (len(runs) < len(starts) - 1)
        return cls(times, label, runs, names, kinds + some)._without_gaps()

    def _without_gaps(self) -> Self:
        """With long gaps closed if they would leave much of the axis blank, as between winters."""
        times, step = np.unique(self.times), self.step
        gaps = np.flatnonzero(np.diff(times) > _LONG_GAP * step)
        lengths = np.diff(times)[gaps]
        if len(gaps) < 2 or step <= 0 or lengths.sum() < _MOST_BLANK * np.ptp(times):
            return self
        stretches = np.split(times, gaps + 1)
        blank = max(2 * step, 0.05 * float(np.median([np.ptp(each) for each in stretches])))
        shifts = np.r_[0, np.cumsum(lengths - blank)]
        middles = np.array([each[len(each) // 2] for each in stretches])
        some = slice(None, None, -(-len(middles) // _MOST_TICKS))
        names = [f"{np.floor(each) if self.label == 'year' else each:g}" for each in middles[some]]
        names = ["" if name in names[:at] else name for at, name in enumerate(names)]
        return replace(
            self,
            times=self.times - shifts[np.searchsorted(times[gaps], self.times)],
            label=f"{self.label} (gaps left out)",
            ticks=((middles - shifts)[some], names),
        )

    def mark(self, axes: Axes) -> None:
        """Put ticks on the axis of time."""
        if self.ticks:
            axes.set_xticks(*self.ticks)
        else:
            whole_ticks(axes)

    @property
    def step(self) -> float:
        steps = np.concatenate([np.diff(self.times[run]) for run in self.runs])
        return float(np.median(steps)) if len(steps) else 1.0

    def title(self, what: str) -> str:
        """A title that starts with `what`, and says what the lines of `draw` stand for."""
        if len(self.runs) == 1:
            return what
        return f"{what} by {self.run_label or 'run'}, the first in blue"

    def draw(self, axes: Axes, values: Array) -> None:
        """Lines that stop at gaps in time."""
        axes.axhline(0, color="black", lw=0.5)
        if not self.ordered:
            axes.plot(self.times, values, ".", color=BLUE, ms=3)
            return
        step = self.step
        for number, run in reversed(list(enumerate(self.runs))):
            gaps = 1 + np.flatnonzero(np.diff(self.times[run]) > 1.6 * step)
            x, y = (
                np.insert(each[run].astype(float), gaps, np.nan) for each in (self.times, values)
            )
            marker = "." if len(x) <= 30 or len(gaps) > len(x) / 10 else ""
            if number:
                axes.plot(x, y, color=GREY, lw=0.5, alpha=0.4, marker=marker, ms=2)
            else:
                axes.plot(x, y, color=BLUE, lw=1.2 if len(x) < 1000 else 0.6, marker=marker, ms=4)
        axes.margins(x=0.01)
        self.mark(axes)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="x", useOffset=False)
