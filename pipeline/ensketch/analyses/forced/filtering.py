"""Signal-to-noise maximising filters, and how well they predict members that they did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ensketch.analyses.forced.options import MOST_PATTERNS
from ensketch.analyses.forced.variance import group_means
from ensketch.array_types import Array
from ensketch.linalg.eigen import leading

FOLDS, _STRETCHES, _RESAMPLES = 8, 32, 8


@dataclass(frozen=True)
class Covariances:
    """Of principal components, over the times that two or more members share."""

    total: Array
    shared: Array
    """Of the ensemble mean."""
    chance: float
    """The share of noise that is left in that mean."""

    @classmethod
    def of(cls, scores: Array, times: Array) -> Self:
        several = np.bincount(times)[times] > 1
        scores, when = scores[several], np.unique(times[several], return_inverse=True)[1]
        scores = scores - scores.mean(axis=0)
        means, n = group_means(scores, when) * np.sqrt(np.bincount(when))[:, None], len(when)
        return cls(scores.T @ scores / n, means.T @ means / n, (len(means) - 1) / (n - 1))

    def filters(self, n_eofs: int) -> tuple[Array, Array]:
        """The forced share of each filtered series, largest first; and the filters as columns."""
        values, axes = leading(self.total[:n_eofs, :n_eofs], n_eofs)
        white = np.zeros((len(self.total), len(values)))
        white[:n_eofs] = axes / np.sqrt(values)
        shares, turn = np.linalg.eigh(white.T @ self.shared @ white)
        best = slice(None, -MOST_PATTERNS - 1, -1)
        return (shares[best] - self.chance) / (1 - self.chance), white @ turn[:, best]


@dataclass(frozen=True)
class Response:
    """`series` times `patterns` is the forced response, in principal components."""

    series: Array
    """Time × mode: standardised, and rising on the whole."""
    patterns: Array
    regressors: Array
    """Sample × mode: the sum of samples that gives each pattern, in any space."""
    shares: Array
    """The forced share of the variance of one member's filtered series."""

    @classmethod
    def fit(cls, scores: Array, members: Array, times: Array, n_eofs: int, count: int) -> Self:
        shares, filters = Covariances.of(scores, times).filters(n_eofs)
        filtered = scores @ filters[:, :count]
        means = group_means(filtered, times)
        means -= means.mean(axis=0)
        scale = means.std(axis=0) * np.where(np.arange(len(means)) @ means < 0, -1, 1)
        own = (filtered - group_means(filtered, members)[members]) / scale
        regressors = own @ np.linalg.inv(own.T @ own)
        return cls(means / scale, regressors.T @ scores, regressors, shares[:count])


def resampled_error(
    response: Response, scores: Array, members: Array, times: Array, n_eofs: int, seed: int
) -> float:
    """The mean squared error of the same fit in ensembles whose true response is this one.

    Their noise is the members' departures from their mean, each shifted in time by chance.
    """
    truth, counts = response.series @ response.patterns, np.bincount(times)[times]
    departures = scores - group_means(scores, times)[times]
    departures *= np.sqrt(counts / np.maximum(counts - 1, 1))[:, None]
    rng, error = np.random.default_rng(seed), 0.0
    for _ in range(_RESAMPLES):
        values = truth[times]
        for member in range(members.max() + 1):
            own = np.flatnonzero(members == member)
            if len(shared := own[counts[own] > 1]):
                shifted = np.roll(shared, rng.integers(len(shared)))
                values[own] += departures[np.resize(shifted, len(own))]
        again = Response.fit(values, members, times, n_eofs, len(response.shares))
        error += np.square(again.series @ again.patterns - truth).sum() / len(truth)
    return error / _RESAMPLES


def held_out_gains(scores: Array, members: Array, times: Array, sizes: Sequence[int]) -> Array:
    """EOFs kept × patterns kept: the variance of held-out members that the others predict.

    It is -inf where there are not so many patterns.
    """
    gains, count = np.zeros((len(sizes), MOST_PATTERNS)), 0
    for fitted, known, held in _folds(members, times):
        held = held & np.isin(times, times[known])
        if not held.any() or np.count_nonzero(np.bincount(times[fitted]) > 1) < 2:
            continue
        covariances = Covariances.of(scores[fitted], times[fitted])
        mean = group_means(scores[known], times[known])[times[held]]
        cross, own = mean.T @ scores[held], mean.T @ mean
        count += len(mean)
        for gain, size in zip(gains, sizes, strict=True):
            filters = covariances.filters(size)[1]
            patterns = covariances.total @ filters
            overlaps = (filters.T @ own @ filters) * (patterns.T @ patterns)
            squares = overlaps.cumsum(axis=0).cumsum(axis=1).diagonal()
            gain[: len(squares)] += 2 * (filters * (cross @ patterns)).sum(0).cumsum() - squares
            gain[len(squares) :] = -np.inf
    return gains / max(count, 1)


def _folds(members: Array, times: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Masks of the samples that fit the filters, that are filtered, and that are predicted."""
    counts = np.bincount(times)
    if counts[counts > 1].mean() >= 2.5:
        for fold in range(min(FOLDS, members.max() + 1)):
            held = members % FOLDS == fold
            yield ~held, ~held, held
        return
    # One member fits no filter. So both do, on other stretches of time than those predicted.
    stretch = (np.cumsum(counts > 1) * _STRETCHES // (np.count_nonzero(counts > 1) + 1))[times]
    first = np.isin(np.arange(len(times)), np.unique(times, return_index=True)[1])
    for fold in range(FOLDS):
        now = stretch % FOLDS == fold
        yield ~now, now & first, now & ~first
        yield ~now, now & ~first, now & first
