"""Representative groups, their weights, and whether the choice holds on other times."""

import numpy as np
import xarray as xr

from ensketch.analyses.representatives.medoids import costs, medoids, random_picks, tries_all
from ensketch.analyses.representatives.options import RepresentativeOptions
from ensketch.array_types import Array
from ensketch.ensemble.table import abridged
from ensketch.framework.group_distances import Comparison, comparing_need
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled

_RANDOM_PICKS = 1000
_CONVINCING = 0.7

need = comparing_need


def compute(job: Job, options: RepresentativeOptions) -> xr.Dataset:
    compared = Comparison.of(job, options)
    distances, labels = compared.distances, compared.groups.labels
    count, n = len(labels), min(options.n, len(labels))
    chosen = medoids(distances, n)
    nearest = distances[chosen].argmin(axis=0)
    nearest[chosen] = np.arange(n)  # one of two equal groups still stands for itself
    weights = np.bincount(nearest) / count
    order, others = np.argsort(-weights, kind="stable"), random_picks(count, n, _RANDOM_PICKS)
    spans: Variables = {
        "mean_distance": ((), costs(distances, chosen[None])[0], "to the nearest representative"),
        "random_distance": ((), costs(distances, others).mean(), "the same for a random pick"),
    }
    variables: Variables = {
        "chosen": ("rank", labels[chosen[order]], "the representatives"),
        "weight": ("rank", weights[order], "share of the groups that are nearest to it"),
        "representative": ("group", labels[chosen[nearest]], "the one that stands for it"),
        "held_out_skill": ((), _skill(compared.halves, others), "share of the gain that is kept"),
    }
    result = compared.dataset().assign(labelled(spans | variables, rank=1 + np.arange(n)))
    for name in spans:
        result[name].attrs |= compared.units
    summary = " ".join([_verdict(result, compared), *compared.caveats])
    return result.assign_attrs(summary=summary, all_tried=int(tries_all(count, n)))


def _skill(halves: Array, others: Array) -> float:
    """The gain over a random pick of the pick made on the other half, as a share of the most."""
    if not np.isfinite(halves).all() or others.shape[1] == halves.shape[1]:
        return np.nan
    picks = np.array([medoids(each, others.shape[1]) for each in halves])
    gains = np.array([costs(each, others).mean() - costs(each, picks) for each in halves])
    most = gains.trace()
    return float((gains.sum() - most) / most) if most > 1e-9 * halves.max() else np.nan


def _verdict(result: xr.Dataset, compared: Comparison) -> str:
    count, noun, n = result.sizes["group"], compared.groups.noun, result.sizes["rank"]
    if n == count:
        return f"All {count:,} {noun} are chosen, as there are no more; each stands for itself."
    pairs = zip(result["chosen"].values, result["weight"].values, strict=True)
    picks = abridged([f"{label} ({weight:.0%})" for label, weight in pairs], 10)
    own, chance = (
        compared.in_words(float(result[x])) for x in ("mean_distance", "random_distance")
    )
    text = (
        f"The {count:,} {noun} are best represented by {picks}. Their {compared.subject} lie "
        f"{own} rms from the nearest of these on average, against {chance} for a random pick. "
    )
    skill = float(result["held_out_skill"])
    if np.isnan(skill):
        return text + "The choice cannot be checked on two halves of the record."
    outcome = "holds" if skill >= _CONVINCING else "is not clearly better than chance"
    return text + (
        f"The choice {outcome}: made on one half of the record, it has {max(skill, 0):.0%} of the "
        "best pick's advantage on the other."
    )
