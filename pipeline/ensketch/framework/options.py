"""An analysis's options: a dataclass whose fields carry their own checks and documentation.

The function's docstring, the flags, the run file and the recipe are all made from it. Like every
module that declares an analysis, this one imports no large library, so that `--help` is quick.
"""

import ast
import inspect
from collections import ChainMap
from dataclasses import MISSING, dataclass, fields
from functools import cache
from itertools import pairwise
from typing import Annotated, Literal, TypeAlias, get_args, get_origin

from ensketch import checks
from ensketch.aliases import Memory

Count: TypeAlias = Annotated[int, checks.whole(1)]
Seed: TypeAlias = Annotated[int, checks.whole(0)]
Fraction: TypeAlias = Annotated[float, checks.fraction]

PYTHON_ONLY = "Python only"
"""Marks an option that has no flag, and no place in the recipe."""
OTHER_DATA = "other data"
"""Marks a second input. A command takes its files after the sketch, with the flags for reading
them, and gives the option a function that opens them."""


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """A subclass's first field is its input, and its docstring is that of its function."""

    save: bool = True
    """Keep the result with the sketch. If that fails, the summary says so."""
    workers: Annotated[int | None, PYTHON_ONLY] = None
    """How many tasks run at once."""
    memory: Annotated[Memory, PYTHON_ONLY] = None
    """The budget for the whole process, such as "4GB"."""

    def __post_init__(self) -> None:
        for option in declared(type(self)):
            object.__setattr__(self, option.name, option.checked(getattr(self, option.name)))

    @property
    def input(self) -> object:
        return getattr(self, declared(type(self))[0].name)

    def reads_source(self, exact: bool) -> bool:
        """Whether the analysis wants the data behind a sketch that is `exact`, or is not."""
        return False

    def idle(self) -> dict[str, str]:
        """The options that have no effect as the others are set, each with the one to blame."""
        return {}

    def recipe(self) -> dict[str, object]:
        """The options that decide the result."""
        shared = {field.name for field in fields(SourceOptions)}
        own = (each for each in declared(type(self))[1:] if each.has_flag)
        return {each.name: getattr(self, each.name) for each in own if each.name not in shared}


@dataclass(frozen=True, kw_only=True)
class SourceOptions(AnalysisOptions):
    source: object = None
    """Where the sketch's source is now, if it has moved."""

    def reads_source(self, exact: bool) -> bool:
        return True


@dataclass(frozen=True)
class Option:
    name: str
    type: object
    default: object
    marks: tuple[object, ...]
    """Checks and `PYTHON_ONLY`, from its `Annotated` type."""

    @property
    def has_flag(self) -> bool:
        return PYTHON_ONLY not in self.marks

    def checked(self, value: object) -> object:
        if value is None and self.default is None:
            return None
        for kind in (self.type, *get_args(self.type)):
            if get_origin(kind) is Literal and (kind is self.type or self.default is None):
                checks.one_of(self.name, value, get_args(kind))
        for check in filter(callable, self.marks):
            value = check(self.name, value)
        return bool(value) if self.type is bool else value


def declared(options: type[AnalysisOptions]) -> list[Option]:
    """The input, the analysis's own options, and then those that all share."""
    shared = [field.name for field in fields(SourceOptions)]
    found = []
    for field in sorted(fields(options), key=lambda field: field.name in shared):
        kind, *marks = get_args(field.type) if get_origin(field.type) is Annotated else [field.type]
        default = inspect.Parameter.empty if field.default is MISSING else field.default
        found.append(Option(field.name, kind, default, tuple(marks)))
    return found


def documentation(options: type[AnalysisOptions]) -> dict[str, str]:
    """The text below each field, which Python itself does not keep."""
    return dict(ChainMap(*map(_texts_in, options.__mro__[:-1])))


@cache
def _texts_in(owner: type) -> dict[str, str]:
    (definition,), texts = ast.parse(inspect.getsource(owner)).body, {}
    assert isinstance(definition, ast.ClassDef)
    for field, below in pairwise(definition.body):
        match field, below:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts
