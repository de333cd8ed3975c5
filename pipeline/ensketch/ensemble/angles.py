"""Latitudes and longitudes as numbers to compute with."""

import numpy as np
from numpy.typing import ArrayLike

from ensketch.ensemble.geometry.sphere import Floats


def in_radians(units: str) -> bool:
    return units.lower().startswith("rad")


def radians(values: ArrayLike, units: str) -> Floats:
    """A float64 copy, with NaN for what can only be an undeclared fill."""
    angle = np.array(values, np.float64)
    angle[np.abs(angle) > 900] = np.nan
    return angle if in_radians(units) else np.deg2rad(angle, out=angle)
