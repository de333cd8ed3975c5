"""Which files are one member's run, from their names and the times that they cover.

A word in a file's name tells members apart if files that cover the same times differ in it.
Other words that differ, such as years or "historical" and "ssp585", are stretches of one run.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ensketch.ensemble.times import DAY, MONTH, YEAR, Clock
from ensketch_storage.errors import InputError
from ensketch_storage.source import IDENTITY, Source

_VARIANT = re.compile(r"(?<![a-z\d])r\d+i\d+p\d+(f\d+)?")
_MEMBER_WORD = re.compile(
    r"(.*-)?r\d+i\d+p\d+(f\d+)?|(r|m|mem|member|e|en|ens|run|real)\d+|s\d{4}", re.IGNORECASE
)
_MEMBER_PREFIXES = ("member", "mem", "ens", "ensemble", "run", "realization")
_SUFFIX = re.compile(r"\.(nc\d?|cdf|netcdf|zarr|npy|h5|hdf5)$")
_VERSION = re.compile(r"/(v\d{8}|latest)(?=/)|[_.-]preliminary$")


@dataclass(frozen=True)
class _File:
    words: tuple[str, ...]
    separators: tuple[str, ...]
    identity: tuple[str, ...]
    span: tuple[float, float, float] | None
    """First and last time, and the step."""
    dated: frozenset[int]
    """The words that spell the file's own year, month or day."""

    @property
    def stem(self) -> tuple[str | None, ...]:
        return tuple(None if at in self.dated else word for at, word in enumerate(self.words))

    def without(self, at: int) -> "_File":
        return replace(
            self,
            words=self.words[:at] + self.words[at + 1 :],
            separators=self.separators[:at] + self.separators[at + 1 :],
            dated=frozenset(place - (place > at) for place in self.dated),
        )


def member_labels(
    sources: Sequence[Source],
    clocks: Sequence[Clock | None],
    variable: str,
    rule: str | list[str] | None,
) -> list[str]:
    """A label for each source. Sources with one label are one member."""
    if isinstance(rule, list):
        if len(rule) != len(sources):
            raise InputError(f"members has {len(rule)} labels for {len(sources)} sources.")
        return rule
    if rule not in (None, "file"):
        return [_matched(str(rule), source.name) for source in sources]
    paths = [posixpath.normpath(f"/{source.name.lstrip('/')}") for source in sources]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    files = [
        _describe(source, path.removeprefix(shared), None if rule else clock, variable)
        for source, path, clock in zip(sources, paths, clocks, strict=True)
    ]
    files = _without_added_words(files)
    families = defaultdict(list)
    for file in files:
        families[len(file.words)].append(file)
    telling = {count: _telling_words(family) for count, family in families.items()}
    kept = [
        [(file.separators[at], file.words[at]) for at in telling[len(file.words)]] for file in files
    ]
    keys = [
        (tuple(word for _, word in words), file.identity)
        for words, file in zip(kept, files, strict=True)
    ]
    if rule:
        keys = [((source.name,), ()) for source in sources]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == 1:
        variant = _VARIANT.search(sources[0].name)
        return [variant[0] if variant else "0"] * len(sources)
    if not any(source.location for source in sources):
        return [str(distinct.index(key)) for key in keys]

    common = set.intersection(*({word for _, word in words} for words in kept))
    brief = ["".join(s + word for s, word in words if word not in common)[1:] for words in kept]
    fuller = ["_".join(filter(None, [*words, *identity])) for words, identity in keys]
    for labels in (brief, fuller):
        if all(labels) and len(set(labels)) == len(set(zip(labels, keys, strict=True))) == len(
            distinct
        ):
            return labels
    return [sources[keys.index(key)].name for key in keys]


def _matched(pattern: str, name: str) -> str:
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise InputError(f"members={pattern!r} is not a regular expression ({error}).") from None
    if match is None:
        raise InputError(f"members={pattern!r} matches nothing in {name}.")
    return "_".join(filter(None, match.groups())) or match[0]


