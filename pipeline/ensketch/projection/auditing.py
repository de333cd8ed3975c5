"""Projected distances beside exact ones, for all pairs among a sample of the samples."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import comb
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.budget import reserved, scratch_folder
from ensketch.engine.memory import AUDITED_ROWS, Need, require
from ensketch.engine.pairs import (
    HEIGHT,
    TILES_WITH_SUMS,
    Gathered,
    Probe,
    distances_need,
    gather,
    gather_need,
)
from ensketch.engine.projection import Product
from ensketch.ensemble.model import Ensemble
from ensketch.kernels.distances import squared_distances
from ensketch.projection.distortion import MOST_LISTED, Distortion
from ensketch.projection.plan import AUDITED_SAMPLES
from ensketch.projection.verdict import percent
from ensketch.sketch.identity import ATTRIBUTE
from ensketch.sketch.model import Sketch
from ensketch.sketch.violations import hides, largest_error
from ensketch_storage.checkpoints import Checkpoints, Entry
from ensketch_storage.location import Location

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RESOLUTION = 32  # rounding errors: a pair this far apart is measured to about half a percent
_LEAST_PAIRS = 2000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditedRows:
    """Rows of X, ascending, and what a pass must gather to give their exact anomalies."""

    rows: NDArray[np.int64]
    probe: Probe
    mixing: "csr_array | None"
    """What each row loses of each of the probe's sums."""

    @classmethod
    def of(cls, ensemble: Ensemble, count: int, seed: int) -> Self:
        rows = _choose(ensemble, count, seed)
        mixing, sums = ensemble.anomaly.for_rows(rows) if ensemble.anomaly else (None, None)
        return cls(rows, Probe.of(len(ensemble.samples), rows, sums), mixing)

    def settled(self, ensemble: Ensemble) -> Self | None:
        """The same now that empty samples are known, or None if it needs other sums."""
        if not ensemble.anomaly or len(ensemble.kept) == len(ensemble.samples):
            return self
        (mixing, needed), gathered = ensemble.anomaly.for_rows(self.rows), self.probe.sums
        if gathered is None or needed.shape != gathered.shape:
            return None
        differing = (abs(needed - gathered) > 1e-12).nonzero()[0]
        counted = np.ones(len(ensemble.samples), bool)
        if not ensemble.cut_short and ensemble.options.stand_in is None:  # empty rows were zeros
            counted[:] = False
            counted[ensemble.kept] = counted[ensemble.lone] = True
        return None if counted[differing].any() else replace(self, mixing=mixing)


def _choose(ensemble: Ensemble, count: int, seed: int) -> NDArray[np.int64]:
    """Random samples, each with the one that follows it in time where there is one."""
    kept = ensemble.kept
    if count >= len(kept):
        return kept
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(kept))
    if ensemble.anomaly:  # each term that the sample touches costs a sum over the full grid
        design = max(
            (step.design for step in ensemble.anomaly.steps), key=lambda each: each.shape[1]
        )
        term = design.indices[design.indptr[kept]]
        order = order[np.argsort(rng.permutation(design.shape[1])[term[order]], kind="stable")]
    firsts = order[:count]
    series = ensemble.samples.series[kept]
    following = np.minimum(firsts + 1, len(kept) - 1)
    both = np.c_[firsts, np.where(series[following] == series[firsts], following, firsts)].ravel()
    first_seen = np.sort(np.unique(both, return_index=True)[1])
    return np.sort(kept.take(both[first_seen[:count]]))


def audit_separately(
    sketch: Sketch,
    ensemble: Ensemble,
    count: int,
    pairs: int | None,
    seed: int,
    eps: float | None = None,
) -> xr.Dataset:
    """An audit of `pairs` (None: all) among `count` samples, from a pass of its own."""
    sample = AuditedRows.of(ensemble, count, seed)
    if reserved() is None:
        need = audit_need(sketch.k, ensemble, sample)
        require(need, f"Auditing {len(sample.rows):,} samples", "check fewer pairs")
    terms = 0 if sample.probe.sums is None else sample.probe.sums.shape[1]
    column_bytes = len(sample.rows) * ensemble.dtype.itemsize + 8 * terms * TILES_WITH_SUMS
    with ExitStack() as stack:
        checkpoints = Checkpoints()
        if not AUDITED_ROWS.holds_here(column_bytes * ensemble.matrix.n_columns):
            checkpoints = Checkpoints(Location.of(stack.enter_context(scratch_folder())))
        entries = gather(ensemble.matrix, sample.probe, checkpoints)
        return _compare(sketch, ensemble, sample, entries, pairs=pairs, eps=eps)


