"""The stages of a projection: survey, project, settle the mask, finish, audit."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.engine.layout import Layout
from ensketch.engine.memory import tidy
from ensketch.engine.partial_sums import Shelved
from ensketch.engine.projection import PRODUCT, Outcome, Projection
from ensketch.engine.write_chunks import Finishing, fit_climatology
from ensketch.ensemble.field import flat_mask
from ensketch.ensemble.masks import mask_was_fixed, settled_by, survey_passes, surveyed
from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.times import decoded
from ensketch.kernels.operators import Selection
from ensketch.projection.auditing import Sample, audit_gathered, audit_separately
from ensketch.projection.plan import AUDITED_SAMPLES, Plan, plan_for
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.objects import in_memory
from ensketch_storage.shelf import Shelf

if TYPE_CHECKING:
    from ensketch_storage.store import SketchStore

LEAST_PAIRS = 2000


def recipe_of(plan: Plan) -> dict[str, Any]:
    """Everything that decides the result, as JSON has it."""
    ensemble = plan.ensemble
    recipe = asdict(plan.request) | {
        "options": asdict(ensemble.options),
        "weights": fingerprint([each.weights for each in ensemble.fields]),
        "files": [str(file) for file in ensemble.files],
        "structure": ensemble.structure,
    }
    return dict(json.loads(json.dumps(recipe)))


@dataclass(frozen=True)
class _Projected:
    plan: Plan
    ensemble: Ensemble
    """With the mask and the empty samples that the pass found."""
    outcome: Outcome
    sample: Sample | None


def make_sketch(
    plan: Plan,
    audit: bool,
    store: "SketchStore | None" = None,
    recipe: Mapping[str, Any] | None = None,
) -> Sketch:
    """Run the plan. A store gets the large arrays' chunks, and is not yet committed."""
    shelf = store.shelf if store else Shelf()
    done = _project(plan, audit, shelf)
    if store:
        store.clear()  # only now, when the input is known to be good
    plan, ensemble, height = done.plan, done.ensemble, done.plan.chunk_rows
    parcels = (parcel for parcel in done.outcome.parcels if parcel.key[0] == PRODUCT)
    product = Shelved.of(parcels, height, plan.k)
    columns = (
        flat_mask(ensemble.fields)[plan.rule.columns] if isinstance(plan.rule, Selection) else None
    )
    finishing = Finishing(
        product,
        ensemble.kept,
        ensemble.dtype,
        None if columns is None or columns.all() else columns,
    )

    arrays: dict[str, ChunkedArray] = {}
    labels = ensemble.samples.coordinates(ensemble.kept)
    if ensemble.climatology and ensemble.anomaly:
        labels["term"] = xr.Variable("term", np.array(ensemble.climatology.names(ensemble.samples)))
        tidy()
        fitted = fit_climatology(ensemble.anomaly, product, shelf / "climatology")
        every_term = Finishing(
            fitted, np.arange(len(labels["term"])), np.dtype(float), finishing.columns
        )
        arrays["climatology"] = _finish(every_term, "climatology", store)[0]
        finishing = replace(finishing, design=ensemble.anomaly.design, climatology=fitted)
    chosen = done.sample.rows if done.sample else ()
    arrays["projection"], audited = _finish(finishing, "projection", store, chosen)
    tidy()

    facts = {
        "kind": plan.kind,
        "eps": plan.eps,
        "chunk_rows": height,
        "layouts": [asdict(layout) for layout in plan.tiling.layouts],
        "digest": ensemble.digest,
        "rounding": done.outcome.rounding,
        "climatology": ensemble.climatology and asdict(ensemble.climatology),
        "time_step": ensemble.samples.time_step,
        "findings": ensemble.findings,
        "description": ensemble.rows(),
    }
    samples, kept = ensemble.samples, ensemble.kept
    order = {"row": kept, "series": samples.series[kept], "segment": samples.segments(kept)}
    sketch = Sketch(
        recipe or recipe_of(plan),
        facts,
        decoded(xr.Dataset(coords=labels)),
        xr.Dataset({name: ("sample", values) for name, values in order.items()}),
        ensemble.fields,
        arrays,
        source=ensemble,
    )
    tidy()
    if done.sample:
        found = done.sample.among(ensemble)
        n = ensemble.n_samples
        if found is not None and len(found) * (len(found) - 1) >= min(2 * LEAST_PAIRS, n * (n - 1)):
            sketch.held["audit"] = audit_gathered(
                sketch, done.sample, found, done.outcome.parcels, audited
            )
        else:  # too many of the chosen samples were empty
            sketch.held["audit"] = audit_separately(
                sketch, ensemble, AUDITED_SAMPLES, None, sketch.seed
            )
    tidy()
    return sketch


