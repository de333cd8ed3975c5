"""Samples that already lie along one dimension, with member and time as coordinates on it."""

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.choosing import require_members
from ensketch.ensemble.conventions import SAMPLE_ROLES, plain_values, role_of
from ensketch.ensemble.dating import sample_clock
from ensketch.ensemble.forecasts import VALID_TIME
from ensketch.ensemble.options import Choice
from ensketch.ensemble.parts import Part, sample_labels
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.selection import select_values


def prestacked(part: Part, wanted: Choice | None) -> tuple[Samples, NDArray[np.intp]] | None:
    """The samples of the `wanted` members, as xarray's `stack` left them, and their places.

    None for data that is not stacked.
    """
    source, dim, positions = part.source, part.step.name, part.step.positions
    roles = {
        name: role_of(name, source)
        for name in part.variable.linked("coordinates")
        if name != dim and name in source.variables and source.variables[name].dims == (dim,)
    }
    names = sorted(
        (name for name in roles if roles[name] in SAMPLE_ROLES),
        key=lambda name: SAMPLE_ROLES.index(roles[name]),
    )
    dates = [name for name in names if roles[name] in ("init", "time")]
    if "lead" in roles.values() and len(dates) > 1:  # start and lead give the date, and the order
        start = min(dates, key=lambda name: (roles[name] != "init", name == VALID_TIME))
        names = [name for name in names if name == start or name not in dates]
        names.sort(key=lambda name: roles[name] == "lead")
    timed = part.step.clock and role_of(dim, source) in ("time", "init")
    members = [name for name in names if roles[name] == "member"]
    if any(axis.name in part.variable.dims for axis in part.outer) or not (
        members if timed else names
    ):
        return None

    kept = np.arange(len(positions))
    if wanted:
        if not members:
            return None
        offered = plain_values(source.variables[members[0]])[positions]
        require_members(offered, wanted)
        kept = np.sort(select_values(offered, wanted, "member"))
        positions = positions[kept]

    step = dim if timed else names.pop()
    clock = part.step[kept].clock if timed else None
    if not timed and roles[step] == "time":
        whole = sample_clock(source, source.variables[step], [part.variable.name])
        clock = whole and whole[positions]
    labels = {
        name: sample_labels(source, name, roles.get(name), None)[positions]
        for name in (names if clock else [*names, step])
    }
    changes = np.zeros(len(positions) - 1, bool)
    for name in names:
        changes |= labels[name].values[1:] != labels[name].values[:-1]
    starts = np.flatnonzero(np.r_[True, changes])
    samples = Samples(
        {name: labels[name][starts] for name in names},
        [name for name in members if name != step],
        np.cumsum(np.r_[0, changes]),
        step,
        np.arange(len(positions)),
        [clock] if clock else [],
        None if clock else labels[step],
        independent=step in members,
    )
    return samples, kept
