"""An index as a table of samples, and its row for each sample of another variable."""

import numpy as np
import pandas as pd
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.times import clock_of, iso_date
from ensketch.framework.unstacking import UNNAMED
from ensketch.projection.api import as_sketch, is_sketch
from ensketch.sketch.preparation import labels_of
from ensketch_storage.errors import InputError

_DAYS = {"years": 365.25, "months": 30.44, "days": 1, "hours": 1 / 24}
_DATE_PARTS = {"year": 1, "month": 13, "day": 32, "hour": 24, "minute": 60}
_PARTS_KEPT = {"years": 1, "months": 2, "days": 3}


def as_index(scores: object, of: str) -> xr.DataArray:
    """Numbers with any labels that they have. A sketch gives the scores of its result `of`."""
    if is_sketch(scores):
        sketch, name = as_sketch(scores), of.replace("-", "_")
        if name not in sketch.results:
            raise InputError(f"This sketch has no saved {name}; run that first, for its scores.")
        scores = sketch.load(name)
    if isinstance(scores, xr.Dataset):
        if "scores" not in scores:
            raise InputError("That result has no scores; give one of its variables as the index.")
        scores = scores["scores"]
    if isinstance(scores, pd.Series | pd.DataFrame) and not _counts_rows(scores.index):
        table = scores.rename_axis([each or "time" for each in scores.index.names])
        scores = table.to_xarray()
        scores = scores.to_dataarray("mode") if isinstance(scores, xr.Dataset) else scores
    if not isinstance(scores, xr.DataArray):
        values: Array = np.ma.asarray(scores)
        if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
            raise InputError("scores must be a sketch, or numbers by sample and perhaps by mode.")
        scores = xr.DataArray(values, dims=("sample", "mode")[: values.ndim])
    if scores.dtype.kind not in "biuf" or not scores.size:
        raise InputError("There are no scores to regress on: they are empty, or not numbers.")
    return scores


def _counts_rows(labels: pd.Index) -> bool:
    return isinstance(labels, pd.RangeIndex) and labels.start == 0


def as_table(index: xr.DataArray, ensemble: Ensemble) -> xr.DataArray:
    """The index by sample and mode. Its modes are along the dimension that the samples lack."""
    known = {"sample", "member", "member_label", "time", "year", *ensemble.samples.dims}
    along = [dim for dim in index.dims if dim in known or _dated(index[dim].values)]
    others = [dim for dim in index.dims if dim not in along]
    if not along and others and others[0] != "mode":
        along.append(others.pop(0))
    if len(others) > 1 or not along:
        raise InputError(
            f"An index lies along samples, and at most one more dimension; this has {index.dims}."
        )
    shape = {dim: index.sizes[dim] for dim in along}
    coords = {
        str(name): ("sample", each.variable.set_dims(shape).values.ravel())
        for name, each in index.coords.items()
        if set(each.dims) <= set(along) and (each.dims or name in ("member", "member_label"))
    }
    values = index.transpose(*along, ...).values.reshape(np.prod([*shape.values()]), -1)
    modes = next((index[dim] for dim in (*others, "mode") if dim in index.coords), None)
    labels = 1 + np.arange(values.shape[1]) if modes is None else np.atleast_1d(modes.values)
    return xr.DataArray(values.astype("f8"), {**coords, "mode": labels}, ("sample", "mode"))


def matched(table: xr.DataArray, ensemble: Ensemble) -> Array:
    """The index for each row of the ensemble's matrix, or NaN."""
    samples, n = ensemble.samples, len(ensemble.samples)
    theirs = {name: each.values for name, each in labels_of(ensemble, np.arange(n)).coords.items()}
    # Results that have a dimension `member` or `time` call their samples' coordinate `…_label`.
    ours = {
        str(name).removesuffix("_label") if name not in theirs else name: each.values
        for name, each in table.coords.items()
        if each.dims == ("sample",)
    }
    if {*ours.get("member", ())} == {UNNAMED} and UNNAMED not in {*theirs.get("member", ())}:
        del ours["member"]  # the scores of a lone run serve all members
    step = samples.step_name
    if step not in ours and samples.dated:
        dated = [x for x in ours if x not in theirs and (_dated(ours[x]) or x == "year")]
        ours |= {step: ours.pop(dated[0])} if len(dated) == 1 else {}
    if step not in ours and "valid_time" in theirs and len(_dates_in(ours)) == 1:
        return _by_valid_time(table, ensemble, ours, theirs)
    if step not in ours or step not in theirs:
        return _by_position(table, ensemble, ours, theirs)
    names = [name for name in samples.dims if name in ours and name != step]
    keys = [[_plain(side[name]) for name in names] for side in (ours, theirs)]
    for side, times in zip(keys, _times(ours[step], theirs[step], ensemble), strict=True):
        side.append(times)
    return _looked_up(table, ensemble, keys, {name: ours[name] for name in (*names, step)})


def _dates_in(coords: dict[object, Array]) -> list[Array]:
    return [each for each in coords.values() if _dated(each)]


