"""The options of `regress`."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from ensketch.framework.options import OTHER_DATA, PYTHON_ONLY, AnalysisOptions, Fraction

if TYPE_CHECKING:
    import xarray as xr

    from ensketch.ensemble.model import Ensemble


@dataclass(frozen=True)
class RegressOptions(AnalysisOptions):
    """Map how another variable goes with each of some scores, and where that is significant.

    Samples are matched by member and time, and the variable is read once. The result is saved
    with the sketch that gave the scores, where there is one.

    Returns
    -------
    xarray.Dataset
        `slope` (per unit of the score), `correlation`, `p_value` and `significant`, each by mode
        and on the variable's grid.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> index = rng.standard_normal(200)
    >>> field = np.outer(index, [2, 0, 0]) + rng.standard_normal((200, 3))
    >>> es.regress(index, field)["significant"].values.tolist()
    [[True, False, False]]
    """

    scores: object
    """A sketch or its path, for the scores saved with it. In Python also scores themselves, or any
    index: a DataArray or pandas object by time and perhaps member, or an array by sample."""
    data: Annotated[object, OTHER_DATA]
    """The variable to map: anything that `open_ensemble` takes."""
    _: KW_ONLY
    of: str = "eof"
    """The saved result whose scores are taken from a sketch, such as forced_response."""
    alpha: Fraction = 0.05
    """The false discovery rate among the cells of a map."""
    sketch: Annotated[object, PYTHON_ONLY] = None
    """The sketch, or its path, with which to save the result, where the scores do not tell."""

    @property
    def input(self) -> object:
        return self.scores if self.sketch is None else self.sketch

    def recipe(self) -> dict[str, object]:
        from ensketch.framework.described import described
        from ensketch.projection.api import is_sketch

        index = {"of": self.of} if is_sketch(self.scores) else {"scores": described(self.scores)}
        return {**index, "data": dict(self.ensemble.rows())["source"], "alpha": self.alpha}

    @cached_property
    def ensemble(self) -> "Ensemble":
        from ensketch.ensemble.opening import as_ensemble

        return as_ensemble(self.data() if callable(self.data) else self.data)

    @cached_property
    def index(self) -> "xr.DataArray":
        from ensketch.analyses.regress.matching import as_index

        return as_index(self.scores, self.of)
