"""Regimes: whether there are any, which sample is in which, and what each looks like."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ensketch.aliases import Memory
from ensketch.analyses.regimes import persistence
from ensketch.analyses.regimes.calendar import calendar_note, follow_calendar, seasons
from ensketch.analyses.regimes.clusters import Clusters, fit_clusters
from ensketch.analyses.regimes.method import clusters_instead
from ensketch.analyses.regimes.mixture import Mixture
from ensketch.analyses.regimes.model import RegimeModel, Screened
from ensketch.analyses.regimes.node import ROWS_PER_AXIS
from ensketch.analyses.regimes.options import RegimesOptions
from ensketch.analyses.regimes.screening import Screen, probe_rows
from ensketch.analyses.regimes.search import fit_regimes
from ensketch.analyses.regimes.verdict import verdict
from ensketch.array_types import Array
from ensketch.engine.memory import Need
from ensketch.engine.rows import Rows, rows_need, stacked
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps, with_samples
from ensketch.framework.new_samples import new_rows
from ensketch.framework.runner import analysing
from ensketch.framework.saving import require_result
from ensketch.kernels.holdout import SPLIT_BYTES, hold_out
from ensketch.linalg.principal import principal_need
from ensketch.linalg.whitening import SAMPLE_ROWS, Whitening, held_for_sampling
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_K_MEANS_BYTES = 40_000_000  # to import scikit-learn


def need(shape: Shape, options: RegimesOptions) -> Need:
    regimes, axes = options.n_regimes or options.max_regimes, options.n_axes
    k_means = options.method == "kmeans" or options.n_regimes is not None
    n, k = shape.n, shape.k
    axes = min(axes, k, n if k_means else max(2, n // ROWS_PER_AXIS))
    drawn = min(n, 2 * SAMPLE_ROWS)
    probes = 3 * shape.itemsize * k * min(n, probe_rows(k))
    fitting = principal_need(drawn, k, shape.itemsize, axes) | Need(probes)
    fitting |= Need(32 * drawn * axes, 3000 * drawn)
    labelling = rows_need(n, k, shape.itemsize) + Need(8 * n * (2 * regimes + 3))
    mapping = shape.maps_need(regimes) + Need(8 * n * (2 * regimes + 2))
    need = fitting | labelling | mapping | shape.result_need(regimes + 2, axes + regimes, regimes)
    return need + Need(SPLIT_BYTES * n + 16 * k * axes + k_means * _K_MEANS_BYTES)


def compute(job: Job, options: RegimesOptions) -> xr.Dataset:
    sketch, asked, most = job.sketch, options.n_regimes, options.max_regimes
    counts, method, alpha = (asked or 1, asked or most), options.method, options.alpha
    n_axes, independent, seed = options.n_axes, options.independent, options.seed
    if sketch.n_samples < 5:
        raise InputError(f"{sketch.n_samples} samples are too few to look for regimes.")
    if sketch.n_samples < 2 * counts[0]:
        raise InputError(f"{sketch.n_samples} samples are too few for {counts[0]} regimes.")
    rng, matrix = np.random.default_rng(seed), held_for_sampling(sketch.matrix)
    holdout, season = hold_out(sketch.series, independent, rng), seasons(sketch)
    search = fit_regimes(matrix, job.axes, holdout, season, counts, n_axes, alpha, rng)
    scanned, afresh = most if method == "kmeans" else 0, np.random.default_rng([seed, 1])
    k_means = partial(
        fit_clusters, matrix, job.axes, asked, scanned, n_axes, alpha, not independent, afresh
    )
    clusters = clusters_instead(search, method, asked, alpha, k_means)
    model, cuts = (clusters.model, []) if clusters else (search.model, search.tree.cuts)

    variables = _classified(model, matrix)
    del matrix, k_means  # before the read, for which other analyses may keep this one waiting
    labels, count = variables["label"][1], len(model.mixture.means)
    by_calendar = follow_calendar(labels, season)
    said = verdict(search, clusters, labels, asked is not None, counts[1], alpha, by_calendar)
    variables |= {
        "n_regimes": ((), count, "number of regimes"),
        "supported": ((), said.supported, "held-out valleys support this many regimes"),
        "p_multimodal": ((), said.p_multimodal, "held-out p-value against a single mode"),
        "p_gaussian": ((), said.p_gaussian, "held-out p-value against a Gaussian"),
        "p_valley": ("direction", [cut.p for cut in cuts], "held-out p-value of a split"),
        "held_out": ("sample", holdout.held_out, "kept from the neurons, for testing"),
        "n_outliers": ((), int((labels < 0).sum()), "samples screened out"),
    }
    variables |= _dynamics(labels, sketch, count) | _stored(model)
    numbers = {"regime": np.arange(count), "next_regime": np.arange(count)}
    if clusters:
        variables |= _evidence(clusters)
        numbers["n_groups"] = clusters.scan.counts
    else:
        variables["agreement"] = (), search.agreement, "adjusted Rand index between starts"
    result = labelled(variables, **numbers, **_series_names(sketch))
    if job.source:
        maps = job.maps(_contrasts(labels, count), "patterns", "regime")
        result = with_maps(result, maps, "regime")
    note = calendar_note(by_calendar, search.tree.p_calendar < alpha)
    step, units = sketch.time_step or (1, "steps")
    result.attrs = {
        "verdict": said.name,
        "method": "kmeans" if clusters else "bcm",
        "evidence": said.evidence,
        "summary": f"{said.summary} {note}".rstrip(),
        "held_out": holdout.description,
        "time_step": f"{step:g} {units.removesuffix('s') if step == 1 else units}",
        "alpha": alpha,
        "seed": seed,
    }
    return result


def apply_regimes(
    result: xr.Dataset,
    new: object,
    *,
    sketch: object = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """Assign new samples to regimes that were found before.

    Parameters
    ----------
    result
        What `regimes` returned.
    new
        Rows like the sketch's own, as from `sketch.transform`; or raw data, with `sketch`.
    sketch
        Whatever `regimes` was given. It projects raw data in `new`.
    workers
        How many tasks run at once.
    memory
        The budget for the whole process, such as "4GB".

    Returns
    -------
    xarray.Dataset
        `label`, `probability`, `outlier`, `response` and `scores` by sample, as `regimes` has them.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((600, 2))
    >>> x[::3, 0] += 8
    >>> result = es.regimes(x, independent=True)
    >>> es.apply_regimes(result, [[0.0, 0.0], [8.0, 0.0]])["label"].values.tolist()
    [0, 1]
    """
    require_result(result, "regimes", "log_odds_weights")
    with analysing(workers, memory):
        rows, coords = new_rows(result, new, sketch)
        found = labelled(_classified(_restored(result), rows), regime=result["regime"])
    return with_samples(found, coords)


def _classified(model: RegimeModel, matrix: Rows) -> Variables:
    edges = np.cumsum([1, len(model.mixture.means), len(model.valleys)])
    first, probability, response, scores = np.hsplit(stacked("regime-labels", model, matrix), edges)
    labels = first[:, 0].astype(np.int32)
    return {
        "label": ("sample", labels, "regime; -1 for an outlier"),
        "probability": (("sample", "regime"), probability, "probability of the regime"),
        "outlier": ("sample", labels < 0, "far from every regime"),
        "response": (("sample", "direction"), response, "standard deviations past a valley"),
        "scores": (("sample", "pc"), scores, "leading principal components, standardised"),
    }


def _evidence(clusters: Clusters) -> Variables:
    scan, both = clusters.scan, ("surrogate", "n_groups")
    return {
        "n_eofs": ((), clusters.n_eofs, "leading EOFs that k-means used"),
        "explained": ("n_groups", scan.explained, "share of their variance between the groups"),
        "surrogate_explained": (both, scan.by_surrogates, "the same, with random phases"),
        "p_surrogates": ("n_groups", scan.p, "p-value against noise of the same spectrum"),
        "start_agreement": ("n_groups", scan.between_starts, "adjusted Rand index between starts"),
        "half_agreement": ("n_groups", scan.between_halves, "adjusted Rand index between halves"),
    }


def _dynamics(labels: Array, sketch: Sketch, count: int) -> Variables:
    series = np.unique(sketch.series, return_inverse=True)[1]
    visits = persistence.table(series, labels, (int(series.max()) + 1, count))
    steps = persistence.transition_counts(labels, sketch.segments, count)
    pair = ("regime", "next_regime")
    return {
        "share": ("regime", visits.sum(axis=0) / visits.sum(), "share of the samples"),
        "frequency": (("series", "regime"), persistence.row_shares(visits), "share in each member"),
        "persistence": ("regime", persistence.mean_stay(steps), "mean stay, in time steps"),
        "transition": (pair, persistence.row_shares(steps), "probability of the next regime"),
        "transition_count": (pair, steps, "steps from one regime to the next"),
    }


def _series_names(sketch: Sketch) -> dict[str, object]:
    if "member" not in sketch.coords:
        return {}
    first = np.unique(sketch.series, return_index=True)[1]
    return {"series_member": ("series", sketch.coords["member"].values[first])}


def _contrasts(labels: Array, count: int) -> Array:
    """Coefficients that give each regime's mean less the mean of all but the outliers."""
    members = labels[:, None] == np.arange(count)
    coefficients = members / np.maximum(members.sum(axis=0), 1)
    coefficients[labels >= 0] -= members.any(axis=0) / members.sum()
    return np.asarray(coefficients)


