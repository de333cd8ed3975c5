"""A few members that span the ensemble."""

from typing import TYPE_CHECKING

from ensketch.analyses.representatives.options import RepresentativeOptions
from ensketch.framework.analysis import Analysis, Table, Work
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def _work() -> Work[RepresentativeOptions]:
    from ensketch.analyses.representatives import work

    return work


def _figure(result: "xr.Dataset") -> "Figure":
    from ensketch.analyses.representatives.figure import plot_representatives

    return plot_representatives(result)


ANALYSIS = Analysis(
    name="representatives",
    command="representatives",
    options=RepresentativeOptions,
    work=_work,
    figure=_figure,
    example="--n 5 --of series",
    table=Table(
        "rank",
        {"chosen": ("chosen", ""), "weight": ("stands for", ".0%")},
        further_dims=("group",),
    ),
    title="Representatives",
    guide="Each point is a group, placed so that distances are kept as far as a plane allows. "
    "A line joins it to the representative that stands for it.",
    by_default=False,
)
representatives = public_function(ANALYSIS, RepresentativeOptions, __name__)
