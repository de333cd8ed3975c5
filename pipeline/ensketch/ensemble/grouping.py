"""The groups of samples that `anomaly_by` names, such as each member's or each lead's."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.matrix import Piece
from ensketch.ensemble import times
from ensketch.ensemble.conventions import plain_values, value_dims
from ensketch.ensemble.forecasts import MARKS
from ensketch.ensemble.parts import Part
from ensketch.ensemble.row_tables import at_rows, row_indexes
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.spellings import span_of
from ensketch_storage.errors import InputError

_MODEL = "model", "source_id", "model_id"


def numbered(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The distinct keys and each row's place among them, in half the memory of `return_inverse`."""
    distinct = np.unique(keys)
    return distinct, np.searchsorted(distinct, keys)


def coordinate_for(samples: Samples, name: str) -> str | None:
    """The coordinate of the samples that has this name or this role, such as "lead"."""
    labels = {**samples.run_labels, samples.step_name: samples.step_labels}
    marks = {
        key: each.attrs.get("standard_name") for key, each in labels.items() if each is not None
    }
    roles = (key for key, mark in marks.items() if mark and mark == MARKS.get(name))
    return next((key for key in (name, *roles) if key in samples.dims), None)


def groups_of(samples: Samples, by: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The groups' names, such as "member=r1, lead=2", and each row's place among them."""
    names, codes = [""], np.zeros(len(samples), np.intp)
    for name in by:
        key = coordinate_for(samples, name)
        if key is None:
            raise InputError(
                f"anomaly_by names {name!r}, which is no coordinate of the samples nor an "
                f"attribute of all their files; they have {', '.join(samples.dims) or 'none'}."
            )
        if key in samples.run_labels:
            words, rows = _words(samples.run_labels[key]), samples.runs
        elif samples.dated:
            words, rows = [times.iso_date(each) for each in samples.step_keys], samples.steps
        else:
            labels = samples.step_labels
            bare = xr.Variable("sample", samples.step_keys)
            words, rows = _words(bare if labels is None else labels), samples.steps
        distinct, places = np.unique(words, return_inverse=True)
        pairs, codes = numbered(codes * len(distinct) + places[rows])
        names = [
            f"{names[pair // len(distinct)]}, {name}={distinct[pair % len(distinct)]}"
            for pair in pairs
        ]
    return [name.removeprefix(", ") for name in names], codes


def _words(labels: xr.Variable) -> list[str]:
    """Text for each label that is the same however a file or xarray holds it."""
    values = labels.values
    units = str(labels.attrs.get("units") or labels.attrs.get("source_units", ""))
    if values.dtype.kind == "m":
        values, units = values / np.timedelta64(1, "h"), "hours"
    if values.dtype.kind in "iuf":
        span = span_of(units)
        if span and span.microseconds:
            return [f"{float(each) * span.microseconds / times.DAY:.7g} days" for each in values]
        return [f"{each:.15g}" for each in values]
    clock = times.clock_of(values)
    return [times.iso_date(key) for key in clock.keys] if clock else list(map(str, values))


def with_groups(
    samples: Samples, parts: Sequence[Part], pieces: Sequence[Piece], by: Sequence[str]
) -> Samples:
    """The samples with a label for each of `by` that they lack and all their sources state."""
    for name in by:
        borrowed = name == "member" and samples.member_is_alias  # of `model`, say
        known = coordinate_for(samples, name) and not borrowed
        if known or (labels := _stated(name, parts, pieces)) is None:
            continue
        changes = np.r_[True, labels[1:] != labels[:-1]]
        starts = np.r_[True, np.diff(samples.runs) != 0]
        if not samples.independent and (changes & ~starts).any():
            raise InputError(
                f"anomaly_by needs one {name} for each run, and it changes at "
                f"{samples.name(int((changes & ~starts).argmax()))}."
            )
        starts |= changes
        run_labels = samples.labels_of(samples.runs[starts])
        samples = replace(
            samples,
            run_labels=run_labels | {name: xr.Variable("sample", labels[starts])},
            member_dims=list(dict.fromkeys([*samples.member_dims, name])),
            runs=np.cumsum(starts) - 1,
        )
    return samples


def _stated(name: str, parts: Sequence[Part], pieces: Sequence[Piece]) -> Array | None:
    """Each row's label, from a coordinate along sample dimensions or from a global attribute."""
    codes = np.empty(sum(piece.rows.size for piece in pieces), np.intp)
    known: dict[object, int] = {}
    for piece, part, index in row_indexes(pieces, parts):
        if (table := _table(name, part, index)) is None:
            return None
        labels = at_rows(table, index)
        own = [known.setdefault(label, len(known)) for label in labels.ravel().tolist()]
        codes[piece.rows] = np.reshape(own, labels.shape)
    return np.array(list(known))[codes]


def _table(name: str, part: Part, dims: Collection[str]) -> xr.Variable | None:
    source = part.source
    for key in _MODEL if name == "model" else [name]:
        own = source.variables.get(key)
        if own and set(along := value_dims(own)) <= set(dims):
            values = plain_values(own)
            return xr.Variable(along, values if values.dtype.kind in "iuf" else values.astype(str))
        if text := str(source.attrs.get(key, "")).strip():
            return xr.Variable((), text)
    return None
