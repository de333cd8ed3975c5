"""Whether members agree more than independent runs would, whatever their memory in time.

Cosines of different frequencies are nearly independent, for red noise and for random walks. At
one frequency, without forcing, the ensemble mean is just one of all the combinations of members
that have unit length. Random ones make the unforced ensembles against which it is ranked.
"""

from math import ceil

import numpy as np
from scipy.fft import dct
from scipy.linalg import helmert, solve_triangular

from ensketch.array_types import Array

_CONTRASTS = 4  # in a band; a small ensemble pools neighbouring frequencies to have as many
_SLOPE_FREQUENCIES = 12
_SIZES = (2, 8, 32, 96)  # of the sets of leading EOFs that are searched


def forcing_p_value(scores: Array, members: Array, times: Array, alpha: float, seed: int) -> float:
    """The chance that an unforced ensemble has a pattern with so high a signal-to-noise ratio."""
    bands = _bands(scores[_complete_block(members, times)])
    if not bands.size:
        return 1.0
    width, rng = bands.shape[1], np.random.default_rng(seed)
    bands = bands.reshape(len(bands), -1, bands.shape[-1])
    sizes = np.unique(np.minimum(_SIZES, bands.shape[-1]))
    ratios = [_best_ratios(bands[:, :: bands.shape[1] // width], sizes)]
    for _ in range(max(200, ceil(2 / alpha)) - 1):
        mixtures = np.linalg.qr(rng.standard_normal((*bands.shape[:2], width)))[0]
        ratios.append(_best_ratios(mixtures.transpose(0, 2, 1) @ bands, sizes))
    # By the median and quartiles, which the ensemble's own ratio does not move.
    low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75], axis=0)
    extremes = ((ratios - middle) / np.maximum(high - low, 1e-12)).max(axis=1)
    return float(np.mean(extremes >= extremes[0]))


def _complete_block(members: Array, times: Array) -> Array:
    """Member × time: the samples of a large set of members that all cover a set of times."""
    rows = np.full((members.max() + 1, times.max() + 1), -1, np.int32)
    rows[members, times] = np.arange(len(times))
    present = rows >= 0
    chosen = [int(np.argmax(present @ (present.sum(axis=0) - 1)))]
    common = present[chosen[0]]
    best = rows[chosen][:, common]
    while len(chosen) < len(rows) and common.any():
        overlaps = present[:, common].sum(axis=1)
        overlaps[chosen] = -1
        chosen.append(int(overlaps.argmax()))
        common = common & present[chosen[-1]]
        if (len(chosen) - 1) * (common.sum() - 1) > (len(best) - 1) * (best.shape[1] - 1):
            best = rows[chosen][:, common]
    return best


def _bands(block: Array) -> Array:
    """Band × frequency × (mean, then contrasts of members) × whitened component."""
    count, length, _ = block.shape
    width = min(ceil(_CONTRASTS / max(1, count - 1)), length - 1)
    if count < 2 or not width:
        return np.empty(0)
    waves = dct(block, norm="ortho", axis=1)[:, 1 : 1 + (length - 1) // width * width]
    waves = helmert(count, full=True) @ waves.transpose(1, 0, 2)
    waves = _whitened(waves[..., : min(_SIZES[-1], max(1, len(waves) * count // 4))])
    if width > 1:  # frequencies that are pooled must be alike in power
        power = np.square(waves[:_SLOPE_FREQUENCIES, 1:]).sum(axis=(1, 2)) + 1e-300
        frequency = np.arange(1.0, len(waves) + 1)
        slope = np.polyfit(np.log(frequency[: len(power)]), np.log(power), 1)[0]
        gain = np.minimum(frequency, _SLOPE_FREQUENCIES) ** np.clip(-slope / 2, 0, 2)
        waves = _whitened(waves * gain[:, None, None])
    return waves.reshape(-1, width, *waves.shape[1:])


def _whitened(waves: Array) -> Array:
    """With uncorrelated components, of which the first few span what the first few did."""
    rows = waves.reshape(-1, waves.shape[-1])
    scatter = rows.T @ rows
    lower = np.linalg.cholesky(scatter + np.diag(1e-10 * scatter.diagonal() + 1e-300))
    return np.asarray(solve_triangular(lower, rows.T, lower=True).T.reshape(waves.shape))


def _best_ratios(means: Array, sizes: Array) -> Array:
    """The logarithm of the best signal-to-noise ratio among so many leading components."""
    rows = means.reshape(-1, means.shape[-1])
    scatter = rows.T @ rows
    shares = np.array([np.linalg.eigvalsh(scatter[:size, :size])[-1] for size in sizes])
    shares = np.clip(shares, 1e-12, 1 - 1e-12)
    return np.asarray(np.log(shares / (1 - shares)))
