"""Where the seasonal cycle and its harmonics lie in a periodogram."""

from dataclasses import dataclass

import numpy as np

from ensketch.analyses.mssa.bands import Bands
from ensketch.array_types import Array

_LINE = 3  # the most entries in the band of a line
_BROAD_HARMONICS, _FARTHEST = 2, 0.3  # in cycles a year


@dataclass(frozen=True)
class Seasons:
    years: float  # in the periodogram's length; 0 where the seasons cannot be told apart

    def _distance(self, cycles: Array) -> Array:
        """In cycles, from the nearest harmonic."""
        if not self.years:
            return np.full(np.shape(cycles), np.inf)
        return np.asarray(np.abs(cycles - self.years * np.round(cycles / self.years).clip(1)))

    def clear(self, cycles: Array) -> Array:
        """Which frequencies neither gain from a seasonal cycle nor lose when one is removed."""
        return self._distance(cycles) > 0.9

    def explain(self, cycles: Array, band: Bands) -> bool:
        """Whether a peak at this frequency, in this one band, belongs to the seasons.

        The cycle itself makes lines. A variance that follows the seasons moves slow noise up to the
        first harmonics, as broad peaks that outlast the removal of the cycle.
        """
        width, distance = int(band.counts[1, 0]), self._distance(cycles)
        if cycles < (_BROAD_HARMONICS + 0.5) * self.years:
            return bool(distance <= min(width, _FARTHEST * self.years))
        return bool(width <= _LINE and distance <= 0.5)
