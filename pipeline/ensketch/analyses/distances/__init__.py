"""Distances between members, models or other groups."""

from typing import TYPE_CHECKING

from ensketch.analyses.distances.options import DistanceOptions
from ensketch.framework.analysis import Analysis, Table, Work
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def _work() -> Work[DistanceOptions]:
    from ensketch.analyses.distances import work

    return work


def _figure(result: "xr.Dataset") -> "Figure":
    from ensketch.analyses.distances.figure import plot_distances

    return plot_distances(result)


ANALYSIS = Analysis(
    name="distances",
    command="distances",
    options=DistanceOptions,
    work=_work,
    figure=_figure,
    example="--by member --of series",
    table=Table(
        "group",
        {
            "group": ("group", ""),
            "nearest": ("nearest", ""),
            "nearest_distance": ("at", ".4g"),
            "mean_distance": ("mean distance", ".4g"),
        },
        further_dims=("other",),
    ),
    title="Distances between groups",
    guide="Groups that the tree joins at a small distance are alike. It means little unless the "
    "two halves of the record agree on the distances.",
    by_default=False,
)
distances = public_function(ANALYSIS, DistanceOptions, __name__)
