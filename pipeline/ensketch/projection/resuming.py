"""Projecting into a store that may be new, unfinished, damaged, whole, or someone else's."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from ensketch.engine.budget import budget
from ensketch.engine.layout import Layout, choose_tiling
from ensketch.engine.lazy import read_rows
from ensketch.engine.memory import TooLargeError
from ensketch.engine.partial_sums import Shelved
from ensketch.engine.projection import PRODUCT, Projection, projection_demand
from ensketch.engine.runtime import map_tasks
from ensketch.engine.sweep import digest_of, tiles_of
from ensketch.engine.write_chunks import Finishing
from ensketch.ensemble.options import Options
from ensketch.projection.auditing import audit_separately
from ensketch.projection.plan import AUDITED_SAMPLES, Plan
from ensketch.projection.stages import make_sketch, recipe_of
from ensketch.sketch.format import ARRAYS, encode_sketch, in_store, pinned, read_sketch
from ensketch.sketch.identity import ATTRIBUTE
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location
from ensketch_storage.store import FORMAT_VERSION, SketchStore

_REPLACE = "to replace it, pass overwrite=True (--overwrite)"


def project_to_store(plan: Plan, audit: bool, place: Location, overwrite: bool) -> Sketch:
    _require_apart(plan, place)
    recipe = recipe_of(plan)
    recipe |= {"stamps": plan.ensemble.stamps(), "format": FORMAT_VERSION}
    with SketchStore(place).claimed() as store:
        started = store.started_recipe()
        # Data that gives no sign of its changes is never taken to be the same.
        unknowable = None in recipe["stamps"].values()
        if store.whole and not overwrite:
            if sketch := _repaired(plan, audit, store, recipe):
                return sketch
            if started is None:
                raise InputError(f"{place} is a sketch whose recipe is damaged; {_REPLACE}.")
        if started and not overwrite and (store.whole or not store.doubtful):
            _require_same_recipe(started, recipe, store)
            if not unknowable and (changed := _first_change(started["stamps"], recipe["stamps"])):
                raise InputError(f"{changed} has changed since {place} was started; {_REPLACE}.")
        _require_room(plan, store)
        if started != recipe or unknowable:
            store.start(recipe)
        elif overwrite:
            store.mark_outdated()
        try:
            sketch = make_sketch(plan, audit, store, recipe)
            if not unknowable and (late := _first_change(recipe["stamps"], plan.ensemble.stamps())):
                raise InputError(f"{late} changed while it was being read; run the command again.")
        except InputError as error:
            if isinstance(error, DamagedError):  # perhaps by a passing fault: keep hours of work
                store.mark_doubtful()
            elif not isinstance(error, TooLargeError):
                store.abandon()  # the corrected call has another recipe, or other input
            raise
        sketch, ensemble = pinned(sketch), sketch.source
        assert ensemble
        labels = ensemble.samples.coordinates(ensemble.kept)
        files = encode_sketch(sketch, sketch.labels.assign_coords(labels))
        sketch = in_store(sketch, store, files)
        assert sketch.saved
        for result in sketch.held.values():
            result.attrs[ATTRIBUTE] = str(sketch.identity)
        # A repair keeps the results, among which may be an audit that found a violation.
        first = {name: each for name, each in sketch.held.items() if not sketch.saved.version(name)}
        store.commit(files, sketch.saved, first)
    return replace(sketch, held=first)


def _require_room(plan: Plan, store: SketchStore) -> None:
    """A user's file that is in the way is better found before the work than after it."""
    fields = (f"field_{number}" for number in range(len(plan.ensemble.fields)))
    samples = plan.ensemble.samples
    names = [*ARRAYS, "order", "audit", *fields, *samples.coordinates(np.arange(1))]
    store.ledger.require_room([f"{name}/{METADATA}" for name in names])


def _require_apart(plan: Plan, place: Location) -> None:
    for source in plan.ensemble.sources:
        if source.location and (source.location.contains(place) or place.contains(source.location)):
            raise InputError(
                f"The output {place} overlaps the input {source.location}; choose another path."
            )


