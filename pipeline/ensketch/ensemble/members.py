"""Which files are one member's run.

Files with the same attributes, or failing those the same name but for its dates, are one
*stretch* of a run. Stretches that differ in one word are one run if each follows on from the last.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from ensketch.ensemble.naming import Extent, Naming, Phrase, Word, namings
from ensketch.ensemble.times import Clock
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

K = TypeVar("K", bound=Hashable)
MemberRule = str | list[str] | None
"""What `members` says of one variable: a pattern, "file", a label for each source, or nothing."""

WITH_FOLDERS = "ensketch: with folders"
"""The rule of store format 1, whose labels, and so the order of whose rows, heeded every folder."""

_HISTORY = re.compile(r"hist(?!-)|20c3m|20tr", re.IGNORECASE)
_SCENARIO = re.compile(r"ssp|rcp|sres|scen|future", re.IGNORECASE)
_NO_WORD = Word("")


def member_labels(
    sources: Sequence[Source],
    clocks: Sequence[Clock | None],
    variable: str,
    rule: MemberRule,
) -> list[str]:
    """A label for each source. Sources with one label are one member."""
    if isinstance(rule, list):
        if len(rule) != len(sources):
            raise InputError(f"members has {len(rule)} labels for {len(sources)} sources.")
        return rule
    if rule not in (None, "file", WITH_FOLDERS):
        return [_matched(str(rule), source.name) for source in sources]
    each_file = rule == "file"
    files = namings(sources, [None] * len(sources) if each_file else clocks, variable)
    names = (not rule and _without_folders(files)) or _names(files)
    keys = [
        (words, file.identity, source.name if each_file else "")
        for words, file, source in zip(names, files, sources, strict=True)
    ]
    runs = _places(keys)
    if len(runs) == 1:
        return [files[0].variant or "0"] * len(sources)
    if not any(source.location for source in sources):
        numbers = {key: str(number) for number, key in enumerate(runs)}
        return [numbers[key] for key in keys]

    common = set.intersection(*map(set, names))
    brief = {k: "".join(w.separator + w.text for w in k[0] if w not in common)[1:] for k in runs}
    fuller = {k: "_".join(filter(None, [*(w.text for w in k[0]), *k[1]])) for k in runs}
    paths = {key: sources[places[0]].name for key, places in runs.items()}
    telling = (each for each in (brief, fuller) if len({*each.values()} - {""}) == len(runs))
    labels = next(telling, paths)
    return [labels[key] for key in keys]


def _names(files: Sequence[Naming]) -> list[Phrase]:
    return run_names(files) if all(file.span for file in files) else [file.words for file in files]


def _without_folders(files: Sequence[Naming]) -> list[Phrase] | None:
    """The runs' names if the folders only sort the files, as `new/` does; otherwise None."""
    folders = [tuple(word for word in file.words if word.folder) for file in files]
    if not any(folders) or any(word.member for words in folders for word in words):
        return None
    bare = [replace(f, words=tuple(word for word in f.words if not word.folder)) for f in files]
    names = _names(bare)
    runs = _places(zip(names, (file.identity for file in files), strict=True))
    for places in runs.values():
        if len({folders[at] for at in places}) > 1:
            spans = _spans((folders[at], files[at].span) for at in places).values()
            if len(spans) < 2 or _side_by_side(spans) or not _unbroken(spans):
                return None
    common = set.intersection(*map(set, names))
    if len(runs) == 1:  # M/hist and N/ssp have nothing to show that they belong together
        alike = len({*stretch_names(bare)}) == 1 or any(word.member for word in common)
        return names if alike else None
    own = [{*words} - common for words in names]
    numbered = all(any(word.member or word.text.isdigit() for word in words) for words in own)
    # A folder for each run is likely to be its name.
    paired = len({*zip(folders, names, strict=True)}) == len({*folders}) == len(runs)
    return names if numbered or (all(own) and not (paired and all(folders))) else None


