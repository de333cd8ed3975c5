"""The channels of a lagged analysis: taken from a sketch, and corrected against its source."""

from dataclasses import dataclass

import numpy as np

from ensketch.graphs.budget import budget
from ensketch.graphs.principal import ROUGH_STEPS, principal_axes, principal_scores
from ensketch.graphs.progress import format_size
from ensketch.graphs.refining import Reader
from ensketch.graphs.rows import Rows
from ensketch.kernels.eigen import Array, inner
from ensketch.kernels.lagged import Windows
from ensketch_storage.errors import InputError

_FEW_SAMPLES, _FEW_VALUES = 2048, 16_000_000  # up to either, every channel is kept
_CHANNELS = 128
_MAP_BYTES = 256_000_000


@dataclass(frozen=True)
class Channels:
    series: Array  # centred
    lost: float  # the sum of squares that the series leave out

    def window_variance(self, windows: Windows) -> float:
        kept = windows.cover() @ np.vecdot(self.series, self.series) / len(windows.starts)
        return float(kept + windows.length * self.lost / windows.n)


def require_memory(windows: Windows, count: int, k: int) -> None:
    n, length = windows.n, windows.length
    channels = min(k, n) if n <= _FEW_SAMPLES else k if n * k <= _FEW_VALUES else min(k, _CHANNELS)
    allowed = budget()
    for_each_task = 2 * length * (n + 2 * length) + 6 * count * n
    needed = 8 * (3 * n * channels + count * length * channels + allowed.threads * for_each_task)
    if needed > allowed.free:
        raise InputError(
            f"{count} modes with window={length} need {format_size(needed)} of memory, and "
            f"{format_size(allowed.free)} is free."
        )


def channels_of(matrix: Rows) -> Channels:
    """Series that stand for the matrix: all of it if it is small, else its leading components."""
    n, k = matrix.shape
    whole = isinstance(matrix, np.ndarray) and (n <= _FEW_SAMPLES or n * k <= _FEW_VALUES)
    if whole and (k < n or n > _FEW_SAMPLES):
        series, lost = np.asarray(matrix - matrix.mean(axis=0, dtype="f8")), 0.0
    else:
        series, total = principal_scores(matrix, n if whole else _CHANNELS)
        lost = total * (n - 1) - float(np.vecdot(series, series).sum())
    # The mean of equal values may be off by a rounding error, which centring would leave behind.
    if not (series.any() and (not isinstance(matrix, np.ndarray) or np.ptp(matrix, axis=0).any())):
        raise InputError("The data does not vary, so it has no modes.")
    return Channels(series, lost)


def corrected(channels: Channels, reader: Reader, used: Array) -> Channels:
    """The same, with the covariances of the leading components taken from one read of the source.

    A sketch finds the span of those components far better than it finds their lengths and angles.
    """
    affordable = min(_MAP_BYTES, budget().free // 12) // (8 * reader.matrix.n_columns)
    principal = principal_axes(
        channels.series, max(8, min(_CHANNELS, affordable)), steps=ROUGH_STEPS
    )
    axes, lengths = principal.axes, np.sqrt(principal.variances * (len(channels.series) - 1))
    basis = np.zeros((len(used), axes.shape[1]), reader.matrix.dtype)
    basis[used] = channels.series @ (axes / lengths)
    maps = reader.maps(basis)
    values, vectors = np.linalg.eigh(inner(maps, maps))
    true = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    series = channels.series @ (axes / lengths) @ ((true - np.diag(lengths)) @ axes.T)
    series += channels.series
    lost = reader.total - float(np.vecdot(series, series).sum()) if used.all() else channels.lost
    return Channels(series, max(lost, 0))
