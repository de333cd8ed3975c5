"""An independent check of a sketch against its source."""

from math import ceil, comb, sqrt
from numbers import Integral
from typing import Any

import xarray as xr

from ensketch.analyses.arguments import analysing
from ensketch.analyses.saving import save_result
from ensketch.graphs.budget import Memory
from ensketch.kernels.bounds import check_fraction
from ensketch.kernels.operators import check_seed
from ensketch.projecting import as_sketch
from ensketch.projecting.auditing import audit_separately
from ensketch.projecting.verdict import hides, percent
from ensketch_storage.errors import InputError


def audit(
    sketch: Any,
    pairs: int | str = 100_000,
    *,
    eps: float | None = None,
    seed: int = 0,
    source: Any = None,
    save: bool = True,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """Compare projected with exact float64 squared distances, in one pass over the source.

    Parameters
    ----------
    sketch
        A Sketch or the path of one.
    pairs
        How many pairs to check, or "all". They lie among the fewest samples that have so many.
    eps
        The tolerance, by default the sketch's own.
    seed
        Chooses the samples, independently of the projection's own audit.
    source
        Where the data is, if it has moved.
    save
        Keep the result with the sketch. An audit that found a violation is replaced only by one
        that finds as much.
    """
    if pairs != "all" and (not isinstance(pairs, Integral) or int(pairs) < 1):
        raise InputError(f'pairs must be a whole number of at least 1, or "all", not {pairs!r}.')
    if eps is not None:
        check_fraction("eps", eps)
    check_seed(seed)
    with analysing(workers, memory):
        sketch = as_sketch(sketch)
        if sketch.n_samples < 2:
            raise InputError("Distances need at least 2 samples, and this sketch has 1.")
        total = comb(sketch.n_samples, 2)
        wanted = total if pairs == "all" else min(int(pairs), total)
        count = ceil((1 + sqrt(1 + 8 * wanted)) / 2)
        result = audit_separately(sketch, sketch.ensemble(source), count, wanted, 2**64 + seed, eps)
    earlier = sketch.earlier("audit")
    if earlier is not None and hides(result, earlier, sketch.recipe["eps"]):
        result.attrs["known_error"] = known = float(earlier["max_error"])
        result.attrs["summary"] += (
            f" An earlier audit found a change of {percent(known)}, and stays the saved one."
        )
        save = False
    save_result(sketch, "audit", result, save=save)
    return result
