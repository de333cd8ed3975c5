"""What ties a result to its sketch, and the rule for saving it there."""

import json
from hashlib import sha256

import xarray as xr

from ensketch.sketch import Sketch


def identity(sketch: Sketch) -> str:
    """The same for any sketch of the same values, prepared in the same way."""
    parts = [list(sketch.facts["digest"]), sketch.recipe["weights"], sketch.facts["climatology"]]
    parts.append(sketch.recipe["options"]["base_period"])
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def operator_name(sketch: Sketch) -> str:
    return f"{sketch.kind}, k={sketch.k}, seed {sketch.seed}"


def save_result(sketch: Sketch, name: str, result: xr.Dataset, source_missing: bool) -> None:
    """Save the result, unless it lacked the source and would replace one that did not."""
    if source_missing:
        result.attrs["source_missing"] = 1
        if name in sketch.results and not sketch.load(name).attrs.get("source_missing"):
            result.attrs["summary"] += " It is not saved, so that the earlier result is kept."
            return
    sketch.save(name, result)
