"""The correlation dimension of an attractor."""

from typing import TYPE_CHECKING

from ensketch.analyses.dimension.options import DimensionOptions
from ensketch.framework.analysis import Analysis, Table, Work
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def _work() -> Work[DimensionOptions]:
    from ensketch.analyses.dimension import work

    return work


def _figure(result: "xr.Dataset") -> "Figure":
    from ensketch.analyses.dimension.figure import plot_dimension

    return plot_dimension(result)


ANALYSIS = Analysis(
    name="correlation_dimension",
    command="dimension",
    options=DimensionOptions,
    work=_work,
    figure=_figure,
    example="--theiler 12",
    table=Table(footer="Counted {pairs:,} pairs, with a Theiler window of {theiler}."),
    title="Attractor dimension",
    guide="The dimension counts the variables needed to describe the system's states. It can be "
    "read only where the slope, on the right, stays level over a range of radii (distances).",
    found=lambda result: bool(result["dimension"].notnull()),
)
correlation_dimension = public_function(ANALYSIS, DimensionOptions, __name__)