def _matched(pattern: str, name: str) -> str:
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise InputError(f"members={pattern!r} is not a regular expression ({error}).") from None
    if match is None:
        raise InputError(f"members={pattern!r} matches nothing in {name}.")
    return "_".join(filter(None, match.groups())) or match[0]


def stretch_names(files: Sequence[Naming]) -> list[Phrase]:
    """For each file, words that it shares with just the other files of its stretch."""
    if all(file.stated for file in files):
        brief = [file.stated for file in files]
        # Attributes are often copied from one member to the next.
        full = [
            (*file.stated, *(w for w in file.words if w.member and w not in file.stated))
            for file in files
        ]
    else:
        full = [file.words for file in files]
        kept = {(len(words), at) for words in full for at, w in enumerate(words) if not w.date}
        brief = [tuple(w for at, w in enumerate(ws) if (len(ws), at) in kept) for ws in full]
    names = list(brief)
    for places in _places(zip(brief, (file.identity for file in files), strict=True)).values():
        if _side_by_side(_spans((full[at], files[at].span) for at in places).values()):
            for at in places:
                names[at] = full[at]
    return names


def run_names(files: Sequence[Naming]) -> list[Phrase]:
    """For each file, its stretch's words without those that only tell it from the next one."""
    names = stretch_names(files)
    while True:
        stretches = _spans(((n, f.identity), f.span) for n, f in zip(names, files, strict=True))
        alike: dict[tuple[Phrase, Phrase, Hashable], dict[Word, Extent]] = defaultdict(dict)
        for (words, identity), span in stretches.items():
            for at in range(len(words) + 1):  # a word may be added, as in "_nrt"
                alike[words[:at], words[at:], identity][_NO_WORD] = span
            for at, word in enumerate(words):
                alike[words[:at], words[at + 1 :], identity][word] = span
        following: set[tuple[int, Word]] = set()
        telling: set[tuple[int, Word]] = set()
        for (before, _, _), spans in alike.items():
            if len(spans) == 1:
                continue
            differing = {(len(before), word) for word in spans if word.text}
            if _are_members(spans):
                telling |= differing
            elif _unbroken(spans.values()):  # a gap proves nothing: a file may be missing
                following |= differing
        if not (dropped := following - telling):
            return names
        place = max(at for at, _ in dropped)  # one at a time: the stretches then grow
        names = [
            tuple(word for at, word in enumerate(words) if at != place or (at, word) not in dropped)
            for words in names
        ]


def _are_members(spans: Mapping[Word, Extent]) -> bool:
    """Whether stretches that differ in just these words are plainly different runs."""
    if any(word.member and not word.date for word in spans):
        return True
    for (earlier, a), (later, b) in pairwise(sorted(spans.items(), key=lambda pair: pair[1])):
        # Some histories are run on past the start of their scenario.
        branches = _HISTORY.search(earlier.text) and _SCENARIO.search(later.text) and a[0] < b[0]
        if _side_by_side([a, b]) and not branches:
            return True
    return False


def _unbroken(spans: Iterable[Extent]) -> bool:
    """Whether each follows on from the last, within a few steps."""
    ordered = sorted(spans)
    step = max(span[2] for span in ordered)
    return not step or all(b[0] - a[1] <= 5 * step for a, b in pairwise(ordered))


def _side_by_side(spans: Iterable[Extent]) -> bool:
    """Whether any of these cover much the same times."""
    return any(
        a[0] == b[0] or min(a[1], b[1]) - b[0] > min(a[1] - a[0], b[1] - b[0]) / 3
        for a, b in pairwise(sorted(spans))
    )


def _spans(pieces: Iterable[tuple[K, Extent | None]]) -> dict[K, Extent]:
    """For each key, the span of all its pieces together."""
    spans: dict[K, Extent] = {}
    for key, span in pieces:
        if span:
            first, last, step = spans.get(key, span)
            spans[key] = min(first, span[0]), max(last, span[1]), max(step, span[2])
    return spans


def _places(keys: Iterable[K]) -> dict[K, list[int]]:
    places = defaultdict(list)
    for at, key in enumerate(keys):
        places[key].append(at)
    return places
