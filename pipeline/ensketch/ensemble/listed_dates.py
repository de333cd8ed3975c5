"""Dates that a source lists for each sample, in a coordinate such as time(init, lead)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ensketch.engine.matrix import Piece
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.parts import Part
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import Clock, common_calendar, dates_in


def with_listed_dates(samples: Samples, parts: Sequence[Part], pieces: Sequence[Piece]) -> Samples:
    """The samples with those dates, if they have no others and every part lists them."""
    if not parts[0].outer or samples.dates:
        return samples
    stamps, calendars = np.empty(len(samples), np.int64), set()
    owners = {id(part.array): part for part in parts}
    for piece in pieces:
        part = owners[id(piece.array)]
        dims = [part.variable.dims[axis] for axis in piece.axes[: piece.rows.ndim]]
        if not (listed := _listed(part, dims)):
            return samples
        index = {dim: np.asarray(at) for dim, at in zip(dims, piece.index, strict=False)}
        table = listed[0].isel(index, missing_dims="ignore")
        stamps[piece.rows] = table.set_dims(dict(zip(dims, piece.rows.shape, strict=True))).values
        calendars.add(listed[1])
    calendar = common_calendar(stamps, calendars)
    return replace(samples, listed_dates=Clock(stamps, calendar)) if calendar else samples


def _listed(part: Part, dims: Sequence[str]) -> tuple[xr.Variable, str] | None:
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
