"""The stages of a projection: survey, project, settle the mask, remove anomalies, write, audit."""

import json
import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ensketch.array_types import Array
from ensketch.engine.cuts import Layout
from ensketch.engine.memory import tidy
from ensketch.engine.projection import Product, Projection
from ensketch.engine.write_chunks import Finishing, finishings
from ensketch.ensemble.field import flat_mask
from ensketch.ensemble.masks import mask_was_fixed, settled_by, survey_passes, surveyed
from ensketch.ensemble.model import Ensemble
from ensketch.projection.auditing import AuditedRows, first_audit
from ensketch.projection.plan import AUDITED_SAMPLES, Plan, cut_name, plan_for
from ensketch.sketch.facts import Facts
from ensketch.sketch.identity import ATTRIBUTE
from ensketch.sketch.model import Sketch
from ensketch.sketch.preparation import labels_with_terms, order_of
from ensketch.sketch.recipe import Recipe
from ensketch_storage.checkpoints import Checkpoints
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.objects import in_memory

if TYPE_CHECKING:
    from ensketch_storage.store import SketchStore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Pass:
    """The last pass over the source."""

    plan: Plan
    ensemble: Ensemble
    """With the mask and the empty samples that the pass found."""
    product: Product
    audited: AuditedRows | None


def make_sketch(
    plan: Plan, recipe: Recipe, audit: bool, store: "SketchStore | None" = None
) -> Sketch:
    """Run the plan. A store gets the large arrays' chunks, and is not yet committed."""
    checkpoints = store.checkpoints if store else Checkpoints()
    done = _last_pass(plan, audit, checkpoints)
    if store:
        store.clear()  # only now, when the input is known to be good
    ensemble = done.ensemble
    rows = done.product.rows(ensemble.kept)
    if done.plan.exact:  # R was chosen before the pass, which may have masked more cells
        used = flat_mask(ensemble.fields)[flat_mask(done.plan.ensemble.fields)]
        rows = replace(rows, columns=None if used.all() else used)

    arrays: dict[str, ChunkedArray] = {}
    chosen = done.audited.rows if done.audited else ()
    for name, part in finishings(rows, ensemble.anomaly, checkpoints).items():
        tidy()
        arrays[name], projected = _finish(part, name, store, chosen)  # the projection comes last
    tidy()

    sketch = Sketch(
        recipe=recipe,
        facts=_facts(done),
        labels=labels_with_terms(ensemble),
        order=order_of(ensemble),
        fields=ensemble.fields,
        arrays=arrays,
        source=ensemble,
    )
    if done.audited:
        tidy()
        result = first_audit(sketch, done.audited, done.product.gathered, projected)
        sketch.recent["audit"] = result.assign_attrs({ATTRIBUTE: str(sketch.identity)})
    tidy()
    return sketch


def _facts(done: _Pass) -> Facts:
    plan, ensemble = done.plan, done.ensemble
    assert ensemble.findings
    return Facts(
        kind=plan.kind,
        eps=plan.eps,
        chunk_rows=plan.chunk_rows,
        layouts=list(plan.tiling.layouts),
        digest=done.product.census.digest,
        rounding=done.product.rounding,
        climatology=ensemble.climatology,
        time_step=ensemble.samples.time_step,
        findings=ensemble.findings,
        description=ensemble.rows(),
    )


def _last_pass(plan: Plan, audit: bool, checkpoints: Checkpoints) -> _Pass:
    """One pass where the mask is fixed; a second, with the mask that it found, where not."""
    ensemble, request = _surveyed_once(plan.ensemble, checkpoints), plan.request
    tidy()
    for attempt in (checkpoints / "first", checkpoints / "second"):
        plan = _replanned(plan, ensemble, attempt)
        logger.info("Projecting to k=%d (%s) with %s", plan.k, plan.kind, plan.tiling)
        audited = AuditedRows.of(ensemble, AUDITED_SAMPLES, request.seed) if audit else None
        own = attempt / cut_name(plan.tiling, plan.chunk_rows, audit)
        shift = bool(ensemble.climatology)
        projection = Projection(plan.operator, plan.chunk_rows, own, shift, plan.holds_audited)
        product = projection.run(ensemble.matrix, plan.tiling, audited.probe if audited else None)
        tidy()
        settled = replace(settled_by(ensemble, product.census), digest=product.census.digest)
        pointless = request.k is None and not plan.exact and plan.k >= settled.n_features
        if mask_was_fixed(ensemble, product.census) and not pointless:
            return _Pass(plan, settled, product, audited)
        logger.info("Making a second pass, with the %d cells that are in use", settled.n_features)
        ensemble = settled
        del product
    raise AssertionError("the second pass has the first one's mask")


def _replanned(plan: Plan, ensemble: Ensemble, checkpoints: Checkpoints) -> Plan:
    """The plan for what is now known, with the cut of an interrupted run if there was one."""
    layouts = None
    if earlier := checkpoints.intact("cut"):
        layouts = [
            Layout.from_record(each) for each in json.loads(earlier[0].load()["text"].tobytes())
        ]
    if layouts or ensemble is not plan.ensemble:
        plan = plan_for(ensemble, plan.request, checkpoints.folder is None, layouts)
    with checkpoints.writing("cut") as checkpoint:
        text = json.dumps([layout.as_record() for layout in plan.tiling.layouts])
        checkpoint.put((), text=np.frombuffer(text.encode(), np.uint8))
    return plan


def _surveyed_once(ensemble: Ensemble, checkpoints: Checkpoints) -> Ensemble:
    """The ensemble with its fills and scales, from an interrupted run if that found them."""
    if not survey_passes(ensemble):
        return ensemble
    entries = checkpoints.intact("survey")
    if entries is None:
        done = surveyed(ensemble)
        with checkpoints.writing("survey") as checkpoint:
            checkpoint.put((), kept=done.kept)
            for each in done.fields:
                fill = {} if each.fill is None else {"fill": each.fill}
                checkpoint.put((), weights=each.weights, used=each.used, **fill)
        entries = checkpoint.entries
    rows, *cells = (entry.load() for entry in entries)
    fields = tuple(
        replace(each, weights=found["weights"], used=found["used"], fill=found.get("fill"))
        for each, found in zip(ensemble.fields, cells, strict=True)
    )
    return replace(ensemble, fields=fields, kept=rows["kept"])


def _finish(
    rows: Finishing, name: str, store: "SketchStore | None", wanted: ArrayLike = ()
) -> tuple[ChunkedArray, Array]:
    """The finished array, and those of its rows that are `wanted`."""
    if store is None:
        values = rows.collect()
        return in_memory(name, values), values[np.isin(rows.kept, wanted)]
    writer = store.writer(name, rows.source.height)
    return writer.reader(rows.shape, rows.dtype), rows.write(writer, wanted)
