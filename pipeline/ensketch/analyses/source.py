"""The way back from a sketch to its source, for maps and for analyses that refine."""

from typing import Any

import numpy as np

from ensketch.ensemble.model import Ensemble
from ensketch.graphs.refining import Reader
from ensketch.kernels.centring import Centring
from ensketch.sketch import Sketch, SourceMissing

_FAINT = 1e-9  # the weight that stands in for zero, so that a pole still gets its regression


def reachable_source(sketch: Sketch, source: Any) -> Ensemble | None:
    """The sketch's source, or None if it is gone and the caller named no other place."""
    try:
        return sketch.ensemble(source)
    except SourceMissing:
        if source is not None:
            raise
        return None


def source_reader(sketch: Sketch, source: Any) -> Reader | None:
    """A reader of the sketch's centred, weighted anomalies, or None if its source is gone."""
    ensemble = reachable_source(sketch, source)
    if ensemble is None:
        return None
    weights = sketch.weights
    weights = np.where(sketch.mask & (weights == 0), _FAINT * weights.max(), weights)
    centring = Centring(len(ensemble.samples), ensemble.kept, ensemble.anomaly)
    return Reader(ensemble.matrix, weights, centring)
