"""A Monte Carlo test of lagged modes against red noise.

The leading modes of any noise hold more than their share, because they were chosen for it. So each
surrogate is decomposed afresh, and a mode meets the surrogates' modes of its own rank.

A trend or a member's offset is not red noise, and an AR(1) process fitted through one misses the
noise around it. So both are taken out of the data, and out of each surrogate.
"""

from dataclasses import dataclass

import numpy as np

from ensketch.kernels.eigen import Array
from ensketch.kernels.lagged import Windows, decompose, pattern

_FOLDS = 5
_TREND_TERMS = 3  # a parabola, since forced change is seldom straight
_MOST_MEMORY = 0.999
_TOLERANCE = 1e-2  # of a residual; variances are then good to its square


def persistence(series: Array, follows: Array) -> tuple[Array, Array]:
    """Each channel's sums of products at lags 1 and 0, over the rows that follow another."""
    earlier, later, pairs = series[:-1], series[1:], follows[1:].astype(series.dtype)

    def summed(left: Array, right: Array) -> Array:
        return np.asarray(np.einsum("i,ij,ij->j", pairs, left, right))

    return summed(earlier, later), (summed(earlier, earlier) + summed(later, later)) / 2


def detrended(series: Array, follows: Array) -> Array:
    """The series less each run's own mean and trend."""
    starts = np.flatnonzero(~follows)
    lengths = np.diff(starts, append=len(series))
    rest = np.empty_like(series)
    for length in np.unique(lengths):
        rows = starts[lengths == length, None] + np.arange(length)
        powers = np.vander(np.linspace(-1, 1, length), _TREND_TERMS, increasing=True)
        basis, runs = np.linalg.qr(powers)[0].astype(series.dtype), series[rows]
        runs -= basis @ (basis.T @ runs)
        rest[rows] = runs
    return rest


@dataclass(frozen=True)
class RedNoise:
    """An AR(1) process along each principal axis, driven by the data's own innovations."""

    memory: Array
    innovations: Array
    follows: Array

    @classmethod
    def fit(cls, series: Array, follows: Array) -> "RedNoise":
        """`series` are detrended principal components, in order.

        A leading component is redder than the noise it was picked from, so its memory is measured
        on rows that had no part in picking it.
        """
        scatter = series.T @ series
        sums = np.zeros((2, series.shape[1]))
        for fold in np.array_split(np.arange(len(series)), _FOLDS):
            unseen = series[fold]
            axes = np.linalg.eigh(scatter - unseen.T @ unseen)[1][:, ::-1]
            sums += persistence(unseen @ axes, follows[fold])
        seen = sums[0] / np.where(sums[1] > 0, sums[1], 1)
        # Removing p terms from T steps lowers a memory m by about (p + (p + 2)·m) / T.
        run = max(len(series) / np.count_nonzero(~follows), 2 * (_TREND_TERMS + 2))
        unbiased = (run * seen + _TREND_TERMS) / (run - _TREND_TERMS - 2)
        memory = np.clip(unbiased, -_MOST_MEMORY, _MOST_MEMORY)
        innovations = (series[1:] - memory * series[:-1])[follows[1:]]
        return cls(memory.astype("f4"), innovations.astype("f4"), follows)

    def draw(self, rng: np.random.Generator) -> Array:
        """Innovations are shuffled as whole rows, which keeps their covariance in space."""
        n, known = len(self.follows), len(self.innovations)
        order = rng.integers(known, size=n)
        order[self.follows] = rng.permutation(known)
        series = self.innovations[order] * rng.choice(np.array([-1, 1], "f4"), (n, 1))
        series[~self.follows] /= np.sqrt(1 - self.memory**2)
        for row in np.flatnonzero(self.follows).tolist():
            series[row] += self.memory * series[row - 1]
        return detrended(series, self.follows)


def excess(series: Array, windows: Windows, follows: Array, count: int) -> tuple[Array, Array]:
    """Each mode's variance over that of AR(1) noise fitted along its patterns; and the modes."""
    variances, vectors = decompose(series, windows, count, _TOLERANCE)
    lags = np.arange(windows.length)
    apart = np.abs(lags - lags[:, None])
    steps = (series[1:] - series[:-1])[follows[1:]]
    if narrow := series.shape[1] < windows.length * count:
        level, change = series.T @ series / len(series), steps.T @ steps / len(steps)
    ratios = np.zeros(count)
    for mode, weights in enumerate(vectors.T):
        maps = pattern(series, windows, weights)
        if narrow:
            covariance, moved = maps @ level @ maps.T, np.vdot(maps @ change, maps)
        else:
            seen = series @ maps.T
            covariance = seen.T @ seen / len(seen)
            moved = np.square(np.diff(seen, axis=0)[follows[1:]]).sum() / len(steps)
        memory = np.clip(1 - float(moved / np.trace(covariance)) / 2, -_MOST_MEMORY, 1)
        ratios[mode] = variances[mode] / (covariance * (memory**lags)[apart]).sum()
    return ratios, vectors


def surrogate_excess(noise: RedNoise, windows: Windows, count: int, seeds: Array) -> Array:
    """surrogate × mode: `excess` for one draw from each seed."""
    draws = (noise.draw(np.random.default_rng(seed)) for seed in seeds)
    return np.array([excess(series, windows, noise.follows, count)[0] for series in draws])


def p_values(observed: Array, surrogates: Array) -> Array:
    """For each column, the chance that noise does as well."""
    return np.asarray((1 + (surrogates >= observed).sum(axis=0)) / (1 + len(surrogates)))


def pair_p_values(observed: Array, surrogates: Array, pairs: Array) -> Array:
    """For each pair, the chance that noise has any two modes that stand out as far."""
    logs = np.log(np.maximum(np.vstack([observed, surrogates]), 1e-30))
    low, middle, high = np.quantile(logs, [0.25, 0.5, 0.75], axis=0)
    scores = (logs - middle) / np.maximum(high - low, 1e-12)
    second_best = np.sort(scores[1:], axis=1)[:, -2:][:, :1]
    return p_values(scores[0][pairs].min(axis=1), second_best)
