"""Regression maps from one read of the other variable."""

import json
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ensketch.analyses.regress.matching import as_table, matched
from ensketch.analyses.regress.options import RegressOptions
from ensketch.analyses.regress.significance import Probes, discoveries, most_probes
from ensketch.analyses.regress.verdict import verdict
from ensketch.array_types import Array
from ensketch.engine.budget import limits
from ensketch.engine.memory import Need, require, tasks_that_fit
from ensketch.engine.moments import Measured
from ensketch.engine.product_pass import PerRow
from ensketch.engine.products import maps_and_census, maps_need
from ensketch.engine.sweep import assemble
from ensketch.engine.threads import own_threads
from ensketch.ensemble.field import flat_mask, flat_weights, on_grids
from ensketch.ensemble.masks import settled_by, survey_passes, surveyed
from ensketch.ensemble.model import Ensemble
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps
from ensketch.framework.origins import origin_of
from ensketch.framework.runner import analysing
from ensketch.projection.api import as_sketch, is_sketch
from ensketch.projection.plan import moment_terms
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_TESTING_MAPS = 50  # that the test of one mode holds
_LEAST_SAMPLES = 4
_ROUNDING = 1e-12  # of a cell's raw spread: less variance than this is noise


@dataclass(frozen=True)
class _Sums:
    ensemble: Ensemble
    """With the matched rows as its `kept`, and the mask that the read found."""
    spread: Array
    """The standard deviation of each index."""
    probes: Probes
    products: Array
    """(Indices of length 1, then probes) × cells."""
    squares: Array
    """Of each cell's anomalies, or 0 where it does not vary."""
    reads: int


def home_of(options: RegressOptions) -> Sketch | None:
    """The sketch with which the result belongs, if there is one."""
    if is_sketch(options.input):
        return as_sketch(options.input)
    if options.sketch is not None:
        raise InputError("sketch must be a Sketch or the path of one.")
    return origin_of(options.index)


def need(shape: Shape | None, options: RegressOptions) -> Need:
    ensemble = options.ensemble
    matrix, modes = ensemble.matrix, as_table(options.index, ensemble).sizes["mode"]
    width = modes + most_probes(matrix.n_rows, int(ensemble.samples.runs.max()) + 1)
    testing = Need(8 * (2 * width + _TESTING_MAPS + 16 * modes) * matrix.n_columns)
    return (maps_need(matrix, width, moment_terms(ensemble)) | testing) + Need(300 * matrix.n_rows)


def without_sketch(options: RegressOptions) -> xr.Dataset:
    with analysing(options.workers, options.memory):
        require(need(None, options), "regress")
        return compute(None, options).assign_attrs(options=json.dumps(options.recipe()))


def compute(job: Job | None, options: RegressOptions) -> xr.Dataset:
    table = as_table(options.index, options.ensemble)
    sums = _sums(options.ensemble, matched(table, options.ensemble))
    ensemble, count = sums.ensemble, table.sizes["mode"]
    n, used = ensemble.n_samples, flat_mask(ensemble.fields)
    tested = used & (sums.squares > 0)
    if not tested.any():
        raise InputError("The data does not vary over the samples that it shares with the scores.")
    squares, products = sums.squares[tested], sums.products[:, tested]
    lost = ensemble.anomaly.design.shape[1] - 1 if ensemble.anomaly else 0
    slope = np.zeros((count, len(used)))
    correlation, chance = np.full((2, count, len(used)), np.nan)
    significant, (whole, worth) = np.zeros(slope.shape, bool), np.empty((2, count))
    slope[:, tested] = products[:count] / (np.sqrt(n - 1) * sums.spread[:, None])
    correlation[:, tested] = np.clip(products[:count] / np.sqrt(squares), -1, 1)

    def test(mode: int) -> None:
        own, samples = sums.probes.p_values(mode, products[mode], products[count:], squares, lost)
        significant[mode, tested], whole[mode] = discoveries(own, options.alpha, count)
        chance[mode, tested], worth[mode] = own, np.median(samples)

    with limits(tasks_that_fit(8 * _TESTING_MAPS * len(used))), own_threads() as pool:
        list(pool.map(test, range(count)))

    areas = np.square(flat_weights(ensemble.fields))
    explained = np.square(products[:count]) @ areas[tested] / (squares @ areas[tested])
    variables: Variables = {
        "score_std": ("mode", sums.spread, "standard deviation of the score"),
        "explained_variance_ratio": ("mode", explained, "share of the weighted variance"),
        "significant_area": ("mode", significant @ areas / areas.sum(), "share of the area"),
        "p_field": ("mode", whole, "p-value of the map, among all the maps"),
        "effective_samples": ("mode", worth, "independent samples, in the median cell"),
    }
    flags = on_grids(ensemble.fields, significant, "significant", "mode", with_units=False)
    maps = {
        **on_grids(ensemble.fields, slope, "slope", "mode"),
        **on_grids(ensemble.fields, correlation, "correlation", "mode", with_units=False),
        **on_grids(ensemble.fields, chance, "p_value", "mode", with_units=False),
        **{name: each.copy(data=each.values == 1) for name, each in flags.items()},
    }
    result = with_maps(labelled(variables, mode=table["mode"].values), maps, "mode")
    result.attrs = {"n_samples": n, "reads": sums.reads}
    return result.assign_attrs(summary=verdict(result, options.ensemble, options.alpha))


def _sums(ensemble: Ensemble, index: Array) -> _Sums:
    """One read; and another if it shows that some matched samples are empty."""
    reads = 0
    if "cell means" in survey_passes(ensemble):  # scaling would change no slope
        unscaled = replace(ensemble.options, standardize=False, equal_variance=False)
        filled = surveyed(replace(ensemble, options=unscaled))
        ensemble, reads = replace(ensemble, fields=filled.fields, kept=filled.kept), 1
    rows = ensemble.kept[np.isfinite(index[ensemble.kept]).all(axis=1)]
    while True:
        if len(rows) < _LEAST_SAMPLES:
            raise InputError(
                f"A regression needs {_LEAST_SAMPLES} samples that have both scores and data, and "
                f"there are {len(rows)}."
            )
        own = ensemble.keeping(rows)
        rows, matrix, anomaly = own.kept, own.matrix, own.anomaly
        if not np.ptp(index[rows], axis=0).all():
            raise InputError("A score is constant over the samples that it shares with the data.")
        spread = index[rows].std(axis=0, ddof=1)
        indices = (index[rows] - index[rows].mean(axis=0)) / (spread * np.sqrt(len(rows) - 1))
        probes = Probes.of(indices, own.samples.series[rows])
        columns = own.on_all_rows(np.hstack([indices, probes.columns]))
        marks = np.isin(np.arange(matrix.n_rows), rows)
        per_row = PerRow(
            anomaly.remove_transposed(columns) if anomaly else columns,
            Measured(marks, anomaly.moment_terms if anomaly else None),
        )
        del columns
        products, _, moments, census = maps_and_census(matrix, per_row)
        settled, reads = settled_by(ensemble, census), reads + 1
        if len(present := rows[np.isin(rows, settled.kept)]) == len(rows):
            break
        rows = present
    squares = assemble(matrix, {place: each.spread(anomaly) for place, each in moments.items()})
    squares *= squares > _ROUNDING * assemble(matrix, {at: m.squares for at, m in moments.items()})
    return _Sums(replace(own, fields=settled.fields), spread, probes, products.T, squares, reads)
