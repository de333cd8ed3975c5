"""The members' labels once more files have come: those that opening all together would give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import xarray as xr

from ensketch.ensemble.members import member_labels
from ensketch.ensemble.roster import Origin, Roster
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import Clock
from ensketch_storage.location import Location
from ensketch_storage.source import Source

_Run = tuple[str, str, int]
"""A run's label, the part of it that a coordinate in its file gave, and that file's place."""


def relabelled(samples: Samples, changes: Mapping[str, str]) -> Samples:
    """The samples with other labels for these members."""
    if not changes:
        return samples
    labels = [changes.get(each, each) for each in map(str, samples.run_labels["member"].values)]
    member = xr.Variable("sample", np.array(labels))
    return replace(samples, run_labels={**samples.run_labels, "member": member})


def labelled_as_before(new: Roster, old: Roster) -> Samples:
    """The new samples with the old members' labels, if they all come from the old files."""
    free = all(each.is_file and not each.label for each in new.origins)
    if not (free and all("member" in each.samples.run_labels for each in (old, new))):
        return new.samples
    runs = _runs(old, 0)
    held = np.unique(np.c_[old.origin_of, old.samples.runs], axis=0)
    before = {(old.origins[at].name, runs[run][1]): runs[run][0] for at, run in held}
    pairs = {
        (label, before.get((new.origins[at].name, inner), "")) for label, inner, at in _runs(new, 0)
    }
    changes = dict(pairs)
    settled = len(changes) == len(pairs) and all(changes.values())
    return relabelled(new.samples, changes) if settled else new.samples


def label_changes(
    old: Roster, new: Roster, variable: str, rule: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """For the old members and for the new ones, the labels that change.

    A file's label is what tells it from the others, so one file alone has none. `rule` is the
    option `members`, unless that is a list.
    """
    if not all("member" in each.samples.run_labels for each in (old, new)):
        return {}, {}
    ours, theirs = _runs(old, 0), _runs(new, len(old.origins))
    origins = [*old.origins, *new.origins]
    found = _automatic(origins, [*_clocks(old), *_clocks(new)], variable, rule)
    before = {at: label.removesuffix(inner).rstrip("/") or "0" for label, inner, at in ours}
    settled = any(each.label or not each.is_file for each in origins)
    labels = before.copy() if settled else {at: found[at] for at in before}
    continued = {found[at]: label for at, label in labels.items() if at in found}
    by_inner = {inner: labels[at] for _, inner, at in ours if inner}
    sole = next(iter(labels.values())) if len({*labels.values()}) == 1 else "0"
    for _, inner, at in theirs:
        guess = continued.get(found[at], found[at]) if at in found else by_inner.get(inner, sole)
        labels[at] = origins[at].label or guess

    others = [*_other_labels(old.samples), *_other_labels(new.samples)]
    runs = {
        (labels[at], inner, rest)
        for (_, inner, at), rest in zip(ours + theirs, others, strict=True)
    }
    telling = len({run[1:] for run in runs}) < len(runs)
    # A label given to data without members of its own names a member like any other.
    given = any(each.label and each.has_members for each in origins)
    telling |= given and len({*labels.values()}) > 1

    def changes(own: Sequence[_Run]) -> dict[str, str]:
        parts = {label: (labels[at] * (telling or not inner), inner) for label, inner, at in own}
        now = {label: "/".join(filter(None, each)) for label, each in parts.items()}
        return {} if all(label == each for label, each in now.items()) else now

    return changes(ours), changes(theirs)


def _runs(roster: Roster, first: int) -> list[_Run]:
    samples = roster.samples
    places = roster.origin_of[np.unique(samples.runs, return_index=True)[1]].tolist()
    # Those after `member` are groups of members, such as their model.
    inner = [samples.run_labels[n].values for n in takewhile("member".__ne__, samples.member_dims)]
    runs = []
    for run, label in enumerate(map(str, samples.run_labels["member"].values)):
        own = "/".join(str(each[run]) for each in inner)
        if not own and roster.origins[places[run]].has_members:
            own = label.rpartition("/")[2]
        runs.append((label, own, first + places[run]))
    return runs


def _other_labels(samples: Samples) -> list[tuple[str, ...]]:
    """For each run, what tells it from the same member's others, such as a forecast's start."""
    labels = samples.run_labels
    others = [labels[name].values for name in sorted(labels) if name not in samples.member_dims]
    return [tuple(str(each[run]) for each in others) for run in range(samples.n_runs)]


def _clocks(roster: Roster) -> list[Clock | None]:
    """The times that each origin gave."""
    samples, count = roster.samples, len(roster.origins)
    if not samples.clocks:
        return [None] * count
    keys = samples.row_keys[np.argsort(roster.origin_of, kind="stable")]
    ends = np.bincount(roster.origin_of, minlength=count).cumsum()[:-1]
    return [Clock(np.unique(each), samples.clocks[0].calendar) for each in np.split(keys, ends)]


def _automatic(
    origins: Sequence[Origin], clocks: Sequence[Clock | None], variable: str, rule: str | None
) -> dict[int, str]:
    """A label for each file that gave a sample, by its place among the origins."""
    used = [clock is None or len(clock.keys) > 0 for clock in clocks]
    places = [at for at, each in enumerate(origins) if each.is_file and used[at]]
    if not places:
        return {}
    anywhere = Location.of("/")  # the labels ask only whether a source has a location
    files = [Source(origins[at].name, {}, origins[at].attrs, anywhere) for at in places]
    labels = member_labels(files, [clocks[at] for at in places], variable, rule)
    return dict(zip(places, labels, strict=True))
