"""The significance of slopes, whatever each cell's memory in time.

The variance of a slope is the sum, over frequencies, of the index's power times that of the cell's
residuals. A few sums of cosines, the probes, measure a cell's power in each band of frequencies.
They are linear, so they ride along in the read that gives the slopes.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.fft import dct, idct
from scipy.special import stdtr

from ensketch.array_types import Array

_PROBES, _BANDS, _OFFSETS = 8, 10, 64
MARGIN = 2
"""Maps are tested at alpha over this, as p-values far in the tail are only approximate."""


def most_probes(n_samples: int, n_runs: int) -> int:
    return min(n_samples, _PROBES * _BANDS + min(n_runs, _OFFSETS))


@dataclass(frozen=True)
class FrequencyBand:
    probes: slice
    size: int
    """How many cosines it holds."""
    power: Array
    """Each index's mean square on them."""


@dataclass(frozen=True)
class Probes:
    columns: Array
    """Sample × probe: orthonormal, and each of sum zero."""
    offsets: FrequencyBand
    """That of the differences between the means of runs."""
    bands: list[FrequencyBand]
    rest: Array
    """Each index's power at the high frequencies, where a cell's is what the others leave."""
    overlaps: Array
    """Probe × index."""
    slowest: Array
    """The frequency of each probe of the first band, where they are single cosines."""

    @classmethod
    def of(cls, indices: Array, runs: Array) -> Self:
        """`indices` are columns of length 1 and sum 0, whose rows come run by run."""
        lengths = np.unique(runs, return_counts=True)[1]
        if len(lengths) > len(runs) - 3:  # the samples are not series
            none = FrequencyBand(slice(0), 0, np.zeros(indices.shape[1]))
            flat = none.power + 1 / (len(runs) - 1)
            return cls(indices[:, :0], none, [], flat, indices[:0], np.empty(0))
        starts, rng = np.cumsum(lengths) - lengths, np.random.default_rng(0)
        power = np.square(np.vstack([dct(x, axis=0, norm="ortho") for x in _cut(indices, starts)]))
        frequency = np.concatenate([np.arange(length) / length for length in lengths])
        order = np.argsort(frequency, kind="stable")[len(lengths) :]
        edges, count = _edges(len(order)), min(len(lengths) - 1, _OFFSETS)
        cosines = np.zeros((len(runs), count + _PROBES * (len(edges) - 1)))
        mixtures = np.c_[np.sqrt(lengths), rng.standard_normal((len(lengths), count))]
        cosines[starts, :count] = np.linalg.qr(mixtures)[0][:, 1:]
        size, bands = len(lengths) - 1, []
        offsets = FrequencyBand(slice(count), size, power[starts].sum(axis=0) / max(size, 1))
        for low, high in pairwise(edges):
            own, probe = order[low:high], np.arange(high - low) % _PROBES
            weights = rng.choice([-1, 1], len(own)) / np.sqrt(np.bincount(probe))[probe]
            cosines[own, count + probe] = weights
            bands.append(
                FrequencyBand(slice(count, count + _PROBES), len(own), power[own].mean(axis=0))
            )
            count += _PROBES
        for run in _cut(cosines, starts) if count else ():
            run[:] = idct(run, axis=0, norm="ortho")
        rest, slowest = power[order[edges[-1] :]].mean(axis=0), frequency[order[:_PROBES]]
        return cls(cosines, offsets, bands, rest, cosines.T @ indices, slowest)

    def p_values(
        self, mode: int, products: Array, probed: Array, squares: Array, lost: int
    ) -> tuple[Array, Array]:
        """For each cell the two-sided p-value, and the independent samples that it is worth.

        `products` and `probed` are the cells' products with one index and with the probes, and
        `squares` their sums of squares. An anomaly has taken `lost` degrees of freedom.
        """
        n, overlaps = len(self.columns), self.overlaps[:, mode]

        def residual(band: FrequencyBand) -> tuple[Array, float]:
            own = overlaps[band.probes]
            left = np.outer(own, products)
            np.square(np.subtract(probed[band.probes], left, out=left), out=left)
            first = self.bands and band is self.bands[0]
            weights = _reddening(left, own, self.slowest) if first else np.ones(len(own))
            return weights @ left, max(len(own) - own @ own, 1e-6)

        total, freedom, terms = np.maximum(squares - products**2, 0), n - 2.0, []
        rest, weight = self.rest[mode], self.offsets.power[mode]
        if size := self.offsets.size:
            between, known = residual(self.offsets)
            if size <= _OFFSETS:  # all were probed, so they need not blur the rest
                total, freedom = np.maximum(total - between, 0), max(freedom - known, 1)
            else:
                weight, size = max(0, weight - rest), 0
            terms.append((weight * self.offsets.size * between / known, known))
        white = np.maximum(total, 1e-12 * squares) / freedom
        terms.append((rest * (n - 1 - size) * white, freedom))
        for band in self.bands:
            power, known = residual(band)
            terms.append(((band.power[mode] - rest) * band.size * power / known, known))
        parts, freedoms = map(np.array, zip(*terms, strict=True))
        variance = np.maximum(parts.sum(axis=0), white)
        # Satterthwaite's rule. A cell's own estimate flatters it when its power is low by luck.
        parts /= variance
        typical = np.square(parts.mean(axis=1)) @ (1 / freedoms)
        spread = np.maximum((1 / freedoms) @ np.square(parts), max(typical, 1 / freedom))
        variance *= (n - 1) / max(1, n - 1 - lost)
        return 2 * stdtr(1 / spread, -np.abs(products) / np.sqrt(variance)), n * white / variance


def _reddening(powers: Array, overlaps: Array, frequencies: Array) -> Array:
    """Weights for the slowest cosines, which differ too much in power to be simply averaged.

    They follow a power law, fitted to all cells, up to that of a random walk.
    """
    if np.ptp(frequencies) == 0 or not overlaps.any():
        return np.ones(len(overlaps))
    free = np.maximum(1 - overlaps**2, 1e-6)
    shares = powers @ (1 / np.maximum(powers.sum(axis=0), 1e-300)) / free + 1e-300
    slope = np.polyfit(np.log(frequencies), np.log(shares), 1, w=free)[0]
    shape = frequencies ** np.clip(slope, -2, 0)
    return np.asarray(np.average(shape, weights=overlaps**2) / shape)


def _cut(rows: Array, starts: Array) -> list[Array]:
    return np.split(rows, starts[1:])


def _edges(count: int) -> list[int]:
    """Of bands that widen geometrically, over the lower half of so many frequencies."""
    edges = [0]
    for edge in np.geomspace(_PROBES, max(_PROBES, count / 2), _BANDS).round().astype(int):
        if edges[-1] + _PROBES <= edge <= count - _PROBES // 2:
            edges.append(int(edge))
    return edges


def discoveries(p_values: Array, alpha: float, n_maps: int) -> tuple[Array, float]:
    """The significant cells of one of so many maps, and the p-value of the map as a whole.

    Cells are chosen by Benjamini and Hochberg's rule, but only if the map passes Simes's test.
    """
    ordered = np.sort(p_values)
    adjusted = ordered * len(ordered) / np.arange(1, len(ordered) + 1)
    whole = min(1.0, float(adjusted.min(initial=1)) * n_maps * MARGIN)
    threshold = ordered[adjusted <= alpha].max() if whole <= alpha else -1
    return p_values <= threshold, whole
