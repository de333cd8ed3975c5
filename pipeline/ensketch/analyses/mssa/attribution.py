"""Which lagged modes answer for the peaks of a spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensketch.analyses.mssa.bands import Bands
from ensketch.analyses.mssa.lagged import filtered
from ensketch.analyses.mssa.oscillations import LaggedModes
from ensketch.analyses.mssa.peaks import MonteCarlo, Peaks
from ensketch.analyses.mssa.seasons import Seasons
from ensketch.array_types import Array

SHORTEST = 30  # steps in a piece
_NOTCH = 0.75  # cycles in a window, on each side of a mode that was taken out
_SLOWEST = 0.75  # cycles in a window, at the middle of a broad peak
_SLAB_VALUES = 1_000_000


@dataclass(frozen=True)
class Finding:
    """For one pair or single mode. All is NaN if it could not be tested."""

    p_value: float = np.nan
    low: float = np.nan  # as in Peak
    high: float = np.nan
    seasonal: bool = False


def findings(
    series: Array,
    modes: LaggedModes,
    groups: Sequence[Sequence[int]],
    periods: Array,
    pieces: Array,
    seasons: Seasons,
    test: MonteCarlo,
) -> list[Finding]:
    """The test's outcome for each group of modes. They come by precedence, with periods in steps.

    The first group within the best peak takes it, and is taken out of `series` before the rest are
    tested again. So noise gains nothing by sharing its frequency with an oscillation.
    """
    found, length = [Finding()] * len(groups), len(pieces)
    cycles, entries = length / periods, np.arange(1, (length + 1) // 2)
    usable = (entries > 1) & seasons.clear(entries)  # the first holds what is left of trends
    per_window, least = length / modes.windows.length, 0.0
    waiting, rest = list(range(len(groups))) if length >= SHORTEST else [], series
    while waiting:
        bands = Bands.over(usable)
        if not (waiting := [each for each in waiting if bands.holding(cycles[each]).any()]):
            break
        spectrum = Peaks(rest, pieces, bands, _SLOWEST * per_window, test)
        peaks = {each: spectrum.at(cycles[each]) for each in waiting}
        best = max(peaks.values(), key=lambda peak: peak.score)
        if best.p_value > test.level:
            for each, peak in peaks.items():
                found[each] = Finding(max(peak.p_value, least), peak.low, peak.high)
            break
        taker = next(each for each in waiting if best.band.holding(cycles[each]))
        least, seasonal = max(least, best.p_value), seasons.explain(cycles[taker], best.band)
        found[taker] = Finding(least, best.low, best.high, seasonal)
        waiting.remove(taker)
        rest = series.copy() if rest is series else rest
        _take_out(rest, modes, groups[taker])
        usable = usable & (np.abs(entries - cycles[taker]) > _NOTCH * per_window)
    return found


def _take_out(series: Array, modes: LaggedModes, group: Sequence[int]) -> None:
    step = max(modes.windows.length // 4, _SLAB_VALUES // len(series))
    for start in range(0, series.shape[1], step):
        slab = series[:, start : start + step]
        slab -= filtered(slab, modes.windows, modes.vectors[:, group])
