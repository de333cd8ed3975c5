"""What an analysis is given: a sketch, and the way back to its source."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.model import Ensemble
from ensketch.framework.axes import LeadingAxes
from ensketch.linalg.centring import Centring
from ensketch.linalg.refining import Reader
from ensketch.sketch.model import Sketch

_FAINT = 1e-9  # the weight that stands in for zero, so that a pole still gets its regression


@dataclass(frozen=True)
class Job:
    sketch: Sketch
    source: Ensemble | None
    """None if it is gone, or if the options do not ask for it."""
    axes: LeadingAxes
    reads: int = 0
    """The reads of the source that it took to make the sketch for this analysis."""

    def maps(self, coefficients: Array, name: str, dim: str) -> dict[str, xr.DataArray]:
        """`Sketch.maps` from this very source, whose read other analyses may share."""
        return replace(self.sketch, source=self.source).maps(coefficients, name, dim)

    def reader(self) -> Reader | None:
        """A reader of the source's centred, weighted anomalies."""
        if self.source is None:
            return None
        weights = self.sketch.weights
        weights = np.where(self.sketch.mask & (weights == 0), _FAINT * weights.max(), weights)
        centring = Centring(len(self.source.samples), self.source.kept, self.source.anomaly)
        return Reader(self.source.matrix, weights, centring)