def _project(plan: Plan, audit: bool, shelf: Shelf) -> _Projected:
    """One pass where the mask is fixed; a second, with the mask that it found, where not."""
    ensemble, request = _surveyed_once(plan.ensemble, shelf), plan.request
    for attempt in (shelf / "first", shelf / "second"):
        plan = _replanned(plan, ensemble, attempt)
        sample = Sample.of(ensemble, AUDITED_SAMPLES, request.seed) if audit else None
        # Shares of the product fit together only if they come from one cut.
        cut = json.dumps([_cut(plan.tiling.layouts), plan.chunk_rows, audit])
        own = attempt / sha256(cut.encode()).hexdigest()[:8]
        projection = Projection(plan.rule, plan.chunk_rows, own, bool(ensemble.climatology))
        outcome, census = projection.run(
            ensemble.matrix, plan.tiling, sample.probe if sample else None
        )
        tidy()
        settled = replace(settled_by(ensemble, census), digest=census.digest)
        pointless = request.k is None and not plan.exact and plan.k >= settled.n_features
        if mask_was_fixed(ensemble, census) and not pointless:
            return _Projected(plan, settled, outcome, sample)
        ensemble, outcome = settled, Outcome([], 0)
    raise AssertionError("the second pass has the first one's mask")


def _cut(layouts: Iterable[Layout]) -> list[Any]:
    return [[each.block_rows, each.box, each.tile_rows, each.slabs] for each in layouts]


def _replanned(plan: Plan, ensemble: Ensemble, shelf: Shelf) -> Plan:
    """The plan for what is now known, with the cut of an interrupted run if there was one."""
    if shelf.folder is None:
        return plan if ensemble is plan.ensemble else plan_for(ensemble, plan.request, True)
    layouts = None
    if earlier := shelf.intact("cut"):
        layouts = [Layout(**each) for each in json.loads(earlier[0].load()["text"].tobytes())]
    if layouts or ensemble is not plan.ensemble:
        plan = plan_for(ensemble, plan.request, False, layouts)
    with shelf.crate("cut") as crate:
        text = json.dumps([asdict(layout) for layout in plan.tiling.layouts])
        crate.put((), text=np.frombuffer(text.encode(), np.uint8))
    return plan


def _surveyed_once(ensemble: Ensemble, shelf: Shelf) -> Ensemble:
    if not survey_passes(ensemble):
        return ensemble
    parcels = shelf.intact("survey")
    if parcels is None:
        done = surveyed(ensemble)
        with shelf.crate("survey") as crate:
            crate.put((), kept=done.kept)
            for each in done.fields:
                fill = {} if each.fill is None else {"fill": each.fill}
                crate.put((), weights=each.weights, used=each.used, **fill)
        parcels = crate.parcels
    rows, *cells = (dict[str, Any](parcel.load()) for parcel in parcels)
    fields = (replace(each, **found) for each, found in zip(ensemble.fields, cells, strict=True))
    return replace(ensemble, fields=tuple(fields), kept=rows["kept"])


def _finish(
    finishing: Finishing, name: str, store: "SketchStore | None", wanted: Any = ()
) -> tuple[ChunkedArray, NDArray[Any]]:
    """The finished array, and those of its rows that are `wanted`."""
    if store is None:
        values = finishing.collect()
        return in_memory(name, values), values[np.isin(finishing.kept, wanted)]
    writer = store.writer(name, finishing.source.height)
    return writer.reader(finishing.shape, finishing.dtype), finishing.write(writer, wanted)
