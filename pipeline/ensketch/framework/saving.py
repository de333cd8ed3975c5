"""What ties a result to its sketch, and the rules for saving it there."""

from dataclasses import replace

import xarray as xr

from ensketch.engine.sweep import digest_of
from ensketch.sketch.identity import ATTRIBUTE, Identity, fits_format_1
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError
from ensketch_storage.location import redact

NOT_SAVED = "not_saved"
"""The attribute that says why saving a result failed."""


def require_result(result: object, analysis: str, variable: str) -> None:
    """`variable` is one that only this analysis makes."""
    known = isinstance(result, xr.Dataset) and variable in result
    if not (known and {ATTRIBUTE, "training"} & getattr(result, "attrs", {}).keys()):
        raise InputError(f"result must be the Dataset that {analysis} returned.")


def require_found_from(result: xr.Dataset, sketch: Sketch, in_its_space: bool) -> None:
    """Raise unless the result came from this data, prepared in this way.

    A result that lies `in_its_space`, and not on the grid, needs the same projection too.
    """
    own, theirs = sketch.identity, Identity.carried_by(result.attrs)
    if theirs is None:
        data, operator = fits_format_1(result.attrs, sketch, _checksum_like((0, 0), sketch))
    else:
        operator = theirs.operator == own.operator
        data = theirs.preparation == own.preparation
        data = data and theirs.values == _checksum_like(theirs.values, sketch)
    if not data:
        raise InputError(
            "This result was found from another sketch or other training data: the values, "
            "weights, scaling and anomalies must all be the same."
        )
    if in_its_space and not operator:
        other = theirs.operator if theirs else result.attrs["operator"]
        raise InputError(f"This result came from another sketch ({other}), not {own.operator}.")


def _checksum_like(other: tuple[int, ...], sketch: Sketch) -> tuple[int, ...]:
    """The checksum of the sketch's source, as the store format of `other` takes it."""
    if len(other) == len(sketch.identity.values):
        return sketch.identity.values
    return digest_of(replace(sketch.ensemble().matrix, digest=other))


def save_result(sketch: Sketch, name: str, result: xr.Dataset) -> None:
    """Save the result with its sketch. Where that is not done, its summary says why."""
    earlier = sketch.earlier(name) if result.attrs.get("source_missing") else None
    if earlier is not None and not earlier.attrs.get("source_missing"):
        result.attrs["summary"] += " It is not saved, so that the earlier result is kept."
        return
    try:
        sketch.save(name, result)
    except Exception as error:  # whatever the cause, it must not cost the caller the result
        result.attrs[NOT_SAVED] = reason = redact(str(error) or type(error).__name__).rstrip(".")
        result.attrs["summary"] += f" It was not saved: {reason}."
