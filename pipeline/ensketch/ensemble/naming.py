"""What one file says about its run: in its attributes first, and then in its path."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ensketch.ensemble.times import DAY, MONTH, YEAR, Clock
from ensketch_storage.source import Source

_VARIANT = re.compile(r"(?<![a-z\d])r\d+i\d+p\d+(f\d+)?")
_MEMBER_WORD = re.compile(
    r"(.*-)?r\d+i\d+p\d+(f\d+)?|(r|m|mem|member|e|en|ens|run|real)\d+|s\d{4}", re.IGNORECASE
)
_MEMBER_PREFIXES = ("member", "mem", "ens", "ensemble", "run", "realization")
_ENDING = re.compile(r"\.(nc\d?|cdf|netcdf|zarr|npy|h5|hdf5|gri?b\d?|json|parq|parquet)$")
_DATED_VERSION = re.compile(r"/(v\d{8}|latest)(?=/)")
_ANY_VERSION = re.compile(r"/(v\d+|latest)(?=/)")  # CMIP5 also counts them: v1, v2


@dataclass(frozen=True)
class Word:
    text: str
    separator: str = field(default="_", compare=False)
    member: bool = field(default=False, compare=False)
    """It looks like the name of a member."""
    date: bool = field(default=False, compare=False)
    """It spells the file's own year, month or day."""
    folder: bool = field(default=False, compare=False)
    """It is from a folder's name, and not from the file's."""


Phrase = tuple[Word, ...]
Extent = tuple[float, float, float]
"""First and last time, and the step."""


@dataclass(frozen=True)
class Naming:
    identity: tuple[str, ...]
    """Model, driving model and variant, from the attributes. Never differs within a run."""
    stated: Phrase
    """The identity with the experiment, if the attributes are complete enough to name the run."""
    words: Phrase
    """The path, without its ending, variable, version and range of dates."""
    version: str
    span: Extent | None
    variant: str


def namings(
    sources: Sequence[Source], clocks: Sequence[Clock | None], variable: str
) -> list[Naming]:
    """One for each source, given its times. The folders that all share are left out."""
    paths = [posixpath.normpath(f"/{source.name.lstrip('/')}") for source in sources]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths]).rstrip("/")
    return [
        _naming(source, path.removeprefix(shared), clock, variable)
        for source, path, clock in zip(sources, paths, clocks, strict=True)
    ]


def _naming(source: Source, path: str, clock: Clock | None, variable: str) -> Naming:
    model, driver, experiment, variant = _stated_run(source)
    stated = (driver, experiment, variant, model) if driver else (model, experiment, variant)
    complete = bool(model and experiment and variant)
    path = _ENDING.sub("", path)
    base = path.rpartition("/")[2]
    named = _VARIANT.search(base)
    versions = (_ANY_VERSION if named or complete else _DATED_VERSION).findall(path)
    if complete and not versions:
        versions = re.findall(r"^v\d{8}$", str(source.attrs.get("version")))
    name = f"/{base}" if named else path  # CMIP repeats its folders in its names
    name = re.sub(rf"(?<![^\W_]){re.escape(variable)}(?![^\W_])", "", name)
    span, dates = None, ["(?!)"]
    if clock is not None and len(clock.keys):
        first, last = float(clock.keys.min()), float(clock.keys.max())
        span = first, last, (last - first) / max(1, len(clock.keys) - 1)
        name = re.sub(r"[_.-]preliminary$", "", _DATED_VERSION.sub("", name))
        if clock.calendar:
            name, dates = _without_periods(name, clock)
    cmip = named and base.count("_") > 3
    in_path = _VARIANT.search(source.name)
    words = _words(name, r"([_/])([^_/]+)" if cmip else r"([\W_])([^\W_]+)", dates)
    if complete and source.location is None:  # objects inherit the attributes of their parents
        words = tuple(replace(word, member=True) for word in words)
    return Naming(
        (model, driver, variant),
        tuple(Word(text) for text in stated if text and complete),
        words,
        versions[-1] if versions else "",
        span,
        in_path[0] if in_path and not complete else variant * complete,
    )


def _stated_run(source: Source) -> tuple[str, str, str, str]:
    """Model, driving model, experiment and variant as CMIP and CORDEX state them, or ""."""

    def first(*names: str) -> str:
        texts = (str(source.attrs.get(name, "")).strip() for name in names)
        return next((text for text in texts if text.lower() not in ("", "none")), "")

    numbers = [first(name) for name in ("realization", "initialization_method", "physics_version")]
    counted = "".join(letter + n for letter, n in zip("rip", numbers, strict=True) if n)
    variant = first("variant_label", "driving_variant_label", "driving_model_ensemble_member")
    return (
        first("source_id", "model_id"),
        first("driving_source_id", "driving_model_id"),
        first("experiment_id", "driving_experiment_id"),
        "-".join(filter(None, [first("sub_experiment_id"), variant or counted])),
    )


def _without_periods(name: str, clock: Clock) -> tuple[str, list[str]]:
    """The name without what can only be about time, and patterns for words that may be."""
    keys = clock.keys
    start, end = (
        "|".join(f"{int(at // YEAR) + by:04d}" for by in (-1, 0, 1))
        for at in (keys.min(), keys.max())
    )
    # Members may be split at different years, so a range of dates never tells them apart.
    if re.search(r"\d[-_]-?\d", name):  # each year's pattern takes long to compile
        name = re.sub(rf"(?<!\d)(({start})\d*[-_]({end})\d*|\d{{6,}}-\d{{6,}})", "", name)
    months, days = keys % YEAR // MONTH + 1, keys % MONTH // DAY + 1
    if (months == months[0]).all():  # such files interleave: all Januaries, all Februaries
        name = re.sub(rf"(?<![^\W_])mon(th)?0?{months[0]}(?![^\W_])", "", name)
    dates = [rf"(?!s\d{{4}}).*({start}).*"]
    for prefix, values in (("m", months), ("d|day", days)):
        # A file of monthly means may be named for its first month, but not with a letter.
        letters = f"({prefix})?" if (values == values[0]).all() else ""
        dates.append(f"{letters}0?{values[keys.argmin()]}")
    return name, dates


def _words(name: str, word: str, dates: Sequence[str]) -> Phrase:
    found = re.findall(word, name)
    texts = [text for _, text in found]
    in_folders = len(re.findall(word, name.rpartition("/")[0]))
    return tuple(
        Word(
            text,
            separator,
            bool(
                _MEMBER_WORD.fullmatch(text) or (at and texts[at - 1].lower() in _MEMBER_PREFIXES)
            ),
            any(re.fullmatch(each, text) for each in dates),
            at < in_folders,
        )
        for at, (separator, text) in enumerate(found)
        if text.isdigit() or text not in texts[at + 1 :]  # a folder may repeat the file's name
    )
