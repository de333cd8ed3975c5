"""Which files are one member's run, from their names and the times that they cover.

A word in a file's name tells members apart if files that cover the same times differ in it.
Other words that differ, such as years or "historical" and "ssp585", are stretches of one run.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensketch.ensemble.times import DAY, MONTH, YEAR, Clock
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

_VARIANT = re.compile(r"(?<![a-z\d])r\d+i\d+p\d+(f\d+)?")
_MEMBER_WORD = re.compile(
    r"r\d+(i\d+p\d+(f\d+)?)?|(m|mem|member|e|en|ens|run|real)\d+", re.IGNORECASE
)
_MEMBER_PREFIXES = ("member", "mem", "ens", "ensemble", "run", "realization")
_SUFFIX = re.compile(r"\.(nc\d?|cdf|netcdf|zarr|npy|h5|hdf5)$")
_VERSION = re.compile(r"/(v\d{8}|latest)(?=/)")
_IDENTITY = ("source_id", "model_id", "variant_label", "realization")


@dataclass(frozen=True)
class _File:
    words: tuple[str, ...]
    separators: tuple[str, ...]
    identity: tuple[str, ...]
    span: tuple[float, float, float] | None
    """First and last time, and the step."""
    dates: str
    """Matches a word that spells the file's first date, or a part of it."""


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
    files = [
        _describe(s, None if rule else clock, variable)
        for s, clock in zip(sources, clocks, strict=True)
    ]
    families = defaultdict(list)
    for file in files:
        families[len(file.words)].append(file)
    telling = {
        count: [at for at in range(count) if _tells_apart(family, at)]
        for count, family in families.items()
    }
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


def _describe(source: Source, clock: Clock | None, variable: str) -> _File:
    name = _SUFFIX.sub("", "/" + source.name)
    base = name.rpartition("/")[2]
    name = f"/{base}" if _VARIANT.search(base) else name  # CMIP's names repeat its folders
    name = re.sub(rf"(?<![^\W_]){re.escape(variable)}(?![^\W_])", "", name)
    span, dates = None, "(?!)"
    if clock is not None and len(clock.keys):
        first, last = float(clock.keys.min()), float(clock.keys.max())
        span = first, last, (last - first) / max(1, len(clock.keys) - 1)
        year, month, day = int(first // YEAR), int(first % YEAR // MONTH), int(first % MONTH // DAY)
        years = (
            "|".join(f"{year + shift:04d}" for shift in (-1, 0, 1)) if clock.calendar else "(?!)"
        )
        # Members may be split at different years, so a range of dates never tells them apart.
        ranges = rf"(?<!\d)(({years})\d*[-_]\d{{4,}}|\d{{6,}}-\d{{6,}})"
        name = re.sub(ranges, "", _VERSION.sub("", name))
        dates = rf".*({years}).*|0?({month + 1}|{day + 1})"
    separators, words = zip(*re.findall(r"([\W_])([^\W_]+)", name) or [("", "")], strict=True)
    identity = [str(source.attrs.get(key, "")) for key in _IDENTITY]
    return _File(words, separators, tuple(identity), span, dates)


def _tells_apart(family: Sequence[_File], at: int) -> bool:
    words = {file.words[at] for file in family}
    if len(words) == 1 or any(file.span is None for file in family):
        return True
    named = at > 0 and any(file.words[at - 1].lower() in _MEMBER_PREFIXES for file in family)
    if named or any(_MEMBER_WORD.fullmatch(word) for word in words):
        return True
    stretches = sorted({(*file.span, file.words[at]) for file in family if file.span})
    first, last, step = np.array([stretch[:3] for stretch in stretches]).T
    word = np.array([stretch[3] for stretch in stretches])
    for i in range(len(stretches)):
        later = slice(i + 1, np.searchsorted(first, last[i], "right"))
        overlap = np.minimum(last[i], last[later]) - first[later]
        shorter = np.minimum(last[i] - first[i], last[later] - first[later])
        concurrent = (first[later] == first[i]) | (overlap > shorter / 2)
        if (concurrent & (word[later] != word[i])).any():
            return True
    if all(re.fullmatch(file.dates, file.words[at]) for file in family):
        return False
    # Words such as "control" and "historical" are one run only if one follows on from the other.
    gaps = first[1:] - np.maximum.accumulate(last)[:-1]
    return bool(step.max() and (gaps > 5 * step.max()).any())
