"""The analyses of a run. Each is its own command, parsed early and skipped if already done."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING, Any

from cyclopts import CycloptsError

from ensketch.cli.computing import Computing, as_json
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    from ensketch.sketch import Sketch

# The command, and the group in which it saves its result.
ANALYSES = {
    "eof": "eof",
    "mssa": "mssa",
    "dimension": "correlation_dimension",
    "bcm": "bcm",
    "regimes": "regimes",
}


@dataclass(frozen=True, kw_only=True)
class _WithinRun(Computing):
    """Uses the run's own resources, and keeps what the command would have printed."""

    shown: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def session(self) -> Iterator[None]:
        yield

    def show(self, facts: Mapping[str, Any], text: str) -> None:
        self.shown.update(facts=json.loads(as_json(facts)), text=text)


@dataclass(frozen=True)
class Step:
    name: str
    command: Callable[..., Any]
    options: dict[str, Any]
    asked_for: bool

    def run(self, sketch: "Sketch", url: str, source: Sequence[str]) -> dict[str, Any]:
        """Its `facts` and `text`: those of last time, if the result is still the one saved then."""
        assert sketch.store and sketch.saved
        notes, version = sketch.store.notes, sketch.saved.version
        note, group = f"run/{self.name}", ANALYSES[self.name]
        options = json.loads(as_json(self.options))
        earlier = notes.read(note)
        if earlier and earlier["made"] == [options, version(group)]:
            return dict(earlier)
        within = _WithinRun()
        # The store knows its source only without credentials.
        where = {"source": list(source)} if "source" in signature(self.command).parameters else {}
        self.command(url, **(where | self.options), computing=within)
        if "not_saved" not in within.shown["facts"]:
            notes.write(note, within.shown | {"made": [options, version(group)]})
        return within.shown


def steps_of(analyses: Sequence[str] | None, options: Sequence[str] | None) -> list[Step]:
    """From --analyses and --option. A mistake in either is an error before any work is done."""
    names = [name.strip() for text in analyses or ANALYSES for name in text.split(",")]
    flags: dict[str, dict[str, str]] = {name: {} for name in ANALYSES}
    for option in options or ():
        target, equals, value = option.partition("=")
        name, dot, key = target.partition(".")
        if not (equals and dot and name in ANALYSES):
            raise InputError(
                f"--option takes ANALYSIS.KEY=VALUE, as in eof.n-modes=5, not {option!r}."
            )
        flags[name][key.strip().replace("_", "-")] = value
    if unknown := [name for name in names if name not in (*ANALYSES, "none")]:
        raise InputError(f"The analyses are {', '.join(ANALYSES)} or none, not {unknown[0]!r}.")
    steps = [
        _parsed(name, given, asked_for=bool(analyses or given))
        for name, given in flags.items()
        if given or name in names
    ]
    return [step for step in steps if step.name in names]


def _parsed(name: str, flags: Mapping[str, str], asked_for: bool) -> Step:
    from ensketch.cli.app import app

    words = [name, "STORE", *(f"--{key}={value}" for key, value in flags.items())]
    try:
        command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise InputError(f"In the options of {name}: {error}") from None
    options = dict(list(bound.arguments.items())[1:])
    if options.pop("computing", None):
        raise InputError(f"Workers, memory and clusters are set for the whole run, not for {name}.")
    return Step(name, command, options, asked_for)
