"""An analysis is admitted, or refused for lack of memory, before any value is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ensketch.analyses.source import reachable_source
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import as_ensemble
from ensketch.graphs.memory import Need, require
from ensketch.graphs.products import maps_need
from ensketch.planning import sketching_need
from ensketch.projecting import as_sketch, is_sketch
from ensketch.sketch import Sketch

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


def admitted(
    data: object,
    what: str,
    need: Callable[[Shape], Need],
    source: object = None,
    reads_source: bool = False,
) -> tuple[Sketch, Ensemble | None]:
    """The data as a sketch, and its source if that is wanted and still there.

    Raises TooLargeError, which begins with `what`, if the budget does not cover `need`.
    """
    if is_sketch(data):
        sketch = as_sketch(data)
        ensemble = reachable_source(sketch, source) if reads_source else None
        require(need(Shape.of(sketch, ensemble)), what)
        return sketch, ensemble
    raw = as_ensemble(data)
    admit_raw(raw, None, what, need, reads_source)
    sketch = as_sketch(raw)
    return sketch, reachable_source(sketch, source) if reads_source else None


def admit_raw(
    raw: Ensemble, k: int | None, what: str, need: Callable[[Shape], Need], reads_source: bool
) -> None:
    """Require memory to project the data to `k` dimensions (None: exact), and then for `need`."""
    source = raw if reads_source else None
    analysis = need(Shape(raw.n_samples, k or raw.n_features, raw.dtype.itemsize, not k, source))
    sketching = sketching_need(raw, k)
    # What a projection holds in this process, such as labels, it mostly leaves in the sketch.
    both = sketching | analysis + Need(sketching.shared)
    require(both, what, "" if k else "project the data first")
