"""Maps of one variable regressed on the scores of another, or on any index."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec

from ensketch.analyses.regress.options import RegressOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr

P = ParamSpec("P")


def _function(options: Callable[P, RegressOptions]) -> Callable[P, "xr.Dataset"]:
    """The public function, which unlike other analyses may have no sketch to run on."""

    @wraps(public_function(ANALYSIS, options, __name__))
    def function(*args: P.args, **kwargs: P.kwargs) -> "xr.Dataset":
        checked = options(*args, **kwargs)

        from ensketch.analyses.regress.work import home_of, without_sketch
        from ensketch.framework.runner import run

        home = home_of(checked)
        return run(ANALYSIS, replace(checked, sketch=home)) if home else without_sketch(checked)

    return function


ANALYSIS = Analysis(
    name="regress",
    command="regress",
    options=RegressOptions,
    example="pr_*.nc --anomaly month",
    table=Table(
        "mode",
        {
            "explained_variance_ratio": ("variance", ".2%"),
            "significant_area": ("significant area", ".1%"),
            "p_field": ("p of the map", ".2g"),
        },
    ),
    title="Regression",
    guide="A map is the change in the other variable that goes with one standard deviation of a "
    "score. Stippled cells are significant, given memory in time and the number of cells tested.",
    found=lambda result: bool(result["significant_area"].any()),
    by_default=False,
    takes_raw_data=False,
)
regress = _function(RegressOptions)
