"""The command of any analysis: its flags are its options."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Switch, Words, whole
from ensketch.cli.opening import OPENING, Opening
from ensketch.framework.analysis import Analysis
from ensketch.framework.function import parameters_section
from ensketch.framework.options import OTHER_DATA, AnalysisOptions, Option, declared, documentation
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def command_of(analysis: Analysis[AnalysisOptions]) -> Callable[..., int]:
    def command(
        store: str, *files: object, computing: Computing = DEFAULTS, **flags: object
    ) -> int:
        flags |= dict(zip(_other_data(analysis), files, strict=False))
        options = options_from(analysis, store, flags)

        from ensketch.framework.printing import facts_of, text_of
        from ensketch.framework.runner import run
        from ensketch.sketch.format import open_sketch

        with computing.session():
            if not analysis.takes_raw_data:
                options = options_from(analysis, open_sketch(store), flags)
            result: xr.Dataset = run(analysis, options)
        computing.show(facts_of(result, analysis.table), text_of(result, analysis.table))
        return analysis.exit_status(result)

    first, *own = (each for each in declared(analysis.options) if each.has_flag)
    store, _, computing, _ = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(each.name, _KEYWORD, default=each.default, annotation=_flag_type(each))
        for each in own
    ]
    if _other_data(analysis):
        flags[0] = flags[0].replace(kind=store.kind)
        flags.append(inspect.Parameter("opening", _KEYWORD, default=OPENING, annotation=Opening))
    command.__dict__["__signature__"] = inspect.Signature([store, *flags, computing])
    command.__annotations__ = {each.name: each.annotation for each in (store, *flags, computing)}
    texts = documentation(analysis.options)
    helps = {"store": texts[first.name]} | {each.name: texts[each.name] for each in own}
    example = f"Example: `ensketch {analysis.command} tas.zarr {analysis.example}`"
    command.__doc__ = f"{analysis.summary}\n\n{example}\n\n{parameters_section(helps)}"
    return command


def _other_data(analysis: Analysis[AnalysisOptions]) -> list[str]:
    return [each.name for each in declared(analysis.options) if OTHER_DATA in each.marks]


def _flag_type(option: Option) -> object:
    if option.type is object:
        return Words
    if option.type in (int, int | None):
        return Annotated[option.type, Parameter(converter=whole)]
    return Switch if option.default is False else option.type


def options_from(
    analysis: Analysis[AnalysisOptions], data: object, flags: Mapping[str, object]
) -> AnalysisOptions:
    """The checked options. A flag that would have no effect is an error."""
    make: Callable[..., AnalysisOptions] = analysis.options
    flags = dict(flags)
    opening = cast(Opening, flags.pop("opening", OPENING))
    for name in _other_data(analysis):
        flags[name] = partial(opening.open, cast(list[str], flags[name]))
    options = make(data, **flags)
    for name, other in options.idle().items():
        if name in flags:
            cause = f"{_flag(other)}={getattr(options, other)}".lower()
            raise InputError(f"{_flag(name)} has no effect with {cause}; leave it out.")
    return options


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
