"""The correlation dimension of an attractor."""

from ensketch.analyses.dimension.options import DimensionOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="correlation_dimension",
    command="dimension",
    options=DimensionOptions,
    example="--theiler 12",
    table=Table(footer="Counted {pairs:,} pairs, with a Theiler window of {theiler}."),
    title="Attractor dimension",
    guide="The dimension counts the variables needed to describe the system's states. It can be "
    "read only where the slope, on the right, stays level over a range of radii (distances).",
    found=lambda result: bool(result["dimension"].notnull()),
)
correlation_dimension = public_function(ANALYSIS, DimensionOptions, __name__)
