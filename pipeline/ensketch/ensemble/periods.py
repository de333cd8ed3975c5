"""Days, months, seasons and years: which steps lie in each, and how much each step counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.seasons import stretches
from ensketch.ensemble.times import DAY, MONTH, Clock, Stamps, elapsed_days

Days = NDArray[np.float64]

_QUARTERS = [[12, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
_MONTHLY = 27.5  # days between stamps, at least
_JITTER = 0.02  # of a step


@dataclass(frozen=True)
class Periods:
    """The periods that `average` names, within the months of `season`."""

    average: str
    season: Sequence[int] | None

    def _months(self) -> list[list[int]]:
        """The months of each period in a year."""
        season = list(self.season or range(1, 13))
        if self.average == "season":
            return stretches(season) if self.season else _QUARTERS
        return [season] if self.average == "year" else [[month] for month in season]

    def of(self, clock: Clock) -> tuple[Stamps, Days]:
        """For dates in the season: the middle of each one's period, and the days that it has.

        The middle is the same in all calendars: noon, or the 15th or the 1st of a month.
        """
        if self.average == "day":
            return clock.keys // DAY * DAY + DAY // 2, np.ones(len(clock.keys))
        months, which = np.unique(clock.keys // MONTH, return_inverse=True)
        middles, days = np.empty(len(months), np.int64), np.empty(len(months))
        for own in self._months():
            offsets = (np.array(own) - own[0]) % 12
            inside = np.isin(months % 12 + 1, own)
            first = months[inside] - (months[inside] + 1 - own[0]) % 12
            whole, half = divmod(offsets[-1] + 1, 2)
            middles[inside] = (first + whole) * MONTH + 14 * DAY * half
            days[inside] = sum(_days(first + each, 1, clock) for each in offsets)
        return middles[which], days[which]

    def between(self, first: int, last: int) -> int:
        """How many periods lie between the two that have these middles."""
        if self.average == "day":
            return round(float(np.ptp(elapsed_days(np.array([first, last]), "noleap")))) - 1
        months = np.arange(first // MONTH, last // MONTH + 1)
        months = months[np.isin(months % 12 + 1, self.season or range(1, 13))]
        middles = np.unique(self.of(Clock(months * MONTH, "noleap"))[0])
        return int(np.count_nonzero((first < middles) & (middles < last)))

    def hold_several(self, step: float) -> bool:
        """Whether steps of so many days are shorter than the periods, and each within a month."""
        longest = 1 if self.average == "day" else 30.4 * max(map(len, self._months()))
        return step < min(32, 0.85 * longest)


def _days(first: Stamps, count: int, clock: Clock) -> Days:
    """The length of so many months from each of these, which are counted from the year 0."""
    start, end = (
        elapsed_days(MONTH * each, str(clock.calendar)) for each in (first, first + count)
    )
    return end - start


def usual_step(clock: Clock) -> float | None:
    """The days between most neighbours, or None for a single date."""
    gaps = np.diff(np.unique(clock.elapsed))
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else None


def step_lengths(clock: Clock, step: float, bounded: Callable[[], Days | None]) -> Days:
    """The days that each date of one run stands for, given the run's `usual_step`.

    Even steps, with or without gaps, need no bounds. Uneven ones take their lengths from
    `bounded`, or else reach halfway to their neighbours.
    """
    times, which = np.unique(clock.elapsed, return_inverse=True)
    steps = np.diff(times) / step
    if _MONTHLY <= step < 32 and np.diff(np.unique(clock.keys) // MONTH).all():
        return _days(clock.keys // MONTH, 1, clock)
    if (np.abs(steps - steps.round()) < _JITTER).all() and steps.round().all():
        even = np.full(len(which), step)
        if steps.max(initial=1) < 1.5:
            return even
        return even if (lengths := bounded()) is None else lengths
    if (lengths := bounded()) is not None:
        return lengths
    reach = np.r_[steps[0], steps, steps[-1]]
    reach[reach > 1.75] = 1  # a gap
    return np.asarray(step * (reach[1:] + reach[:-1]) / 2)[which]


def complete(periods: NDArray[np.intp], lengths: Days, days: Days) -> NDArray[np.bool_]:
    """For each step, whether its period, of so many `days`, has no room for another."""
    return np.asarray(np.bincount(periods, lengths)[periods] > days - 0.9 * lengths.min())
