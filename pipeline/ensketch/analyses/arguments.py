"""Checks of the arguments that analyses share."""

import json
from hashlib import sha256
from numbers import Integral
from typing import Any

from ensketch.ensemble.model import Ensemble
from ensketch.sketch import Sketch, SourceMissing
from ensketch_storage.errors import InputError


def whole_number(name: str, value: Any, least: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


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
