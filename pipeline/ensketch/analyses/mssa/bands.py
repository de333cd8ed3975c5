"""Bands of frequencies, and how far each stands above the frequencies on either side of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensketch.array_types import Array

_WIDEST = 3  # a band's highest frequency over its lowest


@dataclass(frozen=True)
class Bands:
    """Ranges of a periodogram's entries, each with a flank on either side."""

    edges: Array  # 4 × band: where the lower flank, the band and the upper flank start; the end
    usable: Array  # the entries that may serve in a flank
    counts: Array  # 3 × band: entries in the lower flank, the band and the upper flank

    @classmethod
    def over(cls, usable: Array) -> "Bands":
        """Overlapping bands of many widths."""
        size = len(usable)
        widths = np.unique(np.round(2 ** np.arange(0, np.log2(size), 0.5)).astype(int))
        starts = [np.arange(0, size - width, max(1, width // 4)) for width in widths]
        start, width = np.concatenate(starts), np.repeat(widths, list(map(len, starts)))
        # So long a flank reaches across the notch below a side lobe of a running mean.
        flank = np.maximum(-(-2 * start // 3), 2 * width)
        places, before = np.flatnonzero(usable), np.r_[0, np.cumsum(usable)]
        first = np.r_[places, size][np.maximum(before[start] - flank, 0)]
        end = np.r_[places, size][np.minimum(before[start + width] + flank, len(places))]
        edges = np.stack([first, start, start + width, end])
        counts = _sums(usable, edges)
        counts[1] = width
        room = (counts > 0).all(axis=0) & (start + width <= _WIDEST * (start + 1))
        return cls(edges, usable, counts)[room]

    def __getitem__(self, chosen: Array | slice) -> "Bands":
        return Bands(self.edges[:, chosen], self.usable, self.counts[:, chosen])

    @cached_property
    def cycles(self) -> Array:
        """2 × band: its lowest and highest frequency, in cycles in the periodogram's length."""
        return self.edges[1:3] + 0.5

    def holding(self, cycles: float) -> Array:
        low, high = self.cycles
        return np.asarray((low - 0.25 <= cycles) & (cycles <= high + 0.25))

    def total(self, values: Array) -> Array:
        """The sum of `values` over each band's entries."""
        return np.asarray(_sums(values, self.edges[1:3])[0])

    def ratios(self, power: Array) -> Array:
        """2 × band: its mean power over that of its lower flank, and of its upper."""
        flanks = (_sums(power * self.usable, self.edges) / self.counts)[::2]
        return np.asarray(self.total(power) / self.counts[1] / flanks.clip(1e-14 * power.mean()))

    def heights(self, ratios: Array, scatter: Array, shape: Array) -> Array:
        """In standard deviations, how far each band stands above the higher of its flanks.

        This is the root of the likelihood ratio for the means of two sets of gamma variables.
        """
        rise = np.maximum(1 + (ratios - 1) / (scatter * np.sqrt(shape)), 1e-9)
        inside, beside = self.counts[1], self.counts[::2]
        both = inside + beside
        deviance = 2 * (both * np.log((inside * rise + beside) / both) - inside * np.log(rise))
        return np.asarray(np.copysign(np.sqrt(shape * np.abs(deviance)), rise - 1).min(axis=0))


def _sums(values: Array, edges: Array) -> Array:
    # From the high end, so that the small powers of a red spectrum keep their digits.
    beyond = np.cumsum(np.concatenate([values, 0 * values[:1]])[::-1], axis=0)[::-1][edges]
    return np.asarray(beyond[:-1] - beyond[1:])
