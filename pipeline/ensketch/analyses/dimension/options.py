"""The options of `correlation_dimension`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ensketch import checks
from ensketch.framework.options import AnalysisOptions, Count, Seed


@dataclass(frozen=True)
class DimensionOptions(AnalysisOptions):
    """Estimate the attractor's dimension from the share of pairs within each radius.

    A sketch and its unprojected data share one ladder of radii.

    Returns
    -------
    xarray.Dataset
        `correlation_sum` and `local_slope` by radius, and `dimension`. That is NaN where there is
        no scaling range or the samples are too few for the slope; the summary says which.

    Examples
    --------
    >>> round(float(es.correlation_dimension(es.lorenz63(4000))["dimension"]))
    2
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    _: KW_ONLY
    theiler: Annotated[int | None, checks.whole(0)] = None
    """Pairs from one member that are at most this many samples apart are left out. By default,
    twice the time over which the samples decorrelate, and 0 if they are independent."""
    pairs: Count = 5_000_000_000
    """If there are more pairs than this, about this many are drawn at random."""
    seed: Seed = 0
    """Draws those pairs."""
