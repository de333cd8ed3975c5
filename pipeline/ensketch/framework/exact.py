"""The samples themselves, read again from the source and checked against the sketch."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from ensketch.array_types import Array
from ensketch.engine.chosen_rows import ChosenRows, copy_rows
from ensketch.engine.submatrix import followed_by
from ensketch.ensemble.model import Ensemble
from ensketch.kernels.anomaly import Anomaly, AnomalyStep
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_NEARLY_ALL = 0.9  # of the samples; with the rest, they have a checksum and serve any later read
_ROUNDING = 64  # units in the last place by which two projections of one row may differ


def mean_square_scale(sketch: Sketch) -> float:
    """What turns a squared distance between weighted samples into a weighted mean square."""
    return float(1 / np.square(sketch.weights).sum())


def distance_units(sketch: Sketch) -> dict[str, str]:
    """The attribute `units` of a distance, unless the variables have none in common."""
    units = {each.attrs.get("units", "") for each in sketch.fields}
    return {"units": units.pop()} if len(units) == 1 and all(units) else {}


@dataclass
class ExactSamples:
    """The sketch's samples on the grid. Those of `new` are numbered after them."""

    sketch: Sketch
    source: Ensemble
    new: Ensemble | None = None
    """From `Sketch.conform`, with its empty samples not among those kept."""
    samples_read: int = 0
    """Over all passes so far."""
    _latest: tuple[Array, ChosenRows] | None = None
    _scratch: ExitStack = field(default_factory=ExitStack)

    def read(self, samples: Array, witnesses: Array) -> ChosenRows:
        """The ascending `samples`, good until the next read. Part of the last is not read anew."""
        if self._latest is None or not np.isin(samples, self._latest[0]).all():
            self.close()
            most = len(samples) > _NEARLY_ALL * len(witnesses)
            wanted = np.arange(len(witnesses)) if most else samples
            self._latest = wanted, self._checked(wanted, witnesses)
        held, rows = self._latest
        return rows if len(held) == len(samples) else rows.part(np.searchsorted(held, samples))

    def close(self) -> None:
        self._latest = None
        self._scratch.close()

    def _checked(self, samples: Array, witnesses: Array) -> ChosenRows:
        """The samples from the source, which must be as it was.

        A part of the source has no checksum. So the samples are projected again, and must give
        their `witnesses`: `witnesses_of` the sketch, with a row for every sample.
        """
        matrix, rows, anomaly = self.source.matrix, self.source.kept, self.source.anomaly
        if self.new is not None:
            rows = np.r_[rows, matrix.n_rows + self.new.kept]
            matrix = followed_by(matrix, self.new.matrix)
            if anomaly and self.new.anomaly:
                anomaly = anomaly.beside(self.new.anomaly)
            elif anomaly:
                anomaly = _extended(anomaly, self.sketch.design(self.new))
        if self.new is None and len(samples) == matrix.n_rows and matrix.digest:
            self.samples_read += len(samples)  # all of the source, which has a checksum
            return copy_rows(matrix, rows, self._scratch, anomaly).rows
        sketch = self.sketch
        found = copy_rows(matrix, rows[samples], self._scratch, anomaly, sketch.operator.kernel)
        self.samples_read += found.rows_read
        changes = np.linalg.norm(found.witnesses - witnesses[samples], axis=1)
        rounding = np.finfo(sketch.dtype).eps * found.sizes + sketch.facts.rounding
        summands = matrix.n_columns / sketch.k  # of each component, whose errors add up
        if not (changes <= (_ROUNDING + np.sqrt(summands)) * rounding).all():
            raise InputError(
                matrix.if_changed
                or f"The values of the source ({sketch.fields[0].grid.origin}) have changed since "
                "it was sketched; project it again."
            )
        return found.rows


def _extended(anomaly: Anomaly, design: sparse.csr_array) -> Anomaly:
    """With further rows, which take their `design` of the climatology and no part in its fit."""
    steps, start = [], 0
    for step in anomaly.steps:
        own = design[:, start : (start := start + step.design.shape[1])]
        lower = (step.design, own), (step.basis, sparse.csr_array(own.shape))
        steps.append(AnomalyStep(*(sparse.vstack(pair, format="csr") for pair in lower)))
    return Anomaly(steps)
