"""An independent check of a sketch against its source."""

from math import ceil, comb, sqrt

import xarray as xr

from ensketch.analyses.audit.options import AuditOptions
from ensketch.engine.memory import Need
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.projection.auditing import AuditedRows, audit_need, audit_separately
from ensketch.projection.verdict import percent
from ensketch.sketch.violations import hides, largest_error
from ensketch_storage.errors import InputError

_APART = 2**64  # from every seed of a projection, whose own audit draws with that


def need(shape: Shape, options: AuditOptions) -> Need:
    if shape.source is None:
        return Need()
    sample = AuditedRows.of(shape.source, _sample_size(shape.n, options)[1], _APART + options.seed)
    return audit_need(shape.k, shape.source, sample)


def compute(job: Job, options: AuditOptions) -> xr.Dataset:
    sketch = job.sketch
    source = job.source or sketch.ensemble()  # which says where the source was
    if sketch.n_samples < 2:
        raise InputError("Distances need at least 2 samples, and this sketch has 1.")
    pairs, count = _sample_size(sketch.n_samples, options)
    result = audit_separately(sketch, source, count, pairs, _APART + options.seed, options.eps)
    earlier = sketch.earlier("audit")
    if earlier is not None and hides(result, earlier, sketch.recipe.eps):
        result.attrs["known_error"] = known = largest_error(earlier)
        result.attrs["summary"] += (
            f" An earlier audit found a change of {percent(known)}, and stays the saved one."
        )
    return result


def _sample_size(n: int, options: AuditOptions) -> tuple[int, int]:
    """The pairs to check, and the fewest samples that have so many."""
    pairs = comb(n, 2) if options.pairs == "all" else min(int(options.pairs), comb(n, 2))
    return pairs, ceil((1 + sqrt(1 + 8 * pairs)) / 2)