def _by_valid_time(
    table: xr.DataArray, ensemble: Ensemble, ours: dict[object, Array], theirs: dict[object, Array]
) -> Array:
    """A dated index for forecasts: each takes the index of the year, month or day it is for."""
    (dates,) = _dates_in(ours)
    spacing = _days_apart(dates)
    coarse = (parts for unit, parts in _PARTS_KEPT.items() if spacing > 0.9 * _DAYS[unit])
    parts = next(coarse, len(_DATE_PARTS))
    members = ["member"] * ("member" in ours and "member" in ensemble.samples.dims)
    keys = [
        [*(_plain(side[name]) for name in members), _date_numbers(times, parts)]
        for side, times in ((ours, dates), (theirs, theirs["valid_time"]))
    ]
    if not pd.MultiIndex.from_arrays([ensemble.samples.runs, keys[1][-1]]).is_unique:
        raise InputError(
            f"The scores are {spacing:.3g} days apart, and the forecasts have shorter steps."
        )
    return _looked_up(table, ensemble, keys, {x: ours[x] for x in members} | {"time": dates})


def _looked_up(
    table: xr.DataArray, ensemble: Ensemble, keys: list[list[Array]], labels: dict[str, Array]
) -> Array:
    """`keys` are the table's and then the samples'; `labels` are the former as given."""
    samples, n = ensemble.samples, len(ensemble.samples)
    own, wanted = map(pd.MultiIndex.from_arrays, keys)
    if not own.is_unique:
        raise InputError(
            f"The scores have several values for one {' and '.join(labels)} of the data. "
            "Select one member of them, or give both the same members and time step."
        )
    rows = own.get_indexer(wanted)
    if (rows < 0).all():
        spans = (f"{name} {_span(each)}" for name, each in labels.items())
        raise InputError(
            f"No sample of the data ({samples.name(0)} to {samples.name(n - 1)}) is among those "
            f"of the scores ({', '.join(spans)})."
        )
    return np.asarray(np.where(rows[:, None] < 0, np.nan, table.values[rows]))


def _span(labels: Array) -> str:
    dates = clock_of(labels)
    ends = map(iso_date, (dates.keys.min(), dates.keys.max())) if dates else labels[[0, -1]]
    return " to ".join(map(str, ends))


def _by_position(
    table: xr.DataArray, ensemble: Ensemble, ours: dict[object, Array], theirs: dict[object, Array]
) -> Array:
    """Where one side has no times: a value for every sample, or for every step of each member."""
    lengths, n = np.bincount(ensemble.samples.runs), len(ensemble.samples)
    shared = [name for name in ours if name in ensemble.samples.dims and name in theirs]
    if len(table) == n and all(np.array_equal(_plain(ours[x]), _plain(theirs[x])) for x in shared):
        return table.values
    if not shared and (lengths == len(table)).all():
        return np.tile(table.values, (len(lengths), 1))
    raise InputError(
        f"Without times on both sides, the scores ({len(table):,}) must be one for each sample of "
        f"the data ({n:,}), with the members in the same order."
    )


def _dated(values: Array) -> bool:
    return values.dtype.kind == "M" or hasattr(values.flat[0], "calendar")


def _plain(labels: Array) -> Array:
    """Labels that are equal however a file holds them."""
    if _dated(labels):
        return _date_numbers(labels, len(_DATE_PARTS))
    return (labels.astype("f8") if labels.dtype.kind in "iuf" else labels).astype(str)


def _date_numbers(dates: Array, parts: int) -> Array:
    """A number for each date, from its first so many parts: the year, the month, and so on."""
    codes, distinct = pd.factorize(dates)
    fields, number = xr.DataArray(distinct).dt, np.zeros(len(distinct), np.int64)
    for name, base in list(_DATE_PARTS.items())[:parts]:
        number = number * base + getattr(fields, name).values
    return np.asarray(number[codes])


def _days_apart(dates: Array) -> float:
    steps = np.abs(np.diff(dates).astype("m8[s]") / np.timedelta64(1, "D"))
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.nan


def _times(ours: Array, theirs: Array, ensemble: Ensemble) -> tuple[Array, Array]:
    """Both sides' times as keys. Stamps may differ within a year, month or day that is the step."""
    size, unit = ensemble.samples.time_step or (1, "")
    if not _dated(ours) and not _dated(theirs):
        return _plain(ours), _plain(theirs)
    if not _dated(theirs) or not (_dated(ours) or (unit == "years" and ours.dtype.kind in "iuf")):
        raise InputError("Only one of the scores and the data has dates, so they cannot be paired.")
    parts = _PARTS_KEPT.get(unit, len(_DATE_PARTS))
    if not _dated(ours):
        return ours.astype(np.int64), _date_numbers(theirs, parts)
    usual = _days_apart(ours)
    if unit in _DAYS and usual > 1.5 * size * _DAYS[unit]:
        raise InputError(
            f"The scores are {usual:.3g} days apart, and the data's step is "
            f"{size:g} {unit.removesuffix('s' * (size == 1))}; "
            "average the data to the same step, with average= (--average)."
        )
    return _date_numbers(ours, parts), _date_numbers(theirs, parts)
