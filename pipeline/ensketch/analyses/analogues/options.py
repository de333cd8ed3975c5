"""The options of `analogues`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ensketch import checks
from ensketch.framework.described import described
from ensketch.framework.options import Count, SourceOptions


@dataclass(frozen=True)
class AnalogueOptions(SourceOptions):
    """Find the samples nearest to given maps, to samples of the sketch, or to every sample.

    The sketch proposes as many candidates as its ε requires, and those are read from the source
    and ranked on exact distances. Without the source, the ranking is the sketch's.

    Returns
    -------
    xarray.Dataset
        `index` (a row of the sketch) and `distance` (the area-weighted root-mean-square
        difference) by query and rank, with each analogue's member and time. `certain` says for
        each query whether ε rules out every sample that was not compared exactly.

    Examples
    --------
    >>> states = es.lorenz63(500, d=40)
    >>> es.analogues(states, states[7], n=3)["index"].values[0, 0].item()
    7
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    query: object = None
    """Maps, as `Sketch.transform` takes them; or rows of the sketch, by number or by label, as in
    `{"member": "r1", "time": "1998-01"}` (`--query member=r1 time=1998-01`). By default, every
    sample."""
    n: Count = 10
    """Analogues for each query. There are fewer if some query has fewer samples to choose from."""
    _: KW_ONLY
    exclude: Annotated[int | None, checks.whole(0)] = None
    """For a query that is a sample, leave out those of its own member that are at most this many
    time steps away. By default half a year or, if that is less, a tenth of the record; at least 1
    where there are times. A sample is never its own analogue."""
    window: Annotated[int | None, checks.whole(0, 183)] = None
    """Take analogues only from within this many days of the query's day of the year."""
    candidates: Annotated[int | None, checks.whole(1)] = None
    """Compare at most this many samples exactly for each query, even if its list is then not
    certain."""
    own_climatology: bool = False
    """Take the anomalies of maps from their own climatology, and not from the sketch's, as for
    observations against a model with a bias."""
    maps: bool = True
    """Read the candidates' maps from the source. Without, the ranking is the sketch's."""

    def reads_source(self, exact: bool) -> bool:
        return self.maps  # even an exact sketch is rounded, which could swap a near tie

    def idle(self) -> dict[str, str]:
        return {} if self.maps else {"candidates": "maps"}

    def recipe(self) -> dict[str, object]:
        return super().recipe() | {"query": described(self.query)}
