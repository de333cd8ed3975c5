"""The options of `regimes`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from ensketch import checks
from ensketch.framework.options import Seed, SourceOptions

Method = Literal["auto", "bcm", "kmeans"]


@dataclass(frozen=True)
class RegimesOptions(SourceOptions):
    """Test for regimes, and give each sample's regime, the regimes' maps and their transitions.

    The rows of a plain array are taken for one run.

    Returns
    -------
    xarray.Dataset
        `n_regimes`, `label`, `probability`, `patterns` and `transition`. `label` counts from 0 for
        the commonest regime, and is −1 for an outlier. `attrs["verdict"]` is "regimes" (held-out
        samples confirm a valley), "non-gaussian", "no evidence" (against a Gaussian) or "too few
        samples". `attrs["method"]` names what gave the labels, and `attrs["evidence"]` is
        "confirmed", "significant", "reproducible" or "none".

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((2000, 5))
    >>> x[::3, 0] += 8
    >>> int(es.regimes(x, independent=True)["n_regimes"])
    2
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    n_regimes: Annotated[int | None, checks.whole(1, 50)] = None
    """Return this many, whatever the evidence. `supported` says whether valleys part them all."""
    _: KW_ONLY
    method: Method = "auto"
    """With "bcm", a bank of neurons searches for valleys. "kmeans" clusters the leading EOFs.
    "auto" is "bcm", unless `n_regimes` is given and the search cannot back that many."""
    max_regimes: Annotated[int, checks.whole(2, 50)] = 12
    """Without `n_regimes`, stop at this many. "kmeans" tests every number up to it."""
    n_axes: Annotated[int, checks.whole(1, 256)] = 64
    """Search within this many leading principal axes; fewer if samples are scarce."""
    alpha: Annotated[float, partial(checks.fraction, below=0.5)] = 0.05
    """The level of each test."""
    independent: bool = False
    """The samples are independent draws, and their order means nothing."""
    patterns: bool = True
    """Make composite maps, which takes one pass over the source."""
    seed: Seed = 0
    """Draws the starts of the search and the held-out members."""

    def reads_source(self, exact: bool) -> bool:
        return self.patterns

    def idle(self) -> dict[str, str]:
        fixed = {"max_regimes": "n_regimes"} if self.n_regimes and self.method != "kmeans" else {}
        return fixed | ({} if self.patterns else {"source": "patterns"})
