"""Which method gives the labels: the neurons' search, or k-means."""

from collections.abc import Callable

from ensketch.analyses.regimes.clusters import Clusters, leading_eofs
from ensketch.analyses.regimes.options import Method
from ensketch.analyses.regimes.restarts import REPRODUCED
from ensketch.analyses.regimes.search import Search


def clusters_instead(
    search: Search, method: Method, count: int | None, alpha: float, k_means: Callable[[], Clusters]
) -> Clusters | None:
    """The k-means partition if that is to give the labels, and None if the search is."""
    if method == "kmeans" or search.filled < (count or 0):
        return k_means()
    if method == "bcm" or count is None:
        return None
    tree, reproduced = search.tree, search.agreement >= REPRODUCED
    if tree.confirmed >= count or (tree.confirmed > 1 and reproduced):
        return None
    if not (tree.confirmed > 1 or (reproduced and tree.p_gaussian < alpha)):
        return k_means()
    # Skewness alone can lead every start to one mixture. So where k-means sees the same axes
    # and finds significant groups in them, those go first.
    mixture = search.model.mixture
    between = mixture.shares @ mixture.means**2
    if between[: leading_eofs(search.model.screened.whitening)].sum() < between.sum() / 2:
        return None
    clusters = k_means()
    return clusters if clusters.significant else None
