"""Dates that a source lists for each sample, in a coordinate such as time(init, lead)."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ensketch.engine.matrix import Piece
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.parts import Part
from ensketch.ensemble.row_tables import at_rows, row_indexes
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import Clock, common_calendar, dates_in


def with_listed_dates(samples: Samples, parts: Sequence[Part], pieces: Sequence[Piece]) -> Samples:
    """The samples with those dates, if they have no others and every part lists them."""
    if not parts[0].outer or samples.dates:
        return samples
    stamps, calendars = np.empty(len(samples), np.int64), set()
    for piece, part, index in row_indexes(pieces, parts):
        if not (listed := _listed(part, index)):
            return samples
        stamps[piece.rows] = at_rows(listed[0], index)
        calendars.add(listed[1])
    calendar = common_calendar(stamps, calendars)
    return replace(samples, listed_dates=Clock(stamps, calendar)) if calendar else samples


def _listed(part: Part, dims: Collection[str]) -> tuple[xr.Variable, str] | None:
    """The stamps on some of `dims`, and their calendar."""
    source = part.source
    for name in part.variable.linked("coordinates"):
        own = source.variables.get(name)
        if not (own and len(own.dims) > 1 and set(own.dims) <= set(dims)):
            continue
        timed = role_of(name, source) == "time"
        if timed and (clock := dates_in(own.holding(own.values.ravel(), ("row",)))):
            return xr.Variable(own.dims, clock.keys.reshape(own.shape)), str(clock.calendar)
    return None
