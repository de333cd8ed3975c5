"""The public function of an analysis, with the signature and documentation of its options."""

import inspect
from collections.abc import Callable
from textwrap import indent
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions, declared, documentation

if TYPE_CHECKING:
    import xarray as xr

Own = TypeVar("Own", bound=AnalysisOptions)
P = ParamSpec("P")


def public_function(
    analysis: Analysis[Own], options: Callable[P, Own], module: str
) -> Callable[P, "xr.Dataset"]:
    """`options` repeats the analysis's own, which shows the signature to type checkers."""

    def function(*args: P.args, **kwargs: P.kwargs) -> "xr.Dataset":
        signature.bind(*args, **kwargs)  # for an error that does not name the dataclass
        checked = options(*args, **kwargs)

        from ensketch.framework.runner import run

        return run(analysis, checked)

    own, given = declared(analysis.options), inspect.signature(options).parameters
    parameters = [given[each.name].replace(annotation=each.type) for each in own]
    signature = inspect.Signature(parameters, return_annotation="xarray.Dataset")
    texts = documentation(analysis.options)
    head, returns, rest = inspect.cleandoc(options.__doc__ or "").partition("Returns\n")
    section = parameters_section({each.name: texts[each.name] for each in own})
    function.__doc__ = f"{head.rstrip()}\n\n{section}\n\n{returns}{rest}"
    function.__name__ = function.__qualname__ = analysis.name
    function.__module__ = module
    function.__dict__["__signature__"] = signature
    return function


def parameters_section(texts: dict[str, str]) -> str:
    entries = (f"{name}\n{indent(text, '    ')}" for name, text in texts.items())
    return "\n".join(["Parameters", "----------", *entries])
