"""Regimes: whether there are any, which sample is in which, and what each looks like."""

from functools import partial
from typing import Any, get_args

import numpy as np
import xarray as xr

from ensketch.analyses.admission import admitted
from ensketch.analyses.arguments import analysing, require_result, whole_number
from ensketch.analyses.labelling import Variables, labelled, with_maps
from ensketch.analyses.needs import regimes_need
from ensketch.analyses.new_samples import fitted_on, new_rows
from ensketch.analyses.regime_calendar import calendar_note, seasons
from ensketch.analyses.regime_method import Method, clusters_instead
from ensketch.analyses.regime_verdict import verdict
from ensketch.analyses.saving import save_result
from ensketch.graphs.budget import Memory
from ensketch.graphs.regime_kmeans import Clusters, fit_clusters
from ensketch.graphs.regimes import fit_regimes
from ensketch.graphs.rows import Rows, held, stacked
from ensketch.kernels import persistence
from ensketch.kernels.eigen import Array
from ensketch.kernels.holdout import hold_out
from ensketch.kernels.mixture import Mixture
from ensketch.kernels.regime_model import RegimeModel, Screened
from ensketch.kernels.screening import Screen
from ensketch.kernels.whitening import Whitening
from ensketch.sketch import Sketch
from ensketch_storage.errors import InputError

_MOST_REGIMES, _MOST_AXES = 50, 256


def regimes(
    data: Any,
    n_regimes: int | None = None,
    *,
    method: Method = "auto",
    max_regimes: int = 12,
    n_axes: int = 64,
    alpha: float = 0.05,
    independent: bool = False,
    patterns: bool = True,
    source: Any = None,
    seed: int = 0,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """Each sample's regime, the regimes' maps and transitions, and the evidence for them.

    `attrs["verdict"]` is "regimes" (held-out samples confirm a valley), "non-gaussian", "no
    evidence" (against a Gaussian) or "too few samples". `attrs["method"]` names what gave the
    labels, and `attrs["evidence"]` is "confirmed", "significant", "reproducible" or "none".
    `label` counts from 0 for the commonest regime, and is −1 for an outlier.

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes. The rows of a plain array are one run.
    n_regimes
        Return this many, whatever the evidence. `supported` says whether valleys part them all.
    method
        "bcm" searches for valleys with a bank of neurons. "kmeans" clusters the leading EOFs.
        "auto" is "bcm", unless `n_regimes` is given and the search cannot back that many.
    max_regimes
        Without `n_regimes`, stop at this many. "kmeans" tests every number up to it.
    n_axes
        Search within this many leading principal axes; fewer if samples are scarce.
    alpha
        The level of each test.
    independent
        The samples are independent draws, and their order means nothing.
    patterns
        Make composite maps, which takes one pass over the source.
    source
        The sketch's source, if it has moved.
    """
    most = whole_number("max_regimes", max_regimes, 2)
    asked = None if n_regimes is None else whole_number("n_regimes", n_regimes, 1)
    counts = asked or 1, asked or most
    n_axes, seed = whole_number("n_axes", n_axes, 1), whole_number("seed", seed, 0)
    if max(counts[1], most) > _MOST_REGIMES or n_axes > _MOST_AXES:
        raise InputError(f"At most {_MOST_REGIMES} regimes can be sought, in {_MOST_AXES} axes.")
    if not (isinstance(alpha, float) and 0 < alpha < 0.5):
        raise InputError(f"alpha must lie between 0 and 0.5, not {alpha!r}.")
    if method not in get_args(Method):
        raise InputError(f"method must be one of {get_args(Method)}, not {method!r}.")
    clustered = method == "kmeans" or asked is not None
    need = partial(regimes_need, regimes=counts[1], axes=n_axes, k_means=clustered)
    with analysing(workers, memory):
        sketch, ensemble = admitted(data, "Finding regimes", need, source, patterns)
        if sketch.n_samples < 5:
            raise InputError(f"{sketch.n_samples} samples are too few to look for regimes.")
        if sketch.n_samples < 2 * counts[0]:
            raise InputError(f"{sketch.n_samples} samples are too few for {counts[0]} regimes.")
        rng, matrix = np.random.default_rng(seed), held(sketch.matrix)
        holdout, season = hold_out(sketch.series, independent, rng), seasons(sketch)
        search = fit_regimes(matrix, holdout, season, counts, n_axes, alpha, rng)
        scanned, afresh = most if method == "kmeans" else 0, np.random.default_rng([seed, 1])
        k_means = partial(
            fit_clusters, matrix, asked, scanned, n_axes, alpha, not independent, afresh
        )
        clusters = clusters_instead(search, method, asked, alpha, k_means)
        model, cuts = (clusters.model, []) if clusters else (search.model, search.tree.cuts)

        variables = _classified(model, matrix)
        labels, count = variables["label"][1], len(model.mixture.means)
        said = verdict(search, clusters, labels, asked is not None, counts[1], alpha)
        variables |= {
            "n_regimes": ((), count, "number of regimes"),
            "supported": ((), said.supported, "held-out valleys support this many regimes"),
            "p_multimodal": ((), said.p_multimodal, "held-out p-value against a single mode"),
            "p_gaussian": ((), said.p_gaussian, "held-out p-value against a Gaussian"),
            "p_valley": ("direction", [cut.p for cut in cuts], "held-out p-value of a split"),
            "held_out": ("sample", holdout.held, "kept from the neurons, for testing"),
            "n_outliers": ((), int((labels < 0).sum()), "samples screened out"),
        }
        variables |= _dynamics(labels, sketch, count) | _stored(model)
        numbers = {"regime": np.arange(count), "next_regime": np.arange(count)}
        if clusters:
            variables |= _evidence(clusters)
            numbers["n_groups"] = clusters.scan.counts
        else:
            variables["agreement"] = (), search.agreement, "adjusted Rand index between starts"
        result = labelled(variables, sketch.coords | numbers | _series_names(sketch))
        if ensemble is not None:
            result = with_maps(
                result, sketch.maps(_contrasts(labels, count), "patterns", "regime", ensemble)
            )
        notes = [
            calendar_note(labels, season, search.tree.p_calendar < alpha),
            "There are no maps, as the source is gone." if patterns and ensemble is None else "",
        ]
        result.attrs = {
            "verdict": said.name,
            "method": "kmeans" if clusters else "bcm",
            "evidence": said.evidence,
            "summary": " ".join(filter(None, [said.summary, *notes])),
            "held_out": holdout.description,
            "time_step": "{:g} {}".format(*sketch.time_step) if sketch.time_step else "1 step",
            "alpha": alpha,
            "seed": seed,
            **fitted_on(sketch),
        }
        save_result(sketch, "regimes", result, patterns and ensemble is None)
    return result


def apply_regimes(
    result: xr.Dataset,
    new: Any,
    *,
    sketch: Any = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """`label`, `probability`, `outlier` and `response` for new samples.

    `new` holds rows like the sketch's own, as from `sketch.transform`. Or give raw data, and as
    `sketch` whatever `regimes` was given.
    """
    require_result(result, "regimes", "log_odds_weights")
    with analysing(workers, memory):
        rows, coords = new_rows(result, new, sketch)
        return labelled(
            _classified(_restored(result), rows), {**coords, "regime": result["regime"]}
        )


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


def _series_names(sketch: Sketch) -> dict[str, Any]:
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
