"""Which samples of different members are of one time."""

import numpy as np
import pandas as pd
import xarray as xr

from ensketch.array_types import Array
from ensketch.sketch.model import Sketch


def moments_of(sketch: Sketch) -> Array:
    """A number for each sample's time, from 0 in order; without times, its place in its series.

    Members may stamp one month, or one year, on different days.
    """
    times = sketch.coords.get("valid_time", sketch.coords.get("time"))
    if times is None:
        _, first, run = np.unique(sketch.series, return_index=True, return_inverse=True)
        return np.asarray(np.arange(sketch.n_samples) - first[run])
    codes, distinct = pd.factorize(times.values, sort=True)
    dates = getattr(xr.DataArray(distinct), "dt", None)
    unit = sketch.time_step[1] if sketch.time_step else ""
    if dates is not None and hasattr(dates, "year") and unit in ("months", "years"):
        periods = dates.year.values * 12 + (dates.month.values if unit == "months" else 0)
        codes = np.unique(periods, return_inverse=True)[1][codes]
    return np.asarray(codes)
