"""Samples that already lie along one dimension, with member and time as coordinates on it."""

import numpy as np

from ensketch.ensemble.conventions import SAMPLE_ROLES, linked, role_of
from ensketch.ensemble.grid import coordinate
from ensketch.ensemble.parts import Part
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import read_clock


def prestacked(part: Part) -> Samples | None:
    """The samples in their stored order, as xarray's `stack` left them; None for other data."""
    source, dim, positions = part.source, part.step.name, part.step.positions
    roles = {
        name: role_of(name, source)
        for name in linked(part.variable, "coordinates")
        if name != dim and name in source.variables and source.variables[name].dims == (dim,)
    }
    names = sorted(
        (name for name in roles if roles[name] in SAMPLE_ROLES),
        key=lambda name: SAMPLE_ROLES.index(roles[name]),
    )
    members = [name for name in names if roles[name] == "member"]
    if any(axis.name in part.variable.dims for axis in part.outer) or not (
        members if part.step.clock else names
    ):
        return None

    step = dim if part.step.clock else names.pop()
    labels = {name: coordinate(source, name)[positions] for name in dict.fromkeys([*names, step])}
    for each in labels.values():
        each.dims = ("sample",)
    changes = np.zeros(len(positions) - 1, bool)
    for name in names:
        changes |= labels[name].values[1:] != labels[name].values[:-1]
    starts = np.flatnonzero(np.r_[True, changes])
    clock = (
        read_clock(source.variables[step], source.name) if role_of(step, source) == "time" else None
    )
    return Samples(
        {name: labels[name][starts] for name in names},
        [name for name in members if name != step],
        np.cumsum(np.r_[0, changes]),
        step,
        np.arange(len(positions)),
        [clock[positions]] if clock else [],
        None if clock else labels[step],
        independent=step in members,
    )
