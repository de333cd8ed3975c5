"""The files that take part, and their labels: settled once, so that a store can keep them."""

from collections.abc import Sequence
from dataclasses import replace

from ensketch.ensemble.members import MemberRule
from ensketch.ensemble.options import Options
from ensketch.ensemble.parts import Part
from ensketch.ensemble.versions import newest_parts
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source


def rule_for(options: Options, variable: str) -> MemberRule:
    """What `members` says of one variable's files. A list follows their natural order."""
    members = options.members
    return members.get(variable) if isinstance(members, dict) else members


def newest_with_labels(
    sources: Sequence[Source], parts: Sequence[Sequence[Part]], options: Options, as_listed: bool
) -> tuple[list[list[Part]], Options, list[Source]]:
    """Each variable's newest parts, the options with labels for just those, and the older files.

    `as_listed`: a list of members follows the caller's order, and not yet that of `sources`.
    """
    rules = [rule_for(options, own[0].variable.name) for own in parts]
    if as_listed and isinstance(options.members, list):
        rules = list(_in_natural_order(options.members, sources, parts))
    kept, labels, older = [], {}, []
    for own, rule in zip(parts, rules, strict=True):
        rule = rule or _keys(own)
        newest = newest_parts(own, rule)
        kept.append([own[at] for at in newest])
        older += [own[at].source for at in sorted({*range(len(own))} - {*newest})]
        if isinstance(rule, list):
            fitting = [rule[at] for at in newest] if len(rule) == len(own) else rule
            labels[own[0].variable.name] = fitting
    if lists := list(labels.values()):
        options = replace(options, members=lists[0] if lists == lists[:1] * len(lists) else labels)
    return kept, options, older


def _keys(parts: Sequence[Part]) -> list[str] | None:
    """The keys under which the parts were given, if they have any but the variable's name."""
    if all(part.source.label in ("", part.variable.name) for part in parts):
        return None
    return [part.source.label or part.source.name for part in parts]


def _in_natural_order(
    labels: list[str], sources: Sequence[Source], parts: Sequence[Sequence[Part]]
) -> list[list[str]]:
    """A label for each part, from one for each file or for each item of the caller's list."""
    holders = [[part.source for part in own] for own in parts]

    def one_each(among: Sequence[Source]) -> dict[Source, str]:
        return dict(zip(sorted(among, key=lambda each: each.items[0]), labels, strict=True))

    def by_item(source: Source) -> str:
        first, *others = dict.fromkeys(labels[item] for item in source.items)
        if others:
            raise InputError(f"{source.name} is given twice, as {first} and as {others[0]}.")
        return first

    if all(len(own) == len(labels) for own in holders):
        return [list(map(one_each(own).__getitem__, own)) for own in holders]
    items = 1 + max(source.items[-1] for source in sources)
    if len(labels) == len(sources):
        found = one_each(sources)
    elif len(labels) == items:
        found = {source: by_item(source) for source in sources}
    else:
        raise InputError(
            f"members has {len(labels)} labels for {len(sources)} sources; give one for each "
            "file, or one for each path, pattern or folder."
        )
    return [[found[source] for source in own] for own in holders]
