"""The distances between groups, their tree, and whether they repeat within the record."""

import numpy as np
import xarray as xr
from scipy.cluster.hierarchy import linkage

from ensketch.analyses.distances.options import DistanceOptions
from ensketch.array_types import Array
from ensketch.framework.group_distances import Comparison, comparing_need
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled

_LEAST_GROUPS = 4  # with fewer, a correlation of distances says nothing
_ROBUST = 0.8

need = comparing_need


def compute(job: Job, options: DistanceOptions) -> xr.Dataset:
    compared = Comparison.of(job, options)
    distances, labels = compared.distances, compared.groups.labels
    pairs = np.triu_indices(len(labels), 1)
    others = distances + np.diag(np.full(len(labels), np.inf))
    means = distances.sum(axis=1) / (len(labels) - 1)
    agreement = _correlation(compared.halves[:, *pairs]) if len(labels) >= _LEAST_GROUPS else np.nan
    spans: Variables = {
        "nearest_distance": ("group", others.min(axis=1), "distance to the nearest other group"),
        "mean_distance": ("group", means, "to the others"),
    }
    variables: Variables = {
        "nearest": ("group", labels[others.argmin(axis=1)], "the nearest other group"),
        "linkage": (("merger", "entry"), linkage(distances[pairs], "average"), "average linkage"),
        "agreement": ((), agreement, "correlation between the distances of the two halves"),
    }
    result = compared.dataset().assign(labelled(spans | variables))
    for name in spans:
        result[name].attrs |= compared.units
    sentences = [_answer(compared, others, means), _check(agreement), *compared.caveats]
    return result.assign_attrs(summary=" ".join(sentences))


def _correlation(halves: Array) -> float:
    both = halves[:, np.isfinite(halves).all(axis=0)]
    varies = both.shape[1] > 2 and both.std(axis=1).all()
    return float(np.corrcoef(both)[0, 1]) if varies else np.nan


def _answer(compared: Comparison, others: Array, means: Array) -> str:
    """`others` are the distances with an infinite diagonal; `means`, each group's to the rest."""
    labels, words, subject = compared.groups.labels, compared.in_words, compared.subject
    a, b = labels[list(np.unravel_index(others.argmin(), others.shape))]
    if len(labels) == 2:
        return f"The {subject} of {a} and {b} differ by {words(others.min())} rms."
    return (
        f"The {subject} of the {len(labels):,} {compared.groups.noun} differ by "
        f"{words(means.mean())} rms on average. The most alike are {a} and {b} "
        f"({words(others.min())}), and {labels[means.argmax()]} lies farthest from the rest "
        f"({words(means.max())})."
    )


def _check(agreement: float) -> str:
    if np.isnan(agreement):
        return "This cannot be checked on two halves of the record."
    found = f"the distances in two interleaved halves of the record correlate at {agreement:.2f}"
    if agreement >= _ROBUST:
        return f"The pattern is robust: {found}."
    return f"The tree should not be leant on: {found}."
