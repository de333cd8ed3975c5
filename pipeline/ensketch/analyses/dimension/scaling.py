"""Local slopes of a correlation sum, and the range over which it is a power law."""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array

LEAST_RATIO = 3.0  # of the largest radius of a scaling range to its smallest
LEAST_PAIRS = 200  # below this, counting noise swamps a slope
_SATURATED = 0.05  # above this share of pairs, the edge of the set bends the curve
_LEVEL = 0.05  # how far local slopes may stray from a fit, beyond their counting noise
_PLENTY = 50_000  # pairs; with more, a slope's error is the curve's bending, not counting noise
_HALF_WIDTH = np.log(2) / 3


@dataclass(frozen=True)
class Scaling:
    """log(pairs) = intercept + slope · log(radius), from radius `low` to `high`."""

    slope: float
    intercept: float
    spread: float  # standard deviation of the local slopes in the range
    low: float
    high: float


def local_slopes(radii: Array, pairs: Array) -> Array:
    """d log(pairs) / d log(radius) by centred differences; NaN where pairs are too few."""
    if pairs[-1] < 10:
        return np.full(len(radii), np.nan)
    x, y = np.log(radii), np.log(np.maximum(pairs, 1))
    start = x[np.searchsorted(pairs, 10)]
    # In many dimensions all distances are much alike, and the whole curve is narrow.
    half = np.clip((x[-1] - start) / 16, 0.004, _HALF_WIDTH)
    slopes = (np.interp(x + half, x, y) - np.interp(x - half, x, y)) / (2 * half)
    return np.asarray(np.where(x - half >= start, slopes, np.nan))


def scaling_range(radii: Array, pairs: Array) -> Scaling | None:
    """The range with level local slopes over which the count of pairs grows most, if any."""
    usable = np.log(radii[(pairs >= LEAST_PAIRS) & (pairs <= _SATURATED * pairs[-1])])
    if not usable.size:
        return None
    reach = 4  # points between the ends of a local slope
    x = np.arange(usable[0], usable[-1], 2 * _HALF_WIDTH / reach)
    counts = np.exp(np.interp(x, np.log(radii), np.log(np.maximum(pairs, 1))))
    y = np.log(counts)
    slopes = (y[reach:] - y[:-reach]) / (2 * _HALF_WIDTH)
    noise = np.sqrt(1 / counts[:-reach] - 1 / counts[reach:]) / (2 * _HALF_WIDTH)
    best, most = None, np.log(2)  # a flat stretch is a gap between scales, not a dimension
    for low in range(len(slopes)):
        for high in range(len(x) - 1, low + reach, -1):
            if x[high] - x[low] < np.log(LEAST_RATIO) or y[high] - y[low] <= most:
                break
            inside = slice(low, high - reach + 1)
            level = slopes[inside].mean()
            if (np.abs(slopes[inside] - level) <= _LEVEL * level + 2 * noise[inside]).all():
                best = _fit(x[low : high + 1], y[low : high + 1], slopes[inside].std())
                most = y[high] - y[low]
    return best


def _fit(x: Array, y: Array, spread: float) -> Scaling:
    """Each step of the curve weighs by its pairs, as in a likelihood, until they are plenty."""
    weights = 1 / (np.exp(-y) + 1 / _PLENTY)
    slope = np.average(np.diff(y) / np.diff(x), weights=weights[1:])
    intercept = np.average(y - slope * x, weights=weights)
    return Scaling(float(slope), float(intercept), float(spread), *np.exp(x[[0, -1]]))
