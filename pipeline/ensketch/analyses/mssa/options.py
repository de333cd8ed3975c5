"""The options of `mssa`."""

from dataclasses import KW_ONLY, dataclass
from math import ceil
from typing import Annotated

from ensketch import checks
from ensketch.framework.options import Count, Fraction, Seed, SourceOptions
from ensketch_storage.errors import InputError


@dataclass(frozen=True)
class MssaOptions(SourceOptions):
    """Find oscillations among the leading space-time modes of lagged windows.

    A window never crosses from one member to the next, or over a gap in time.

    Returns
    -------
    xarray.Dataset
        `period` and `significant` by mode; `oscillation_period` and `patterns` by oscillation.
        `attrs["verdict"]` is "oscillations", "no oscillation", "too short" or "not tested".

    Examples
    --------
    >>> wave = np.sin(np.arange(300)[:, None] * np.pi / 10 + np.arange(8))
    >>> noise = np.random.default_rng(0).standard_normal(wave.shape)
    >>> round(float(es.mssa(wave + noise, 40, 4)["oscillation_period"][0]))
    20
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    window: Annotated[int | None, checks.whole(2)] = None
    """Time steps in a window; about the longest period sought. By default a third of the longest
    run, and at most 60."""
    n_modes: Count = 20
    """Modes to find. An oscillation takes two."""
    _: KW_ONLY
    surrogates: Annotated[int, checks.whole(0)] = 100
    """The most spectra of noise to draw for the Monte Carlo test, which stops once nothing can be
    significant. 0 skips the test."""
    level: Fraction = 0.05
    """The chance that noise without a spectral peak yields any significant mode."""
    seed: Seed = 0
    """Draws the surrogates."""
    refine: bool = True
    """Read the source once, to correct the sketch's leading components. Without, the modes come
    from the sketch alone, as in Seitola, Silén and Järvinen (2015)."""
    maps: bool = True
    """Read the source once, for maps of each oscillation through its cycle."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.surrogates and self.level * (self.surrogates + 1) < 1:
            raise InputError(
                f"level={self.level} needs at least {ceil(1 / self.level) - 1} surrogates, "
                f"not {self.surrogates}."
            )

    def reads_source(self, exact: bool) -> bool:
        return self.maps or (self.refine and not exact)

    def idle(self) -> dict[str, str]:
        untested = {} if self.surrogates else {"level": "surrogates", "seed": "surrogates"}
        return untested | ({} if self.maps or self.refine else {"source": "maps"})
