"""Applies `sel` to members, which can be done only once all files have their labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensketch.array_types import Array
from ensketch.ensemble.options import Choice, Options, choice_text, listed
from ensketch.ensemble.parts import Part
from ensketch.ensemble.selection import select_values
from ensketch.ensemble.table import abridged
from ensketch_storage.discovery import natural_key
from ensketch_storage.errors import InputError


def wanted_parts(
    parts: Sequence[Part], labels: list[str], options: Options
) -> tuple[list[Part], list[str]]:
    """The parts that keep a sample once members are chosen, with the same outer axes in all."""
    if len({len(part.outer) for part in parts}) > 1:  # only some name their member in a scalar
        parts = [
            replace(p, outer=tuple(a for a in p.outer if a.name in p.variable.dims)) for p in parts
        ]
    chosen = list(zip(parts, labels, strict=True))
    if wanted := options.sel.get("member"):
        chosen = _chosen_members(chosen, wanted)
    chosen = [(part, label) for part, label in chosen if all(map(len, (*part.outer, part.step)))]
    if not chosen:
        text = " ".join(f"{dim}={choice_text(each)}" for dim, each in options.sel.items())
        raise InputError(f"No sample of {parts[0].source.name} lies within {text}.")
    return [part for part, _ in chosen], [label for _, label in chosen]


def _chosen_members(labelled: list[tuple[Part, str]], wanted: Choice) -> list[tuple[Part, str]]:
    """Members are chosen by the labels of files or, failing that, along a dimension in them."""
    labels = {label for _, label in labelled}
    by_file = labels != {"0"} and not labels.isdisjoint(listed(wanted))  # "0": one unnamed run
    chosen, offered = [], []
    for part, label in labelled:
        axes = [*part.outer, part.step]
        roles = [axis.role for axis in axes]
        at = roles.index("member") if "member" in roles and not by_file else None
        own = np.array([int(label) if label.isdigit() and "from" in wanted else label])
        values = own if at is None else axes[at].values
        found = np.sort(select_values(values, wanted, "member"))
        offered.append(values)
        if at is not None:
            axes[at] = axes[at][found]
        if len(found):
            chosen.append((replace(part, outer=tuple(axes[:-1]), step=axes[-1]), label))
    require_members(np.concatenate(offered), wanted)
    return chosen


def require_members(offered: Array, wanted: Choice) -> None:
    """Raise unless the range, or each member that is listed, is among the labels `offered`."""
    known = np.unique(offered)
    for each in [{"only": text} for text in listed(wanted)] or [wanted]:
        if not len(select_values(known, each, "member")):
            names = abridged(sorted(map(str, known), key=natural_key), 12)
            raise InputError(f"There is no member {choice_text(each)}; there are {names}.")
