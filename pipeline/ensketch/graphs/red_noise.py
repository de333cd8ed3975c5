"""The red-noise test, its surrogates spread over tasks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from ensketch.graphs.budget import budget
from ensketch.graphs.principal import ROUGH_STEPS, principal_axes
from ensketch.graphs.rows import Rows, held
from ensketch.graphs.runtime import map_tasks
from ensketch.kernels.eigen import Array
from ensketch.kernels.lagged import Windows
from ensketch.kernels.red_noise import RedNoise, detrended, excess, persistence, surrogate_excess

_VALUES = 500_000  # in one surrogate, unless that leaves fewer channels than:
_LEAST_CHANNELS = 32
_ROUND_OFF = 1e-12  # of the sum of squares


@dataclass(frozen=True)
class Trial:
    """How far each mode stands above red noise, in the data and in each surrogate."""

    observed: Array  # by rank
    surrogates: Array  # surrogate × rank
    rank: Array  # for each of the caller's modes; -1 for a trend, which is not tested


def trial(
    matrix: Rows,
    series: Array,
    windows: Windows,
    segments: Array,
    vectors: Array,
    surrogates: int,
    seed: int,
) -> Trial:
    """Test the modes of `series`, the channels of `matrix`, and match them to `vectors`."""
    follows = np.r_[False, segments[1:] == segments[:-1]]
    count, rest = vectors.shape[1], detrended(series, follows)
    rank, testable = np.full(count, -1), ~_trends(series, rest, windows, vectors)
    if not testable.any() or np.vdot(rest, rest) < _ROUND_OFF * np.vdot(series, series):
        return Trial(np.zeros(count), np.zeros((surrogates, count)), rank)
    channels = max(_LEAST_CHANNELS, _VALUES // len(series))
    if min(matrix.shape[0] - 1, matrix.shape[1]) > min(channels, series.shape[1]):
        # Channels chosen for their variance would be narrow-band even in red noise. Those chosen
        # for the variance of their innovations say nothing of the order in time.
        lag_one, lag_zero = persistence(rest, follows)
        memory = float(lag_one.sum() / lag_zero.sum())
        innovations = held(matrix[1:] - memory * matrix[:-1])
        rest = principal_axes(innovations, channels, follows[1:], steps=ROUGH_STEPS).scores(matrix)
        rest = detrended(rest, follows)
    principal = principal_axes(rest, rest.shape[1])
    series = principal.scores(rest) / np.sqrt(principal.total)
    del rest

    observed, tested = excess(series.astype("f4"), windows, follows, count)
    overlap = np.zeros((count, count))
    overlap[:, : tested.shape[1]] = (vectors.T @ tested) ** 2
    seeds = np.c_[np.full(surrogates, seed), np.arange(surrogates)]
    batches = np.array_split(seeds, min(surrogates, 4 * budget().threads))
    run = partial(surrogate_excess, RedNoise.fit(series, follows), windows, count)
    ratios = map_tasks("surrogates", run, batches, [4 * series.size * len(b) for b in batches])
    rank[testable] = linear_sum_assignment(overlap[testable], maximize=True)[1]
    return Trial(observed, np.vstack(ratios), rank)


def _trends(series: Array, rest: Array, windows: Windows, vectors: Array) -> Array:
    """Which modes owe more of their variance to the runs' means and trends than to the rest."""
    parts = ((lagged @ series, lagged @ rest) for lagged in map(windows.spread, vectors.T))
    return np.array([np.linalg.norm(whole - left) > np.linalg.norm(left) for whole, left in parts])
