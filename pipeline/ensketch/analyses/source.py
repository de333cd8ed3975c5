"""The way back from a sketch to its source, for analyses that refine."""

from typing import Any

import numpy as np

from ensketch.analyses.arguments import reachable_source
from ensketch.graphs.refining import Reader
from ensketch.kernels.centring import Centring
from ensketch.sketch import Sketch

_FAINT = 1e-9  # the weight that stands in for zero, so that a pole still gets its regression


def source_reader(sketch: Sketch, source: Any) -> Reader | None:
    """A reader of the sketch's centred, weighted anomalies, or None if its source is gone."""
    ensemble = reachable_source(sketch, source)
    if ensemble is None:
        return None
    weights = sketch.weights
    weights = np.where(sketch.mask & (weights == 0), _FAINT * weights.max(), weights)
    centring = Centring(len(ensemble.samples), ensemble.kept, ensemble.anomaly)
    return Reader(ensemble.matrix, weights, centring)
