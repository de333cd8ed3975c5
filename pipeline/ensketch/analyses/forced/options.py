"""The options of `forced_response`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ensketch import checks
from ensketch.framework.options import Fraction, Seed, SourceOptions

MOST_EOFS, MOST_PATTERNS = 128, 32


@dataclass(frozen=True)
class ForcedOptions(SourceOptions):
    """Separate the response that members share from their internal variability.

    The patterns are those that maximise signal to noise (Wills et al. 2020). Members may differ
    in length and by a constant field, which counts as neither signal nor noise.

    Returns
    -------
    xarray.Dataset
        `forced_share` of the variance; `scores(time, mode)` and `patterns(mode, …grid)`, whose
        product summed over modes is the forced response about its time mean; and
        `equivalent_members`, the size of a plain ensemble mean with the same error. There are no
        modes if no forcing is found.

    Examples
    --------
    >>> import xarray as xr
    >>> rng = np.random.default_rng(0)
    >>> warming = np.linspace(0, 3, 80)[:, None] * rng.standard_normal(50)
    >>> noise = rng.standard_normal((4, 80, 50))
    >>> runs = xr.DataArray(warming + noise, dims=("member", "time", "x"))
    >>> es.forced_response(runs)["patterns"].shape
    (1, 50)
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    n_modes: Annotated[int | None, checks.whole(1, MOST_PATTERNS)] = None
    """Patterns to keep, whether or not they are significant. By default, as many as best predict
    members that are held out."""
    _: KW_ONLY
    n_eofs: Annotated[int | None, checks.whole(1)] = None
    """The leading EOFs among which to seek them. By default chosen in the same way, up to 128."""
    alpha: Fraction = 0.01
    """The level of the test that must reject "no forcing" before a pattern is kept."""
    maps: bool = True
    """Read the source once, for the patterns as maps."""
    seed: Seed = 0
    """Draws the unforced ensembles of the test."""

    def reads_source(self, exact: bool) -> bool:
        return self.maps

    def idle(self) -> dict[str, str]:
        return {} if self.maps else {"source": "maps"}
