"""Analogues: the samples that lie nearest to given ones."""

from ensketch.analyses.analogues.options import AnalogueOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="analogues",
    command="analogues",
    options=AnalogueOptions,
    example="--query member=r1 time=1998-01 --n 5 --window 45",
    table=Table(
        "rank",
        {
            "first_analogue": ("analogue of {first_query}", ""),
            "first_distance": ("distance", ".4g"),
        },
        further_dims=("query",),
    ),
    title="Analogues",
    guide="An analogue is good if it lies well below the distance between two samples taken at "
    "random. A curve that is nearly level means that many samples would serve as well as the best.",
    by_default=False,
)
analogues = public_function(ANALYSIS, AnalogueOptions, __name__)