def _describe(source: Source, path: str, clock: Clock | None, variable: str) -> _File:
    folder, _, base = _SUFFIX.sub("", path).rpartition("/")
    cmip = _VARIANT.search(base) and base.count("_") > 3
    word = r"([_/])([^_/]+)" if cmip else r"([\W_])([^\W_]+)"
    name = f"/{base}" if _VARIANT.search(base) else f"/{folder}/{base}"  # CMIP repeats its folders
    name = re.sub(rf"(?<![^\W_]){re.escape(variable)}(?![^\W_])", "", name)
    span, dates = None, ["(?!)"]
    if clock is not None and len(clock.keys):
        first, last = float(clock.keys.min()), float(clock.keys.max())
        span = first, last, (last - first) / max(1, len(clock.keys) - 1)
        name = _VERSION.sub("", name)
    if clock is not None and span and clock.calendar:
        start, end = (
            "|".join(f"{int(at // YEAR) + by:04d}" for by in (-1, 0, 1)) for at in span[:2]
        )
        # Members may be split at different years, so a range of dates never tells them apart.
        name = re.sub(rf"(?<!\d)(({start})\d*[-_]({end})\d*|\d{{6,}}-\d{{6,}})", "", name)
        dates = [rf"(?!s\d{{4}}).*({start}).*"]
        for prefix, values in (
            ("m|mon|month", clock.keys % YEAR // MONTH),
            ("d|day", clock.keys % MONTH // DAY),
        ):
            # A file of monthly means may be named for its first month, but not with a letter.
            letters = f"({prefix})?" if (values == values[0]).all() else ""
            dates.append(f"{letters}0?{values[clock.keys.argmin()] + 1}")
    found = re.findall(word, name) or [("", "")]
    # A folder that repeats a word of the file's name says nothing more.
    found = [
        pair
        for at, pair in enumerate(found)
        if pair[1].isdigit() or pair[1] not in (w for _, w in found[at + 1 :])
    ]
    separators, words = zip(*found, strict=True)
    dated = frozenset(at for at, each in enumerate(words) if re.fullmatch("|".join(dates), each))
    identity = tuple(str(source.attrs.get(key, "")) for key in IDENTITY)
    return _File(words, separators, identity, span, dated)


def _without_added_words(files: Sequence[_File]) -> list[_File]:
    """Drop a word that some names add, as in "_nrt", where those files continue the others."""
    plain, longer = defaultdict(list), defaultdict(list)
    for number, file in enumerate(files):
        if file.span is None:
            continue
        plain[file.stem].append(file)
        for at in range(len(file.words)):
            if at not in file.dated and not _names_members([file], at):
                longer[file.without(at).stem].append((number, at))
    trimmed = list(files)
    for stem, added in longer.items():
        if stem not in plain:
            continue
        run = [replace(file, words=("",)) for file in plain[stem]]
        run += [replace(files[number], words=(files[number].words[at],)) for number, at in added]
        if not _concurrent(run, 0) and _unbroken(run):
            for number, at in added:
                trimmed[number] = files[number].without(at)
    return trimmed


def _telling_words(family: Sequence[_File]) -> list[int]:
    """Among names of one length, the places of the words that are not about time."""
    places = list(range(len(family[0].words)))
    if any(file.span is None for file in family):
        return places
    dated = frozenset.intersection(*(file.dated for file in family))
    for at in [at for at in places if len({file.words[at] for file in family}) > 1]:
        alike = defaultdict(list)
        for file in family:
            alike[tuple(file.words[i] for i in places if i != at and i not in dated)].append(file)
        groups = [group for group in alike.values() if len({file.words[at] for file in group}) > 1]
        if at in dated:
            by_month = all(file.words[at].startswith("mon") for file in family)  # these interleave
            about_time = by_month or not any(_concurrent(group, at) for group in groups)
        else:
            about_time = bool(groups) and not _names_members(family, at)
            about_time &= all(not _concurrent(group, at) and _unbroken(group) for group in groups)
        if about_time:
            places.remove(at)
    return places


def _names_members(family: Sequence[_File], at: int) -> bool:
    named = at > 0 and any(file.words[at - 1].lower() in _MEMBER_PREFIXES for file in family)
    return named or any(_MEMBER_WORD.fullmatch(file.words[at]) for file in family)


def _concurrent(group: Sequence[_File], at: int) -> bool:
    """Whether files that differ in this word cover much the same times."""
    stretches = sorted({(*file.span[:2], file.words[at]) for file in group if file.span})
    first, last, word = map(np.array, zip(*stretches, strict=True))
    for i in range(len(stretches)):
        later = slice(i + 1, np.searchsorted(first, last[i], "right"))
        overlap = np.minimum(last[i], last[later]) - first[later]
        shorter = np.minimum(last[i] - first[i], last[later] - first[later])
        if (
            ((first[later] == first[i]) | (overlap > shorter / 3)) & (word[later] != word[i])
        ).any():
            return True
    return False


def _unbroken(group: Sequence[_File]) -> bool:
    """Whether each file follows on from the last, as "ssp585" does from "historical"."""
    first, last, step = np.array(sorted(file.span for file in group if file.span)).T
    gaps = first[1:] - np.maximum.accumulate(last)[:-1]
    return not (step.max() and (gaps > 5 * step.max()).any())
