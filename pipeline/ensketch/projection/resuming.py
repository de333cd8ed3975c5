"""Projecting into a store that may be new, unfinished, damaged, whole, or someone else's."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from ensketch.engine.memory import TooLargeError
from ensketch.ensemble.model import Ensemble
from ensketch.projection.plan import Plan
from ensketch.projection.repairing import repaired
from ensketch.projection.stages import make_sketch
from ensketch.sketch import format_1
from ensketch.sketch.format import ARRAYS, encode_sketch, in_store, pinned, read_sketch, recorded
from ensketch.sketch.model import Sketch
from ensketch.sketch.recipe import Recipe
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.format_1 import RESULTS
from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location
from ensketch_storage.objects import MemoryArray
from ensketch_storage.store import FORMAT_VERSION, SketchStore

_REPLACE = "to replace it, pass overwrite=True (--overwrite)"

logger = logging.getLogger(__name__)


def project_to_store(plan: Plan, audit: bool, place: Location, overwrite: bool) -> Sketch:
    """The sketch in the store. Without `overwrite`, no saved result is ever removed."""
    _require_apart(plan.ensemble, place)
    recipe = Recipe.of(plan.request, plan.ensemble)
    recipe = replace(recipe, stamps=plan.ensemble.stamps(), format=FORMAT_VERSION)
    with SketchStore(place).claimed() as store:
        if store.whole and not overwrite and (sketch := _existing(plan, audit, store, recipe)):
            return sketch
        note = store.notes.read("recipe")
        started = Recipe.parse(json.dumps(note)) if note else None
        if started and started.format == 1:
            store.ledger.enter_format_1()
        if not overwrite:
            plan, recipe = _continued(plan, recipe, started, store)
        _require_room(plan.ensemble, store)
        # Data that gives no sign of its changes is never taken to be the same.
        if started == recipe and None not in recipe.stamps.values():
            logger.info("Resuming %s with any tiles that are done", place)
        else:
            store.start(asdict(recipe))
        if overwrite or store.whole:
            store.mark("outdated", overwrite)
        return _committed(_made(plan, recipe, audit, store), store)


def _existing(plan: Plan, audit: bool, store: SketchStore, recipe: Recipe) -> Sketch | None:
    """A whole store's sketch, mended if need be, or None if it must be made again."""
    try:
        sketch = read_sketch(store)
    except DamagedError:
        return None
    _require_same_recipe(sketch.recipe, recipe, store.place)
    changed = _first_change(sketch.recipe.stamps, recipe.stamps)
    source = sketch.ensemble(plan.ensemble)
    error = source.if_changed or f"{changed} has changed since {store.place} was made; {_REPLACE}."
    return repaired(replace(sketch, source=source), store, audit, error, doubt=bool(changed))


def _continued(
    plan: Plan, recipe: Recipe, started: Recipe | None, store: SketchStore
) -> tuple[Plan, Recipe]:
    """The plan and the recipe that give the store the very sketch that it had or was to have."""
    digest, place, whole = None, store.place, store.whole
    if whole:
        logger.info("Making the damaged %s again, and keeping its results", place)
        with suppress(DamagedError):
            started, facts = recorded(store)
            digest = facts.digest
        if started is None:
            raise InputError(f"{place} is a sketch whose recipe is damaged; {_REPLACE}.")
    elif started is None or store.marked("doubtful"):
        return plan, recipe
    _require_same_recipe(started, recipe, place)
    changed = _first_change(started.stamps, recipe.stamps)
    if not digest and changed and None not in recipe.stamps.values():
        raise InputError(f"{changed} has changed since {place} was started; {_REPLACE}.")
    if started.format == 1 and (whole or store.ledger.entries(RESULTS)):
        recipe = replace(recipe, format=1)  # its results know it by that format's checksum
        digest = digest or format_1.checksum_like(format_1.CHECKSUM, plan.ensemble)
    if digest:
        error = f"{changed or 'The input'} has changed since {place} was made; {_REPLACE}."
        plan = replace(plan, ensemble=replace(plan.ensemble, digest=digest, if_changed=error))
    return plan, recipe


def _made(plan: Plan, recipe: Recipe, audit: bool, store: SketchStore) -> Sketch:
    try:
        sketch = make_sketch(plan, recipe, audit, store)
        if late := _first_change(recipe.stamps, _stamps_of_files(plan.ensemble)):
            raise InputError(f"{late} changed while it was being read; run the command again.")
    except DamagedError:  # perhaps by a passing fault: keep hours of work
        store.mark("doubtful")
        raise
    except InputError as error:
        if not isinstance(error, TooLargeError):
            store.abandon()  # the corrected call has another recipe, or other input
        raise
    return pinned(sketch)


def _committed(sketch: Sketch, store: SketchStore) -> Sketch:
    files = encode_sketch(sketch)
    sketch = in_store(sketch, store, files)
    assert sketch.saved
    # A repair keeps the results, among which may be an audit that found a violation.
    first = {name: each for name, each in sketch.recent.items() if not sketch.saved.version(name)}
    store.commit(files, sketch.saved, first)
    return replace(sketch, recent=first)


def _stamps_of_files(ensemble: Ensemble) -> dict[str, str | None]:
    """Without arrays in memory, which only the caller could change, and which must be read."""
    pieces = (piece for each in ensemble.pieces for piece in each)
    stored = tuple(piece for piece in pieces if not isinstance(piece.array, MemoryArray))
    stamps = replace(ensemble, pieces=(stored,)).stamps()
    return {name: stamp for name, stamp in stamps.items() if stamp}


def _first_change(before: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    """The name of an array that has changed, or of which that cannot be told."""
    return next((name for name, at in now.items() if at is None or before.get(name) != at), None)


def _require_room(ensemble: Ensemble, store: SketchStore) -> None:
    """A user's file that is in the way is better found before the work than after it."""
    fields = (f"field_{number}" for number in range(len(ensemble.fields)))
    names = [*ARRAYS, "order", "audit", *fields, *ensemble.samples.coordinates(np.arange(1))]
    store.ledger.require_room([f"{name}/{METADATA}" for name in names])


def _require_apart(ensemble: Ensemble, place: Location) -> None:
    for source in ensemble.sources:
        if source.location and (source.location.contains(place) or place.contains(source.location)):
            raise InputError(
                f"The output {place} overlaps the input {source.location}; choose another path."
            )


def _require_same_recipe(earlier: Recipe, now: Recipe, place: Location) -> None:
    before = earlier.choices
    differences = [
        f"{key}={json.dumps(before[key])}, not {json.dumps(value)}"
        for key, value in now.choices.items()
        if before[key] != value
    ]
    if format_1.read_differently(earlier, now):
        differences.append("an earlier ensketch, which read the input or its areas differently")
    elif earlier.structure != now.structure:
        odd = sorted(set(earlier.files) ^ set(now.files))
        differences.append(
            "other input" + (f" (as to {odd[0]})" if odd else ": its times or grid differ")
        )
    elif earlier.weights != now.weights:
        differences.append("other weights")
    if differences:
        raise InputError(f"{place} was made with {' and '.join(differences)}; {_REPLACE}.")
