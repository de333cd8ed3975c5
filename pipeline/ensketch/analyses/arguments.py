"""What analyses share: checks of their arguments, and the rules for computing and saving."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from numbers import Integral, Real
from typing import Any

import xarray as xr

from ensketch.ensemble.model import Ensemble
from ensketch.graphs.budget import Memory, limits
from ensketch.graphs.runtime import own_threads
from ensketch.sketch import Sketch, SourceMissing
from ensketch_storage.errors import InputError


@contextmanager
def analysing(workers: int | None, memory: Memory) -> Iterator[None]:
    """Within the limits, and with one BLAS thread a task: more would change the last bits."""
    with limits(workers, memory), own_threads():
        yield


def whole_number(name: str, value: Any, least: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)


def require_result(result: Any, analysis: str, variable: str) -> None:
    """`variable` is one that only this analysis makes."""
    if not (isinstance(result, xr.Dataset) and variable in result and "training" in result.attrs):
        raise InputError(f"result must be the Dataset that {analysis} returned.")


def identity(sketch: Sketch) -> str:
    """The same for any sketch of the same values, prepared in the same way."""
    parts = [list(sketch.facts["digest"]), sketch.recipe["weights"], sketch.facts["climatology"]]
    parts.append(sketch.recipe["options"]["base_period"])
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def operator_name(sketch: Sketch) -> str:
    return f"{sketch.kind}, k={sketch.k}, seed {sketch.seed}"


def reachable_source(sketch: Sketch, source: Any) -> Ensemble | None:
    """The sketch's source, or None if it is gone and the caller named no other place."""
    try:
        return sketch.ensemble(source)
    except SourceMissing:
        if source is not None:
            raise
        return None


def save_result(sketch: Sketch, name: str, result: xr.Dataset, source_missing: bool) -> None:
    """Save the result, unless it lacked the source and would replace one that did not."""
    if source_missing:
        result.attrs["source_missing"] = 1
        if name in sketch.results and not sketch.load(name).attrs.get("source_missing"):
            result.attrs["summary"] += " It is not saved, so that the earlier result is kept."
            return
    sketch.save(name, result)
