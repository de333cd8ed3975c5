"""Checks that a result is used only with the sketch, or the rows, that it was found from."""

from dataclasses import replace

import xarray as xr

from ensketch.sketch import format_1
from ensketch.sketch.identity import ATTRIBUTE, Identity
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError


def origin(result: xr.Dataset) -> str:
    """What a result says of the sketch that it was found from; empty if nothing."""
    return str(result.attrs.get(ATTRIBUTE) or result.attrs.get(format_1.TRAINING, ""))


def require_found_from(result: xr.Dataset, sketch: Sketch, in_its_space: bool) -> None:
    """Raise unless the result came from this data, prepared in this way.

    A result that lies `in_its_space`, and not on the grid, needs the same R too.
    """
    own, theirs = sketch.identity, Identity.carried_by(result.attrs)
    if theirs:
        same = theirs.preparation == own.preparation
        same = same and theirs.values == _checksum_like(theirs.values, sketch)
        named = {format_1.OPERATOR: theirs.operator}
    else:
        checksum, named = _checksum_like(format_1.CHECKSUM, sketch), result.attrs
        names = format_1.training_names(sketch.recipe, sketch.facts, sketch.fields, checksum)
        same = origin(result) in ("", *names)
    if not same:
        raise InputError(
            "This result was found from another sketch or other training data: the values, "
            "weights, scaling and anomalies must all be the same."
        )
    if in_its_space and not format_1.operator_fits(named, own.operator):
        other = named[format_1.OPERATOR]
        raise InputError(f"This result came from another sketch ({other}), not {own.operator}.")


def _checksum_like(other: tuple[int, ...], sketch: Sketch) -> tuple[int, ...]:
    own = sketch.facts.digest
    return own if len(own) == len(other) else format_1.checksum_like(other, sketch.ensemble())


def require_rows_of(result: xr.Dataset, rows: xr.DataArray) -> None:
    """Raise if projected rows say that they are of another sketch than the result."""
    own, theirs = Identity.carried_by(result.attrs), Identity.carried_by(rows.attrs)
    if own and theirs and len(own.values) != len(theirs.values):
        theirs = replace(theirs, values=own.values)  # only the source could compare two formats
    if theirs and not (
        own == theirs if own else format_1.operator_fits(result.attrs, theirs.operator)
    ):
        raise InputError(
            f"These rows are of another sketch ({theirs.operator}) than the result; put the "
            "data through the transform of the result's own."
        )