def _require_same_recipe(
    earlier: Mapping[str, Any], now: Mapping[str, Any], store: SketchStore
) -> None:
    before, after = ({**each, **asdict(Options(**each["options"]))} for each in (earlier, now))
    derived = "options", "files", "stamps", "structure", "weights", "format"
    choices = [key for key in after if key not in derived]
    differences = [
        f"{key}={json.dumps(before.get(key))}, not {json.dumps(after[key])}"
        for key in choices
        if before.get(key) != after[key]
    ]
    reading = [before[key] != after[key] for key in ("structure", "weights")]
    if "format" not in before and before["stamps"] == after["stamps"] and any(reading):
        differences.append("an earlier ensketch, which read the input or its areas differently")
    elif before["structure"] != after["structure"]:
        odd = sorted(set(before["files"]) ^ set(after["files"]))
        differences.append(
            "other input" + (f" (as to {odd[0]})" if odd else ": its times or grid differ")
        )
    elif before["weights"] != after["weights"]:
        differences.append("other weights")
    if differences:
        raise InputError(f"{store.place} was made with {' and '.join(differences)}; {_REPLACE}.")


def _first_change(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    return next(
        (name for name, stamp in now.items() if stamp is None or before.get(name) != stamp), None
    )


def _repaired(
    plan: Plan, audit: bool, store: SketchStore, recipe: Mapping[str, Any]
) -> Sketch | None:
    """The whole store's sketch, with damaged chunks redone. None if too much is lost for that."""
    try:
        sketch = read_sketch(store, None)
    except DamagedError:
        return None
    _require_same_recipe(sketch.recipe, recipe, store)
    sketch = replace(sketch, source=sketch.ensemble(plan.ensemble))
    changed = _first_change(sketch.recipe["stamps"], recipe["stamps"])
    damaged = {name: _damaged_chunks(array) for name, array in sketch.arrays.items()}
    # A chunk must not be redone from values that an earlier ensketch read differently.
    doubtful = changed or (sketch.format_1 and damaged["projection"])
    if doubtful and digest_of(sketch.ensemble().matrix) != sketch.ensemble().digest:
        changed = f"{changed} has changed since {store.place} was made; {_REPLACE}."
        raise InputError(sketch.if_read_differently(plan.ensemble) or changed)
    if store.started_recipe() != sketch.recipe:  # damaged, or left by an overwrite that stopped
        store.start(sketch.recipe)
        store.tidy()
    if damaged.get("climatology"):
        return None
    if damaged["projection"]:
        _redo_chunks(sketch, store, damaged["projection"])
    try:
        sketch = pinned(sketch)
    except DamagedError:  # other libraries or processors give a redone chunk other last bits
        return None
    assert sketch.saved
    store.tidy()
    store.mend(sketch.saved)
    if audit and not sketch.saved.version("audit"):
        sketch.save(
            "audit", audit_separately(sketch, sketch.ensemble(), AUDITED_SAMPLES, None, sketch.seed)
        )
    return sketch


def _damaged_chunks(array: ChunkedArray) -> list[int]:
    tops = range(0, array.shape[0], array.chunks[0])
    sound = map_tasks("verify", partial(_readable, array), tops, [array.decoding_bytes] * len(tops))
    return [number for number, good in enumerate(sound) if not good]


def _readable(array: ChunkedArray, row: int) -> bool:
    try:
        read_rows(array, range(row, row + 1))
    except DamagedError:
        return False
    return True


def _redo_chunks(sketch: Sketch, store: SketchStore, chunks: list[int]) -> None:
    """Project again just the tiles behind these chunks, cut as they were the first time."""
    ensemble, rule, height = sketch.ensemble(), sketch.operator.rule, sketch.facts["chunk_rows"]
    rows = np.concatenate([ensemble.kept[n * height : (n + 1) * height] for n in chunks])
    design = sketch.design(ensemble)
    demand = projection_demand(rule, ensemble.dtype, design is not None)
    layouts = [Layout(**each) for each in sketch.facts["layouts"]]
    tiling = choose_tiling(ensemble.matrix, demand, budget(), layouts)
    tiles = [tile for tile in tiles_of(ensemble.matrix, tiling) if np.isin(tile.rows, rows).any()]
    store.tidy()
    projection = Projection(rule, height, store.shelf, design is not None)
    parcels = projection.run(ensemble.matrix, tiling, only=tiles)[0].parcels
    product = Shelved.of((p for p in parcels if p.key[0] == PRODUCT), height, rule.k)
    finishing = Finishing(
        product, ensemble.kept, ensemble.dtype, None, design, sketch.arrays.get("climatology")
    )
    finishing.write(store.writer("projection", height), (), chunks)
