"""Regimes as k-means groups of the leading principal components of a bounded sample of rows."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from ensketch.analyses.regimes.model import Partitions, RegimeModel
from ensketch.analyses.regimes.search import fit_screened
from ensketch.engine.rows import Rows, thinned
from ensketch.framework.axes import LeadingAxes
from ensketch.linalg.whitening import SAMPLE_ROWS, Whitening
from ensketch_storage.errors import InputError

_VARIANCE, _MOST_EOFS = 0.9, 20
_TESTED_ROWS = 4000


@dataclass(frozen=True)
class Clusters:
    """What k-means found."""

    model: RegimeModel
    scan: Partitions
    n_eofs: int
    significant: bool  # tighter than the surrogates' groups


def leading_eofs(whitening: Whitening) -> int:
    """How many of these axes k-means takes: enough for 90% of their variance, from 2 to 20."""
    variances = whitening.deviations**2
    enough = int(np.searchsorted(variances.cumsum(), _VARIANCE * variances.sum())) + 1
    return min(max(enough, 2), _MOST_EOFS, len(variances))


def fit_clusters(
    matrix: Rows,
    axes: LeadingAxes,
    count: int | None,
    most: int,
    n_axes: int,
    alpha: float,
    ordered: bool,
    rng: np.random.Generator,
) -> Clusters:
    """`count` groups, with the evidence for that number and for each from 2 to `most`.

    Without a `count`, it is chosen among the significant ones, or is 1.
    """
    from ensketch.analyses.regimes import kmeans  # scikit-learn is slow to import

    drawn = thinned(np.ones(matrix.shape[0], bool), 2 * SAMPLE_ROWS, rng)
    sample, axes_of = axes.of_sample(matrix, drawn, n_axes)
    screened, z, inlier = fit_screened(sample, drawn[drawn], axes_of, rng)
    del sample, axes_of
    z, deviations = z[inlier].astype("f8"), screened.whitening.deviations
    n_eofs = leading_eofs(screened.whitening)
    deviations[n_eofs:] = 0

    scores = z[:, :n_eofs] * deviations[:n_eofs] / deviations[0]
    scores = scores if ordered else rng.permutation(scores)
    tested = scores[thinned(np.ones(len(z), bool), _TESTED_ROWS, rng)]
    possible = min(len(z) // 2, len(np.unique(z[:, :n_eofs].round(3), axis=0)))
    if count and count > possible:
        raise InputError(
            f"These {len(drawn):,} samples cannot be cut into {count} regimes: too few of them "
            f"differ. Ask for at most {possible}."
        )
    counts = np.union1d(np.arange(2, min(most, possible) + 1), [count or 1])
    counts = counts[counts > 1]
    for_scan, for_partition = rng.spawn(2)
    with threadpool_limits(1, "openmp"):  # more would change the last bits
        scan = kmeans.scan(scores, tested, counts, count is None, alpha, for_scan)
        significant = scan.p < alpha
        count = count or scan.enough(significant)
        fitted = kmeans.partition(z, deviations, count, for_partition)
    no_valleys = np.zeros((0, z.shape[1])), np.zeros(0)
    model = RegimeModel(screened.around(fitted.means), fitted, *no_valleys)
    return Clusters(model, scan, n_eofs, count in scan.counts[significant])
