"""k-means on principal components, and how far a partition is more than any noise would give."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.fft import irfft, rfft
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from ensketch.analyses.regimes.mixture import Mixture
from ensketch.analyses.regimes.model import Partitions
from ensketch.array_types import Array

_STARTS, _COMPARED_STARTS, _TEST_STARTS = 50, 10, 2
_FEWEST_SURROGATES, _MOST_SURROGATES = 39, 999


@dataclass(frozen=True)
class _Runs:
    """Seeded runs of k-means."""

    rng: np.random.Generator

    def best(self, scores: Array, count: int, starts: int, tolerance: float = 1e-4) -> KMeans:
        seed = int(self.rng.integers(2**31))
        return KMeans(count, n_init=starts, tol=tolerance, random_state=seed).fit(scores)

    def between_starts(self, scores: Array, count: int) -> float:
        """The mean adjusted Rand index of single starts with the best of them."""
        best, *others = sorted(
            (self.best(scores, count, 1) for _ in range(_COMPARED_STARTS)),
            key=lambda run: run.inertia_,
        )
        return float(np.mean([adjusted_rand_score(best.labels_, run.labels_) for run in others]))

    def between_halves(self, scores: Array, count: int) -> float:
        """The adjusted Rand index of the labels that each half's centres give to all rows."""
        halves = np.array_split(scores, 2)
        runs = [self.best(half, count, _COMPARED_STARTS) for half in halves]
        return float(adjusted_rand_score(*(run.predict(scores) for run in runs)))

    def unexplained(self, scores: Array, counts: Array) -> Array:
        """For each count, the share of the variance that is left within the groups."""
        within = [self.best(scores, count, _TEST_STARTS).inertia_ for count in counts]
        return np.asarray(np.divide(within, len(scores) * scores.var(axis=0).sum())).clip(1e-12)


def partition(z: Array, deviations: Array, count: int, rng: np.random.Generator) -> Mixture:
    """The best of many starts on `z * deviations`, as a mixture over the whitened `z`.

    Its likeliest regime is the nearest centre. Axes with a deviation of 0 have no say.
    """
    scale = deviations / deviations[0]
    scores = (z * scale)[:, scale > 0]
    run = _Runs(rng).best(scores, count, _STARTS, tolerance=0)  # overlapping groups settle slowly
    members = run.labels_ == np.arange(count)[:, None]
    centres = np.zeros((count, len(scale)))
    centres[:, scale > 0] = run.cluster_centers_
    variance = max(run.inertia_ / scores.size, 1e-4)
    return Mixture(
        members @ z / members.sum(axis=1, keepdims=True).clip(1),
        members.mean(axis=1),
        centres * scale / variance,
        -(centres**2).sum(axis=1) / (2 * variance),
    ).commonest_first()


def surrogate(scores: Array, rng: np.random.Generator) -> Array:
    """Series with the spectra and cross-spectra of these columns, and random phases."""
    spectra = rfft(scores, axis=0)
    free = slice(1, (len(scores) + 1) // 2)  # the mean and the Nyquist term are real
    spectra[free] *= np.exp(2j * np.pi * rng.random((len(spectra[free]), 1)))
    return np.asarray(irfft(spectra, len(scores), axis=0))


def scan(
    scores: Array,
    tested: Array,
    counts: Array,
    choosing: bool,
    alpha: float,
    rng: np.random.Generator,
) -> Partitions:
    """The evidence for each of `counts` groups among `scores`, whose rows are in time order.

    The test takes only `tested`, some of those rows. It and the surrogates get the same few starts.
    If a count is to be chosen, each is ranked against every surrogate's most striking count.
    """
    runs = _Runs(rng)
    draws = int(np.clip(np.ceil(2 / alpha) - 1, _FEWEST_SURROGATES, _MOST_SURROGATES))
    series = chain([tested], (surrogate(tested, rng) for _ in range(draws)))
    left = np.array([runs.unexplained(each, counts) for each in series])
    gaps = np.log(left).mean(axis=0) - np.log(left)
    striking = gaps / gaps.std(axis=0).clip(1e-12)
    rivals = striking.max(axis=1, keepdims=True) if choosing else striking
    return Partitions(
        counts,
        1 - left[0],
        1 - left[1:],
        (rivals >= striking[0]).mean(axis=0),
        np.array([runs.between_starts(tested, count) for count in counts]),
        np.array([runs.between_halves(scores, count) for count in counts]),
    )
