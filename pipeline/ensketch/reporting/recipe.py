"""The calls that make a sketch and its results again, from what the sketch records."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass

import xarray as xr

from ensketch.ensemble.model import fingerprint
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.options import CELLS, Choice, choice, choice_text
from ensketch.ensemble.options import Options as Reading
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import OTHER_DATA, AnalysisOptions, declared
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError
from ensketch_storage.location import redact

_STAND_IN = re.compile(r"\w+ of shape \(.*\)|<\w+>")


@dataclass(frozen=True)
class Blank:
    """An argument of which the sketch keeps no copy, so that the reader has to supply it."""

    name: str
    words: bool = False
    """Whether a command takes it as files and the flags that read them."""

    def __repr__(self) -> str:
        return self.name.upper()


@dataclass(frozen=True)
class Calls:
    """Each mapping has the keywords of one function."""

    source: list[str] | Blank
    opening: Mapping[str, object]
    projecting: Mapping[str, object]
    additions: list[tuple[list[str] | Blank, Mapping[str, object]]]
    """The source and the keywords of each append."""
    analyses: list[tuple[Analysis[AnalysisOptions], Mapping[str, object]]]

    @classmethod
    def of(
        cls, sketch: Sketch, results: list[tuple[Analysis[AnalysisOptions], xr.Dataset]]
    ) -> "Calls":
        recipe = sketch.recipe
        asked = {key: getattr(recipe, key) for key in ("eps", "k", "kind", "seed")}
        return cls(
            _source(recipe.files, "source"),
            _opening(sketch),
            {key: value for key, value in asked.items() if value is not None},
            [
                (_source(each.files, f"addition_{number}"), _changes(recipe.options, each.options))
                for number, each in enumerate(recipe.appended, 1)
            ],
            [
                (analysis, _keywords(analysis, result))
                for analysis, result in results
                if analysis.in_run or "options" in result.attrs  # or the projection made it
            ],
        )

    @property
    def blanks(self) -> list[Blank]:
        groups = self.opening, *(keywords for _, keywords in (*self.additions, *self.analyses))
        sources = self.source, *(source for source, _ in self.additions)
        values = *sources, *(value for group in groups for value in group.values())
        return list(dict.fromkeys(each for each in values if isinstance(each, Blank)))


def _source(files: list[str], name: str) -> list[str] | Blank:
    return [redact(file) for file in files] or Blank(name)


def _changes(first: Reading, added: Reading) -> dict[str, object]:
    """The keywords of an append."""
    sel = {dim: _selection(each) for dim, each in added.sel.items() if each != first.sel.get(dim)}
    members = Blank("added_members") if isinstance(added.members, dict) else added.members
    return {key: value for key, value in (("members", members), ("sel", sel)) if value}


def _opening(sketch: Sketch) -> dict[str, object]:
    options, defaults = sketch.recipe.options, asdict(Reading())
    given = {key: value for key, value in asdict(options).items() if value != defaults[key]}
    if options.sel:
        given["sel"] = {dim: _selection(each) for dim, each in options.sel.items()}
    if options.base_period:
        given["base_period"] = _selection(options.base_period)
    if isinstance(options.members, dict):  # labels that differ by variable are given by file
        given["members"] = Blank("members")
    if (options.grid or "").startswith(CELLS):
        given["grid"] = Blank("grid")
    if {each.weighting for each in sketch.fields} == {"none"}:
        given["weights"] = None
    elif not _weights_are_automatic(sketch):
        given["weights"] = Blank("weights")
    return given


def _selection(wanted: Choice) -> object:
    """Text where that is read back as the same choice, and otherwise a slice or a list."""
    for text in (choice_text(wanted), choice_text(wanted) + ","):
        if choice(text) == wanted:
            return text
    if "from" in wanted:
        return slice(wanted["from"], wanted["to"])
    return wanted.get("any", [wanted.get("only")])


def _weights_are_automatic(sketch: Sketch) -> bool:
    """Cell areas may have come from another file, which only opening the source again can tell."""
    recipe, words = sketch.recipe, {each.weighting for each in sketch.fields}
    if "given" in words:
        return False
    local = recipe.files and not any("://" in file for file in recipe.files)
    if local and words != {"√cos(latitude)"} and not recipe.options.grid:
        with suppress(InputError, OSError):  # the source has gone
            fields = from_options(recipe.files, recipe.options, "auto", None).fields
            same = fingerprint([each.weights for each in fields]) == recipe.weights
            return same or words == {each.weighting for each in fields}
    return True


def _keywords(analysis: Analysis[AnalysisOptions], result: xr.Dataset) -> dict[str, object]:
    """The options that had an effect and are not defaults."""
    first, *others = (each for each in declared(analysis.options) if each.has_flag)
    # A result of store format 1 records only some of its options, each as an attribute.
    recorded = json.loads(result.attrs["options"]) if "options" in result.attrs else result.attrs
    given: dict[str, object] = {}
    for option in others:
        name, value = option.name, recorded.get(option.name, option.default)
        if OTHER_DATA in option.marks:  # only its name is recorded, and not how it was read
            given[name] = Blank(name, words=True)
        elif value != option.default:
            given[name] = _argument(name, value) if option.type is object else value
    make: Callable[..., AnalysisOptions] = analysis.options
    with suppress(InputError, TypeError):  # a blank may not pass for the real thing
        for name in make(None, **given).idle():
            given.pop(name, None)
    # The input is recorded only where it was something other than the sketch.
    return {first.name: Blank(first.name), **given} if first.name in recorded else given


def _argument(name: str, described: object) -> object:
    """The value of an option that may hold data, from the short text that was kept of it."""
    if not isinstance(described, str):
        return described
    if _STAND_IN.fullmatch(described):
        return Blank(name)
    with suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(described), int | list | tuple | dict):
            return value
    return described
