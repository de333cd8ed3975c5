"""What ties a result to its sketch, and the rules for saving it there."""

import xarray as xr

from ensketch.sketch.matching import origin
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError
from ensketch_storage.location import redact

NOT_SAVED = "not_saved"
"""The attribute that says why saving a result failed."""


def require_result(result: object, analysis: str, variable: str) -> None:
    """`variable` is one that only this analysis makes."""
    if not (isinstance(result, xr.Dataset) and variable in result and origin(result)):
        raise InputError(f"result must be the Dataset that {analysis} returned.")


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
