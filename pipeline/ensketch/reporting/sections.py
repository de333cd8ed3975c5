"""A report's results and their figures, which may be drawn while other analyses still run."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, cast

import xarray as xr

from ensketch.analyses import catalogue
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions
from ensketch.reporting.leftovers import Shares, shares
from ensketch.sketch.model import Sketch

if TYPE_CHECKING:
    from ensketch.figures.sheet import Sheet

_LEAST_VALUES = 4_000_000  # the analyses of a smaller sketch are over before a figure is
_DRAWING_BYTES = 250_000_000  # matplotlib, a canvas, and the rows for `shares`
_RESULT_COLUMNS = 200  # in float64, for each cell and each sample


@dataclass(frozen=True)
class Section:
    topic: Analysis[AnalysisOptions]
    result: xr.Dataset
    png: bytes | None
    """None for the audit of an exact sketch, which needs no figure."""


class Sections(ExitStack):
    """Makes the parts of a sketch's report: on demand or, after `start_early`, on a thread."""

    def __init__(self, sketch: Sketch) -> None:
        super().__init__()
        self.sketch = sketch
        self.shares: Callable[[], Shares] = cache(partial(shares, sketch))
        self._pool: ThreadPoolExecutor | None = None
        self._begun: dict[str, Future[Section]] = {}

    def start_early(self, room: int) -> None:
        """Begin with what a run leaves as it is, if that pays and `room` bytes are enough."""
        sketch = self.sketch
        size = _DRAWING_BYTES + 8 * _RESULT_COLUMNS * (len(sketch.mask) + sketch.n_samples)
        if size <= room and sketch.n_samples * sketch.k >= _LEAST_VALUES:
            sketch.labels.with_dates  # noqa: B018  (making them sets the warning filters)
            self._pool = ThreadPoolExecutor(1)
            self.callback(self._pool.shutdown, cancel_futures=True)
            self.shares = self._pool.submit(self.shares).result
            for topic in catalogue():
                if not topic.in_run and topic.name in sketch.results:
                    self.begin(topic, sketch.load(topic.name))

    def begin(self, topic: Analysis[AnalysisOptions], result: xr.Dataset) -> None:
        """Tell that this is the result which the sketch now holds."""
        if self._pool:
            self._begun[topic.name] = self._pool.submit(self._drawn, topic, result)

    def all(self) -> list[Section]:
        """One for each result that the sketch holds."""
        present = self.sketch.results
        return [self._section(each) for each in catalogue() if each.name in present]

    def _section(self, topic: Analysis[AnalysisOptions]) -> Section:
        if self._pool is None:
            return self._drawn(topic, self.sketch.load(topic.name))
        if topic.name not in self._begun:  # matplotlib is not safe for a second thread
            self.begin(topic, self.sketch.load(topic.name))
        return self._begun[topic.name].result()

    def _drawn(self, topic: Analysis[AnalysisOptions], result: xr.Dataset) -> Section:
        shown = topic.in_run or not self.sketch.exact
        return Section(topic, result, cast("Sheet", topic.figure(result)).png() if shown else None)