def audit_need(k: int, ensemble: Ensemble, sample: AuditedRows) -> Need:
    count = len(sample.rows)
    height = min(count, _height(k))
    listed = 160 * min(count**2 // 2, 2 * MOST_LISTED)  # five columns, joined and then encoded
    compared = Need(32 * height * k + 80 * height**2 + listed)
    compared += distances_need(ensemble.matrix, count)
    return (gather_need(ensemble.matrix, sample.probe) | compared) + Need(48 * ensemble.n_samples)


def _height(k: int) -> int:
    """Samples to compare at once."""
    return max(64, min(HEIGHT, 8_000_000 // k))


def first_audit(
    sketch: Sketch, sample: AuditedRows, gathered: Sequence[Entry], projected: Array
) -> xr.Dataset:
    """From the rows that the projection's own pass gathered, or a pass more if they fall short.

    `projected` has a row for each of the chosen samples that is not empty.
    """
    ensemble, n = sketch.ensemble(), sketch.n_samples
    settled = sample.settled(ensemble)
    if not settled or comb(len(projected), 2) < min(_LEAST_PAIRS, comb(n, 2)):
        logger.info("Auditing in a pass of its own, because of empty samples")
        return separate_first_audit(sketch)
    return _compare(sketch, ensemble, settled, gathered, projected)


def separate_first_audit(sketch: Sketch) -> xr.Dataset:
    """The audit that comes with a projection, from a pass of its own."""
    return audit_separately(sketch, sketch.ensemble(), AUDITED_SAMPLES, None, sketch.seed)


def audit_of_appended(
    longer: Sketch,
    new: Ensemble,
    rows: NDArray[np.int64],
    sample: AuditedRows,
    product: Product,
    earlier: xr.Dataset | None,
) -> xr.Dataset | None:
    """From the pass over the `new` samples, which now have these `rows`. None if it has no pair.

    Their anomalies depend on the old files, so the distances are those before anomalies.
    """
    kept, targets = longer.order["row"].values, rows[sample.rows]
    slots = np.flatnonzero(np.isin(targets, kept))
    if len(slots) < 2:
        return None
    projected = product.sums.take(sample.rows[slots], np.float64)
    gathered = Gathered(product.gathered, new.matrix, None)
    positions = np.searchsorted(kept, targets[slots])
    audit = _distortion(longer, gathered, slots, positions, projected)
    audit.attrs[ATTRIBUTE] = str(longer.identity)
    audit.attrs["summary"] += (
        f" These are appended samples{', before anomalies' * bool(longer.facts.climatology)}."
    )
    if earlier is not None and hides(audit, earlier, longer.recipe.eps):
        audit.attrs["known_error"] = known = largest_error(earlier)
        audit.attrs["summary"] += f" The shorter sketch's audit found a change of {percent(known)}."
    return audit


def _compare(
    sketch: Sketch,
    ensemble: Ensemble,
    sample: AuditedRows,
    entries: Sequence[Entry],
    projected: Array | None = None,
    pairs: int | None = None,
    eps: float | None = None,
) -> xr.Dataset:
    """The audit of the chosen samples that are not empty. Without `projected`, they are read."""
    places = np.searchsorted(ensemble.kept, sample.rows)
    slots = np.flatnonzero(ensemble.kept.take(places, mode="clip") == sample.rows)
    gathered = Gathered(entries, ensemble.matrix, sample.mixing)
    return _distortion(sketch, gathered, slots, places[slots], projected, pairs, eps)


def _distortion(
    sketch: Sketch,
    gathered: Gathered,
    slots: Array,
    positions: Array,
    projected: Array | None,
    pairs: int | None = None,
    eps: float | None = None,
) -> xr.Dataset:
    """The audit of the gathered samples at `slots`, which have these `positions` in the sketch."""
    distortion, height = Distortion(sketch, eps), _height(sketch.k)
    groups = [np.arange(top, min(top + height, len(slots))) for top in range(0, len(slots), height)]

    def rows_at(at: Array) -> Array:
        return sketch.take(positions[at]) if projected is None else projected[at]

    for number, later in enumerate(groups):
        b = rows_at(later)
        for earlier in groups[: number + 1]:
            a = b if earlier is later else rows_at(earlier)
            wanted = np.less.outer(earlier, later)
            if pairs is not None:
                wanted &= np.add.outer(earlier, later * (later - 1) // 2) < pairs
            i, j = np.nonzero(wanted)
            true = gathered.distances(slots[earlier], slots[later])
            sizes = [squared_distances(rows, 0 * rows[:1])[:, 0] ** 0.5 for rows in (a, b)]
            noise = (
                np.finfo(sketch.dtype).eps * np.minimum(sizes[0][i], sizes[1][j])
                + sketch.facts.rounding
            )
            distortion.add(
                positions[earlier[i]],
                positions[later[j]],
                true[i, j],
                squared_distances(a, b)[i, j],
                (_RESOLUTION * noise) ** 2,
            )
    return distortion.to_dataset(len(slots))
