"""A few members that span the ensemble."""

from ensketch.analyses.representatives.options import RepresentativeOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="representatives",
    command="representatives",
    options=RepresentativeOptions,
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
