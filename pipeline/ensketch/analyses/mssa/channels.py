"""The channels of a lagged analysis: taken from a sketch, and corrected against its source."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ensketch.analyses.mssa.lagged import Windows
from ensketch.array_types import Array
from ensketch.engine.memory import HELD_ROWS, KEPT_ROWS
from ensketch.engine.rows import Rows, gathered, held, stacked
from ensketch.framework.axes import SHARED_AXES, LeadingAxes
from ensketch.linalg.eigen import inner
from ensketch.linalg.principal import principal_scores, takes_a_search, unit_scores
from ensketch.linalg.refining import Reader, affordable_maps
from ensketch_storage.errors import InputError

_FEW_SAMPLES, _FEW_VALUES = 2048, 16_000_000  # up to either, every channel is kept
_CHANNELS = SHARED_AXES
_MIXTURES = 128
_ROUND_OFF = 1e-6  # of the sum of squares


@dataclass(frozen=True)
class Channels:
    series: Array  # centred
    lost: float  # the sum of squares that the series leave out

    def window_variance(self, windows: Windows) -> float:
        kept = windows.cover() @ np.vecdot(self.series, self.series) / len(windows.starts)
        return float(kept + windows.length * self.lost / windows.n)


def most_channels(n: int, k: int) -> int:
    """How many series `channels_of` gives at most for an n × k matrix."""
    return min(n, k) if _is_small(n, k) else min(k, _CHANNELS)


def _is_small(n: int, k: int) -> bool:
    return n <= _FEW_SAMPLES or n * k <= _FEW_VALUES


def channels_of(matrix: Rows, used: Array, axes: LeadingAxes) -> Channels:
    """Series that stand for the sketch's rows `used`: all if few, else their leading components."""
    n, k = matrix.shape
    searched = takes_a_search(n, k, _CHANNELS) and not _is_small(n, k)
    matrix = held(matrix, KEPT_ROWS if searched else HELD_ROWS)
    whole = isinstance(matrix, np.ndarray) and _is_small(n, k)
    if whole and (k < n or n > _FEW_SAMPLES):
        series, lost = np.asarray(matrix - matrix.mean(axis=0, dtype="f8")), 0.0
    else:
        if searched:
            principal, scores = axes.searched(matrix, used, _CHANNELS)
            series, total = scores.astype("f8"), principal.total
        else:
            series, total = principal_scores(matrix, n if whole else _CHANNELS)
        lost = total * (n - 1) - float(np.vecdot(series, series).sum())
    # The mean of equal values may be off by a rounding error, which centring would leave behind.
    if not series.any() or (isinstance(matrix, np.ndarray) and _all_alike(matrix)):
        raise InputError("The data does not vary, so it has no modes.")
    return Channels(series, lost)


def _all_alike(rows: Array) -> bool:
    return all(np.array_equal(row, rows[0]) for row in rows)


def impartial(channels: Channels, matrix: Rows) -> Array:
    """Centred series with the spectrum of `matrix`: its channels if whole, else random mixtures.

    Leading components would not do, since red noise gives those some frequencies and not others.
    """
    if channels.lost <= _ROUND_OFF * np.vecdot(channels.series, channels.series).sum():
        return channels.series
    mixing = np.random.default_rng(0).standard_normal((matrix.shape[1], _MIXTURES))
    origin = gathered(matrix, np.arange(matrix.shape[0]) == 0)
    series = stacked("mixtures", partial(_mixed, origin, mixing.astype(matrix.dtype)), matrix)
    series -= series.mean(axis=0)
    return series


def _mixed(origin: Array, mixing: Array, block: Array) -> Array:
    return np.asarray((block - origin) @ mixing, "f8")


def corrected(channels: Channels, reader: Reader, used: Array) -> Channels:
    """The channels, with their leading components' covariances taken from one read of the source.

    A sketch finds the span of those components far better than it finds their lengths and angles.
    """
    count = max(8, min(_CHANNELS, affordable_maps(reader.matrix)))
    scores, axes, lengths = unit_scores(channels.series, count)
    basis = np.zeros((len(used), axes.shape[1]), reader.matrix.dtype)
    basis[used] = scores
    maps, totals = reader.maps(basis)
    values, vectors = np.linalg.eigh(inner(maps, maps))
    true = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    series = scores @ ((true - np.diag(lengths)) @ axes.T)
    series += channels.series
    lost = totals.sum_of_squares - float(np.vecdot(series, series).sum())
    return Channels(series, max(lost if used.all() else channels.lost, 0))
