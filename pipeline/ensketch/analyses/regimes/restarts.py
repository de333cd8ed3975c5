"""Whether groups that no valley confirms come out the same from other starts."""

import numpy as np

from ensketch.analyses.regimes import mixture
from ensketch.analyses.regimes.mixture import Mixture
from ensketch.analyses.regimes.neuron_bank import rough_groups
from ensketch.array_types import Array

REPRODUCED = 0.8  # an adjusted Rand index

_RESTARTS = 8
_AS_LIKELY = 0.01  # a difference in log likelihood per row


def restarted(z: Array, found: Mixture, rng: np.random.Generator) -> tuple[Mixture, float]:
    """A mixture, and the median adjusted Rand index of the other starts with the likeliest one.

    If a start is as likely and agrees less, as a mirror image does, the index is that start's.
    The mixture is the likeliest if that is reproduced, and otherwise `found`.
    """
    from sklearn.metrics import adjusted_rand_score

    count = len(found.means)
    starts = [found.labels(z), *(rough_groups(z, count, rng).argmax(0) for _ in range(_RESTARTS))]
    fits = [mixture.fit(z, labels, count, steps=200) for labels in starts]
    likelihoods = np.array([each.log_likelihood(z) for each in fits])
    first = int(likelihoods.argmax())
    best, labels = fits[first], fits[first].labels(z)
    indices = np.array([adjusted_rand_score(labels, each.labels(z)) for each in fits])
    rivals = indices[likelihoods > likelihoods[first] - _AS_LIKELY]
    agreement = float(rivals.min(initial=np.median(np.delete(indices, first))))
    reproduced = agreement >= REPRODUCED and len(np.unique(labels)) == count
    return best.commonest_first() if reproduced else found, agreement