def _stored(model: RegimeModel) -> Variables:
    whitening, mixture = model.screened.whitening, model.mixture
    first, second = model.screened.screen, model.screened.whitened_screen
    return {
        "centre": ("component", whitening.centre, "subtracted before whitening"),
        "whitening": (("component", "axis"), whitening.matrix, "from components to white axes"),
        "regime_mean": (("regime", "axis"), mixture.means, "whitened mean"),
        "log_odds_weights": (("regime", "axis"), mixture.weights, "slope of the log odds"),
        "log_odds_bias": ("regime", mixture.biases, "intercept of the log odds"),
        "weights": (("direction", "axis"), model.directions, "a neuron's direction"),
        "valley": ("direction", model.valleys, "where the neuron's valley lies"),
        "screen_centre": (("screen", "component"), first.centres, "centres of the outlier screen"),
        "screen_limit": ((), first.limit, "squared distance that makes an outlier"),
        "white_screen_centre": (("white_screen", "axis"), second.centres, "the same, whitened"),
        "white_screen_limit": ((), second.limit, "the same, whitened"),
    }


def _restored(result: xr.Dataset) -> RegimeModel:
    def values(*names: str) -> list[Any]:
        return [result[name].values for name in names]

    screened = Screened(
        Screen(*values("screen_centre", "screen_limit")),
        Whitening(*values("centre", "whitening")),
        Screen(*values("white_screen_centre", "white_screen_limit")),
    )
    mixture = Mixture(*values("regime_mean", "share", "log_odds_weights", "log_odds_bias"))
    return RegimeModel(screened, mixture, *values("weights", "valley"))
