"""The seasonal cycle as a mean and three annual harmonics, in each member's own calendar."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble import times
from ensketch_storage.errors import InputError

WIDTH = 7
_DAYS = times.YEAR // times.DAY
_APART = 4  # days: the stamps of one month's mean differ by less between years and models


def waves(dates: times.Clock) -> NDArray[np.float64]:
    """Dates × WIDTH: one, and the cosines and sines of the share of its year that has passed."""
    start = dates.keys // times.YEAR * times.YEAR
    now, first, last = (
        times.elapsed_days(keys, str(dates.calendar))
        for keys in (dates.keys, start, start + times.YEAR)
    )
    angles = 2 * np.pi * np.outer((now - first) / (last - first), (1, 2, 3))
    return np.column_stack([np.ones(len(now)), np.cos(angles), np.sin(angles)])


def blend_for(stamps: times.Stamps) -> list[list[float]]:
    """The matrix that makes the waves orthonormal over the days of the year that the dates have.

    Within one season the plain waves are nearly dependent, and their fit would lose its digits.
    """
    require_spread(stamps, np.zeros(len(stamps), np.intp), ["the samples"])
    days = np.unique(stamps % times.YEAR // times.DAY * times.DAY)
    upper = np.linalg.qr(waves(times.Clock(days, "all_leap")) / len(days) ** 0.5).R
    blend: list[list[float]] = np.linalg.inv(upper * np.sign(upper.diagonal())[:, None]).tolist()
    return blend


def are_monthly_means(stamps: times.Stamps, groups: NDArray[np.intp], runs: times.Stamps) -> bool:
    """Whether the harmonics would pass through every month's mean, in each group.

    They do if a group has fewer months than they have terms, and a run one time in each month.
    """
    months = stamps // times.MONTH % 12
    if np.bincount(np.unique(12 * groups + months) // 12).max() >= WIDTH:
        return False
    keys = (groups * (runs.max() + 1) + runs) * 12 + months
    order, days = np.argsort(keys), stamps % times.MONTH // times.DAY
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first, last = (each.reduceat(days[order], starts) for each in (np.minimum, np.maximum))
    return bool((last - first < _APART).all())


def require_spread(stamps: times.Stamps, groups: NDArray[np.intp], names: Sequence[str]) -> None:
    """Raise if a group has dates, but at too few times of the year to settle the harmonics."""
    seen = np.zeros((_DAYS, len(names)), bool)
    seen[stamps % times.YEAR // times.DAY, groups] = True
    counts, last = np.zeros(len(names), int), np.full(len(names), -_APART)
    for day, present in enumerate(seen):
        new = present & (day - last >= _APART)
        counts, last = counts + new, np.where(new, day, last)
    if len(few := np.flatnonzero((counts > 0) & (counts < WIDTH))):
        raise InputError(
            f'anomaly="harmonics" needs {WIDTH} different times of the year, and '
            f'{names[int(few[0])]} have {counts[few[0]]}; use anomaly="month".'
        )
