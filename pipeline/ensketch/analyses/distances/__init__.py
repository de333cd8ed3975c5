"""Distances between members, models or other groups."""

from ensketch.analyses.distances.options import DistanceOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="distances",
    command="distances",
    options=DistanceOptions,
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
