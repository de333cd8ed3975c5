"""Each member's own EOFs, matched and signed to those of all members together."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ensketch.analyses.eof.options import EofOptions
from ensketch.analyses.eof.rotation import flat_components, unit, varimax
from ensketch.array_types import Array
from ensketch.engine.grouped import Grouped, grouped_need
from ensketch.engine.lockstep import in_lockstep
from ensketch.engine.memory import STEP_COLUMNS, Need
from ensketch.engine.rows import Rows, gathered, held, selected
from ensketch.engine.sweep import read_whole
from ensketch.ensemble.field import split_cells
from ensketch.ensemble.model import Ensemble
from ensketch.framework.fields import maps_by_variable
from ensketch.framework.labelling import labelled
from ensketch.linalg.eigen import iterate
from ensketch.linalg.principal import principal_axes, principal_scores, rough_scores
from ensketch.linalg.refining import Reader, is_small
from ensketch.projection.plan import moment_terms
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_WIDTH, _LEAST_SPARE = 32, 8  # columns in a step, and the fewest beyond those wanted
_EXACT_GUESS = 8_000_000  # values of one member's sketch
_ALIKE = 0.9


@dataclass(frozen=True)
class _Own:
    loadings: Array
    """Cells × modes, whose squared lengths are shares of the member's variance."""
    error: float = 0


def members_of(source: Ensemble) -> tuple[Array, Array]:
    """For each kept sample its member's number, and the members' labels."""
    samples = source.samples
    names = [name for name in samples.member_dims if name in samples.dims]
    columns = [samples.run_labels[name].values for name in names if name in samples.run_labels]
    if len(columns) > 1:
        joined = np.array([" ".join(map(str, each)) for each in zip(*columns, strict=True)])
        own = samples.run_labels["member"].values if "member" in names else joined
        columns = [own if len(set(own)) == len(set(joined)) else joined]
    if not columns:
        raise InputError('by="member" needs members that each have a series of samples.')
    numbers, labels = pd.factorize(columns[0][samples.runs[source.kept]])
    return numbers, np.asarray(labels, columns[0].dtype)


def members_need(source: Ensemble, count: int) -> Need:
    matrix, members, width = source.matrix, len(members_of(source)[1]), count + _LEAST_SPARE + 1
    passes = grouped_need(matrix, members, width, moment_terms(source))
    bases = Need(5 * width * matrix.dtype.itemsize * members * matrix.n_columns)
    return passes + bases | Need(32 * count * members * matrix.n_columns)


def with_members(
    result: xr.Dataset, sketch: Sketch, source: Ensemble, reader: Reader, options: EofOptions
) -> xr.Dataset:
    """The pooled result, with each member's modes beside it."""
    from scipy.optimize import linear_sum_assignment

    (members, labels), pooled = members_of(source), flat_components(result)
    count = pooled.shape[1]
    if is_small(reader.matrix):
        found, reads = _in_memory(reader, members, count), 1
    else:
        means = maps_by_variable(result, "cell_mean").values()
        mean = np.nan_to_num(np.concatenate([each.values.ravel() for each in means]))
        found, reads = _streamed(sketch, reader, members, mean, count, options)
    components = np.full((len(labels), count, len(pooled)), np.nan)
    shares, likeness, ranks = np.full((3, len(labels), count), np.nan)
    for number, own in enumerate(found):
        loadings = own.loadings.astype("f8")
        if options.rotate and loadings.size:
            loadings = loadings @ varimax(loadings)[0]
        axes = unit(loadings)
        overlap = pooled.T @ axes
        modes, theirs = linear_sum_assignment(np.abs(overlap), maximize=True)
        components[number, modes] = (axes[:, theirs] * np.copysign(1, overlap[modes, theirs])).T
        shares[number, modes] = np.square(loadings).sum(axis=0)[theirs]
        likeness[number, modes], ranks[number, modes] = np.abs(overlap[modes, theirs]), theirs + 1

    dims, errors = ("member", "mode"), [own.error for own in found]
    variables = {
        "member_variance_ratio": (dims, shares, "share of the member's own variance"),
        "member_congruence": (dims, likeness, "uncentred correlation with the pooled map"),
        "member_rank": (dims, ranks, "the mode's number among the member's own"),
        "least_congruence": (("mode",), np.fmin.reduce(likeness), "the least over members"),
        "member_error": (("member",), errors, "estimated error of its maps and variances"),
    }
    result = result.assign(labelled(dict(variables), member=labels))
    pairs = zip(sketch.fields, split_cells(sketch.fields, components), strict=True)
    for field, values in pairs:
        like = maps_by_variable(result, "components")[field.name]
        np.copyto(values, np.nan, where=~field.mask)
        result[f"member_{like.name}"] = ("member", *like.dims), values, like.attrs
    result.attrs["reads"] += reads
    result.attrs["members_converged"] = int(max(errors) <= options.tolerance)
    return result


