"""The options of `eof`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from ensketch import checks
from ensketch.framework.options import Count, Fraction, SourceOptions

GUIDING_K = 512
"""A sketch of this size guides the refinement well."""


@dataclass(frozen=True)
class EofOptions(SourceOptions):
    """Find the leading EOFs as maps on the grid, with their scores and variances.

    If the sketch's source is gone there are no maps, and scores come from the sketch alone.

    Returns
    -------
    xarray.Dataset
        `explained_variance_ratio`, `components`, `regression` and `scores`, by mode. With `by`,
        also `member_components` and `member_variance_ratio`.

    Examples
    --------
    >>> modes = es.eof(es.lorenz63(500, d=40), n_modes=2)
    >>> modes["scores"].shape
    (500, 2)
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    n_modes: Count = 10
    """Modes to find. There are fewer if the data's rank is lower."""
    _: KW_ONLY
    rotate: Literal["varimax"] | None = None
    """Rotate the `n_modes` EOFs, so that each is concentrated in fewer cells."""
    by: Literal["member"] | None = None
    """Find each member's own modes too, matched and signed to the pooled ones."""
    refine: bool = True
    """Refine against the source. Without, scores come from the sketch, and maps and variances
    from one read, as in Seitola et al. (2014)."""
    tolerance: Fraction = 5e-4
    """Refine until each variance's relative error, and each map's 1 − correlation with the exact
    map, are estimated to be below this."""
    max_reads: Annotated[int, checks.whole(3)] = 12
    """Stop after this many reads of the source even so; `converged` is then 0. One step is
    always finished."""

    def idle(self) -> dict[str, str]:
        return {} if self.refine or self.by else {"tolerance": "refine", "max_reads": "refine"}
