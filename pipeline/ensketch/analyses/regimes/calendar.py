"""The calendar, whose seasons and times of day make groups that are not regimes."""

import numpy as np

from ensketch.analyses.regimes.persistence import foretold
from ensketch.array_types import Array
from ensketch.framework.seasons import dates_of
from ensketch.sketch.model import Sketch

_ADVICE = 'Remove the cycle with anomaly="month" or, if that is done, analyse a single season.'


def seasons(sketch: Sketch) -> Array:
    """For each sample, a number for its calendar month and its hour; 0 without dates."""
    if (dates := dates_of(sketch)) is None:
        return np.zeros(sketch.n_samples, int)
    hours = (24 * dates.dt.month + dates.dt.hour).fillna(0)
    return np.unique(hours, return_inverse=True)[1]


def follow_calendar(labels: Array, season: Array) -> bool:
    return foretold(labels, season) > 0.5


def calendar_note(by_calendar: bool, valley_between_seasons: bool) -> str:
    """A warning if the calendar makes the groups or a valley that was set aside; else nothing."""
    if by_calendar:
        return f"These groups follow the seasons or the time of day. {_ADVICE}"
    if valley_between_seasons:
        return f"Groups that follow the seasons or the time of day are not counted. {_ADVICE}"
    return ""
