"""Which samples of different members are of one time."""

import numpy as np

from ensketch.array_types import Array
from ensketch.framework.unstacking import shared_times
from ensketch.sketch.model import Sketch


def moments_of(sketch: Sketch) -> Array:
    """A number for each sample's time, from 0 in order; without times, its place in its series.

    Members may stamp one day, month or year differently.
    """
    times = sketch.coords.get("valid_time", sketch.coords.get("time"))
    if times is None:
        _, first, run = np.unique(sketch.series, return_index=True, return_inverse=True)
        return np.asarray(np.arange(sketch.n_samples) - first[run])
    return shared_times(times.values, sketch.series)
