"""Whether the variances of neighbouring modes differ by more than sampling would make them."""

import numpy as np

from ensketch.array_types import Array

SEPARATION_LEVEL = 0.05


def effective_samples(scores: Array, series: Array, moments: Array) -> float:
    """How many independent Gaussian samples would fix the variance of these scores as well.

    Samples come series by series. `moments` numbers the samples' times from 0: those of one
    moment may share a signal.
    """
    from scipy.fft import dct

    scores = scores / (np.linalg.norm(scores) or 1)
    counts = np.bincount(moments)
    shared = np.bincount(moments, scores) / counts
    # Cosines take out the memory in time, and what is left is the spread of variance over them.
    together = dct(shared * np.sqrt(counts), norm="ortho")
    apart = scores - shared[moments]
    _, run, lengths = np.unique(series, return_inverse=True, return_counts=True)
    for length in np.unique(lengths):
        own = lengths[run] == length
        apart[own] = dct(apart[own].reshape(-1, length), norm="ortho").ravel()
    repeats = len(scores) / max(1, len(scores) - len(counts))  # departures from a mean sum to 0
    concentration = np.sum(together**4) + repeats * np.sum(apart**4)
    gaussian = np.clip(3 / max(concentration, 1e-300) - 2, 1, len(scores) - 1)
    heavy_tails = max(0, np.sum(scores**4) - 3 / len(scores)) / 2
    return float(max(1, 1 / (1 / gaussian + heavy_tails)))


def separation_p_values(variances: Array, effective: Array) -> Array:
    """For each mode, the larger of the p-values that its variance equals a neighbour's.

    `variances` ends with that of the next mode. The test is Mauchly's, exact for two variables.
    """
    upper, lower = variances[:-1], np.maximum(variances[1:], 0)
    samples = 2 / (1 / effective + 1 / np.r_[effective[1:], effective[-1]])
    equal = np.minimum(1, 4 * upper * lower / (upper + lower) ** 2) ** ((samples - 1) / 2)
    return np.asarray(np.maximum(equal, np.r_[0, equal[:-1]]))
