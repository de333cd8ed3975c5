"""The files that take part, and their labels: settled once, so that a store can keep them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ensketch.ensemble.members import member_labels, stretch_names
from ensketch.ensemble.naming import namings
from ensketch.ensemble.options import Options
from ensketch.ensemble.parts import Part
from ensketch_storage.discovery import natural_key
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

Rule = str | list[str] | None
_KIND = ("table_id", "frequency", "grid_label")  # CMIP5 adds a date in brackets to the first


def rule_for(options: Options, variable: str) -> Rule:
    """What `members` says of one variable's files. A list follows their natural order."""
    members = options.members
    return members.get(variable) if isinstance(members, dict) else members


def gathered(
    sources: Sequence[Source], parts: Sequence[Sequence[Part]], options: Options, as_listed: bool
) -> tuple[list[list[Part]], Options, list[Source]]:
    """Each variable's parts in one version, options with labels for just those, and the rest.

    `as_listed`: a list of members follows the caller's order, and not yet that of `sources`.
    """
    rules = [rule_for(options, own[0].variable.name) for own in parts]
    if as_listed and isinstance(options.members, list):
        rules = list(_in_natural_order(options.members, sources, parts))
    kept, labels, older = [], {}, []
    for own, rule in zip(parts, rules, strict=True):
        newest = _newest(own, rule)
        kept.append([own[at] for at in newest])
        older += [own[at].source for at in sorted({*range(len(own))} - {*newest})]
        if isinstance(rule, list):
            fitting = [rule[at] for at in newest] if len(rule) == len(own) else rule
            labels[own[0].variable.name] = fitting
    if lists := list(labels.values()):
        options = replace(options, members=lists[0] if lists == lists[:1] * len(lists) else labels)
    return kept, options, older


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


def _newest(parts: Sequence[Part], rule: Rule) -> list[int]:
    """The places of the parts that are not in an older version of their dataset."""
    sources, clocks = [part.source for part in parts], [part.step.stored for part in parts]
    name = parts[0].variable.name
    files = namings(sources, clocks, name)
    if len({file.version for file in files}) == 1:
        return list(range(len(parts)))
    # A stored list has no labels for the files that were left out.
    usable = rule and not (isinstance(rule, list) and len(rule) != len(parts))
    labels = member_labels(sources, clocks, name, rule) if usable else [""] * len(parts)
    datasets: dict[Hashable, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, (file, stretch) in enumerate(zip(files, stretch_names(files), strict=True)):
        # Monthly and daily files are two datasets, and neither may hide the other.
        kind = [str(sources[at].attrs.get(key)).partition("(")[0] for key in _KIND if file.stated]
        dataset = labels[at], file.identity, stretch, *kind
        datasets[dataset][file.version if file.span else ""].append(at)
    kept = []
    for versions in datasets.values():
        kept += versions.pop("", [])
        order = sorted(versions, key=lambda text: (text == "latest", natural_key(text)))
        for version in order:
            own, newest = (
                [end for at in versions[each] for end in (files[at].span or ())[:2]]
                for each in (version, order[-1])
            )
            apart = max(own) < min(newest) or max(newest) < min(own)
            if apart and not rule:
                a, b = (sources[versions[each][0]].name for each in (version, order[-1]))
                raise InputError(
                    f"{a} and {b} are different versions of one dataset, and cover different "
                    "times; give one version, or join them by naming their member with members= "
                    "(--members)."
                )
            if apart or version == order[-1]:
                kept += versions[version]
    return sorted(kept)