def _in_memory(reader: Reader, members: Array, count: int) -> list[_Own]:
    values = reader.centring.apply(read_whole(reader.matrix))
    values *= reader.weights
    found = []
    for number in range(members.max() + 1):
        own = values[members == number]
        if np.ptp(own, axis=0).any():
            each = principal_axes(own, count)
            found.append(_Own(each.axes * np.sqrt(each.variances / each.total)))
        else:
            found.append(_Own(np.empty((own.shape[1], 0))))
    return found


def _streamed(
    sketch: Sketch, reader: Reader, members: Array, mean: Array, count: int, options: EofOptions
) -> tuple[list[_Own], int]:
    """Block Lanczos on each member's Z·Zᵀ, at two reads a step for all of them; and the reads."""
    matrix, anomaly, kept = reader.matrix, reader.centring.anomaly, reader.centring.kept
    groups = np.full(matrix.n_rows, -1)
    groups[kept] = members
    data = Grouped.of(matrix, groups, mean, anomaly)
    rows = [kept[members == number] for number in range(members.max() + 1)]
    weights = reader.weights.astype(matrix.dtype)[:, None]
    affordable = STEP_COLUMNS.bytes() // (len(rows) * weights.nbytes)
    width = max(count + _LEAST_SPARE, min(_WIDTH, affordable))
    totals, reads = np.zeros(len(rows)), int(anomaly is not None)

    def products(asked: dict[int, Array]) -> dict[int, tuple[Array, ...]]:
        nonlocal reads
        reads += 2
        coefficients = np.zeros((matrix.n_rows, width + 1))  # the last is for the member's mean
        for number, columns in asked.items():
            coefficients[rows[number], : columns.shape[1]] = columns - columns.mean(axis=0)
            coefficients[rows[number], -1] = len(columns) ** -0.5
        maps, squares = data.maps(coefficients)
        for number, columns in asked.items():
            offset = np.square(maps[number][:, -1] * reader.weights).sum()
            totals[number] = squares[rows[number]].sum() - offset
            maps[number] = maps[number][:, : columns.shape[1]] * weights
        back = data.scores({number: maps[number] * weights for number in asked}, width)
        images = {number: back[rows[number], : asked[number].shape[1]] for number in asked}
        return {number: (maps[number], each - each.mean(axis=0)) for number, each in images.items()}

    lanczos = partial(
        iterate, count=count, tolerance=options.tolerance, steps=options.max_reads // 2
    )
    projected = held(sketch.matrix)
    guesses = (_guess(projected, members == number, width) for number in range(len(rows)))
    found = in_lockstep([partial(lanczos, start=each) for each in guesses], products)
    errors = (np.r_[0, each.axis_error, each.value_error].max() for each in found)
    parts = zip(found, np.sqrt(np.maximum(totals, 0)).tolist(), errors, strict=True)
    return [_Own(each.scores / size, error) for each, size, error in parts], reads


def _guess(projected: Rows, rows: Array, width: int) -> Array:
    """Columns near the leading scores of these rows of the sketch, and then random ones."""
    n = int(rows.sum())
    guess = np.random.default_rng(0).standard_normal((n, max(1, min(width, n - 1))))
    if n > 1:
        if n * projected.shape[1] <= _EXACT_GUESS and min(n, projected.shape[1]) <= 1024:
            known = principal_scores(gathered(projected, rows), guess.shape[1])[0]
        else:
            known = rough_scores(selected(projected, rows), guess.shape[1])
        guess[:, : known.shape[1]] = known
    return np.asarray(guess - guess.mean(axis=0) * (n > 1))


def members_verdict(result: xr.Dataset) -> str:
    likeness, shares = (
        result[f"member_{x}"].values[:, 0] for x in ("congruence", "variance_ratio")
    )
    text = (
        f"{np.count_nonzero(likeness >= _ALIKE)} of {len(likeness)} members have the first mode "
        f"of the ensemble (congruence {_ALIKE} or more)."
    )
    if np.isfinite(shares).any():
        text += f" Their nearest mode explains {np.nanmin(shares):.1%} to {np.nanmax(shares):.1%}."
    if not result.attrs["members_converged"]:
        text += (
            f" Some members' modes have not converged (estimated error "
            f"{float(result['member_error'].max()):.2%}); raise max_reads or ask for fewer."
        )
    return text
