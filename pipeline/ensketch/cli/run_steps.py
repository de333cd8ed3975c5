"""The analyses of a run. Each is its own command, parsed early and skipped if already done."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cyclopts import App, CycloptsError

from ensketch.analyses import catalogue
from ensketch.cli.analysis import command_of, options_from
from ensketch.cli.computing import as_json
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    from ensketch.reporting.sections import Sections
    from ensketch.sketch.model import Sketch

ANALYSES = {each.command: each for each in catalogue() if each.in_run}

Shown = dict[str, Any]
"""The `facts` and the `text` that a step prints."""


@dataclass(frozen=True)
class Step:
    analysis: Analysis[AnalysisOptions]
    flags: dict[str, object]
    asked_for: bool

    @property
    def name(self) -> str:
        return self.analysis.command

    def earlier(self, sketch: "Sketch") -> Shown | None:
        """What it showed last time, if its result is still the one that was saved then."""
        assert sketch.store
        noted = sketch.store.notes.read(f"run/{self.name}")
        return dict(noted) if noted and noted["made"] == self._made(sketch) else None

    def run(self, report: "Sections | None", sketch: "Sketch") -> Shown | InputError:
        """An error is returned, since it must not cost a batch job the other analyses."""
        from ensketch.framework.printing import facts_of, text_of
        from ensketch.framework.runner import run

        assert sketch.store
        try:
            # A copy of the sketch, which lets go of the result.
            result = run(self.analysis, self.options(own := replace(sketch, recent={})))
        except InputError as error:
            return error.with_traceback(None)
        facts = json.loads(as_json(facts_of(result, self.analysis.table)))
        shown = {"facts": facts, "text": text_of(result, self.analysis.table)}
        if "not_saved" not in facts:
            sketch.store.notes.write(f"run/{self.name}", shown | {"made": self._made(sketch)})
            if report and self.analysis.name in own.recent:
                report.begin(self.analysis, result)
        return shown

    def options(self, sketch: "Sketch") -> AnalysisOptions:
        return options_from(self.analysis, sketch, self.flags)

    def _made(self, sketch: "Sketch") -> list[object]:
        assert sketch.saved
        return [json.loads(as_json(self.flags)), sketch.saved.version(self.analysis.name)]


def run_steps(
    steps: Sequence[Step], sketch: "Sketch", report: "Sections | None"
) -> tuple[dict[str, Shown], list[str]]:
    """What each step shows, by its name, and why any that was asked for failed."""
    from ensketch.framework.together import together

    outcomes: dict[str, Shown | InputError | None] = {s.name: s.earlier(sketch) for s in steps}
    missing = [step for step in steps if not outcomes[step.name]]
    wanted = [(s.analysis, s.options(sketch), partial(s.run, report)) for s in missing]
    found = together(sketch, wanted, report.start_early if report else None)
    outcomes |= {step.name: each for step, each in zip(missing, found, strict=True)}
    done, failures = {}, []
    for step in steps:
        if isinstance(outcome := outcomes[step.name], dict):
            done[step.name] = outcome
        elif step.asked_for or type(outcome) is not InputError:
            failures.append(f"{step.name} failed: {outcome}")
        else:
            done[step.name] = {"facts": {"skipped": str(outcome)}, "text": f"Skipped: {outcome}"}
    return done, failures


def chosen(analyses: Sequence[str] | None) -> list[str]:
    usual = [name for name, each in ANALYSES.items() if each.by_default]
    return [name.strip() for text in analyses or usual for name in text.split(",")]


def steps_of(analyses: Sequence[str] | None, options: Sequence[str] | None) -> list[Step]:
    """From --analyses and --option. A mistake in either is an error before any work is done."""
    names = chosen(analyses)
    if unknown := [name for name in names if name not in (*ANALYSES, "none")]:
        raise InputError(f"The analyses are {', '.join(ANALYSES)} or none, not {unknown[0]!r}.")
    flags: dict[str, dict[str, str]] = {name: {} for name in ANALYSES}
    for option in options or ():
        target, equals, value = option.partition("=")
        name, dot, key = target.partition(".")
        if not (equals and dot and name in ANALYSES):
            raise InputError(f"--option takes ANALYSIS.FLAG=VALUE, not {option!r}.")
        if name not in names:
            raise InputError(f"{option} is for {name}, which is not among the analyses to run.")
        flags[name][key.strip().replace("_", "-")] = value
    return [
        _parsed(name, given, asked_for=bool(analyses or given))
        for name, given in flags.items()
        if name in names
    ]


def _parsed(name: str, given: Mapping[str, str], asked_for: bool) -> Step:
    words = ["STORE", *(f"--{key}={value}" for key, value in given.items())]
    parser = App(default_command=command_of(ANALYSES[name]))
    try:
        bound = parser.parse_args(words, exit_on_error=False, print_error=False)[1]
    except CycloptsError as error:
        raise InputError(f"In the options of {name}: {error}") from None
    flags = dict(list(bound.arguments.items())[1:])
    if flags.pop("computing", None):
        raise InputError(f"Workers, memory and clusters are set for the whole run, not for {name}.")
    if not options_from(ANALYSES[name], None, flags).save:
        raise InputError(f"A run saves its results for the report, so {name} takes no save=false.")
    return Step(ANALYSES[name], flags, asked_for)
