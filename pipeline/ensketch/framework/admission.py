"""An analysis is admitted, or refused for lack of memory, before any value is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

from ensketch.engine.budget import scratch_folder
from ensketch.engine.memory import GUIDING_SKETCH, Need, require
from ensketch.engine.products import maps_need
from ensketch.ensemble.masks import survey_passes
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import as_ensemble
from ensketch.framework.axes import LeadingAxes
from ensketch.framework.job import Job
from ensketch.framework.options import AnalysisOptions
from ensketch.linalg.refining import is_small
from ensketch.projection.api import as_sketch, is_sketch, project
from ensketch.projection.plan import sketching_need
from ensketch.sketch.model import Sketch
from ensketch.sketch.preparation import SourceMissing

_LABEL_BYTES = 150  # to encode the coordinates of one sample
_COPIES = 3  # of a result: itself, its encoded chunks, and the buffers between them


@dataclass(frozen=True)
class Shape:
    """The sketch that an analysis will have, and the source if it will read that."""

    n: int
    k: int
    itemsize: int
    exact: bool
    source: Ensemble | None

    @classmethod
    def of(cls, sketch: Sketch, source: Ensemble | None) -> Self:
        return cls(sketch.n_samples, sketch.k, sketch.dtype.itemsize, sketch.exact, source)

    @property
    def cells(self) -> int:
        """Columns of the source, or 0 if it is not read."""
        return self.source.matrix.n_columns if self.source else 0

    def maps_need(self, count: int) -> Need:
        """For `Sketch.maps` of so many columns."""
        return maps_need(self.source.matrix, count) if self.source else Need()

    def result_need(self, per_sample: float, per_component: float, maps: float) -> Need:
        """To hold and save a result with so many float64 values along each kind of axis."""
        values = per_sample * self.n + per_component * self.k + maps * self.cells
        return Need(_COPIES * 8 * values + _LABEL_BYTES * self.n)


@contextmanager
def admitted(
    options: AnalysisOptions, what: str, need: Callable[[Shape], Need], k: int | None
) -> Iterator[Job]:
    """The input as a sketch, with its source if that is wanted and still there.

    Unprojected data is kept exact, or sketched to `k` dimensions where that is cheaper. Raises
    TooLargeError, which begins with `what`, if the budget does not cover `need`.
    """
    data = options.input
    if is_sketch(data):
        sketch = as_sketch(data)
        source = _source(sketch, options)
        require(need(Shape.of(sketch, source)), what)
        yield Job(sketch, source, LeadingAxes(sketch, what, options.save))
        return
    raw = as_ensemble(data)
    k = k if k and k < raw.n_features else None
    source = raw if options.reads_source(exact=not k) else None
    analysis = need(Shape(raw.n_samples, k or raw.n_features, raw.dtype.itemsize, not k, source))
    sketching = sketching_need(raw, k)
    # What a projection holds in this process, such as labels, it mostly leaves in the sketch.
    both = sketching | analysis + Need(sketching.shared)
    require(both, what, "" if k else "project the data first")
    with sketch_of(raw, k) as sketch:
        mask_changed = bool(sketch.facts.findings.dropped_cells)
        reads, axes = 1 + len(survey_passes(raw)) + mask_changed, LeadingAxes(sketch, what, False)
        yield Job(sketch, _source(sketch, options), axes, reads)


@contextmanager
def sketch_of(data: object, k: int | None) -> Iterator[Sketch]:
    """A sketch as it is. Other data is kept exact, or sketched to `k` where that is cheaper."""
    raw = None if is_sketch(data) else as_ensemble(data)
    if raw is None or k is None or k >= raw.n_features or is_small(raw.matrix):
        yield as_sketch(raw or data)
        return
    small = GUIDING_SKETCH.holds(raw.n_samples * k * raw.dtype.itemsize)
    with nullcontext() if small else scratch_folder() as folder:
        yield project(raw, k=k, audit=False, store=folder)


def _source(sketch: Sketch, options: AnalysisOptions) -> Ensemble | None:
    """None if it is not wanted, or is gone and the caller named no other place."""
    moved = getattr(options, "source", None)
    try:
        return sketch.ensemble(moved) if options.reads_source(sketch.exact) else None
    except SourceMissing:
        if moved is not None:
            raise
        return None
