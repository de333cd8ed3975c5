"""Projecting into a store that may be new, unfinished, damaged, whole, or someone else's."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from ensketch.engine.memory import TooLargeError
from ensketch.engine.progress import tell
from ensketch.ensemble.model import Ensemble
from ensketch.kernels.operators import EXACT
from ensketch.projection.plan import Plan, plan_for
from ensketch.projection.repairing import repaired
from ensketch.projection.stages import make_sketch
from ensketch.sketch import format_1
from ensketch.sketch.format import ARRAYS, encode_sketch, in_store, pinned, read_sketch, recorded
from ensketch.sketch.inputs import StorageOptions, from_inputs
from ensketch.sketch.model import Sketch
from ensketch.sketch.recipe import Recipe
from ensketch.sketch.request import Request
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.format_1 import RESULTS
from ensketch_storage.groups import METADATA
from ensketch_storage.location import Location
from ensketch_storage.objects import MemoryArray
from ensketch_storage.store import FORMAT_VERSION, SketchStore

_REPLACE = "to replace it, pass overwrite=True (--overwrite)"


def project_to_store(
    plan: Plan,
    audit: bool,
    place: Location,
    overwrite: bool,
    storage_options: StorageOptions = None,
) -> Sketch:
    """The sketch in the store. Without `overwrite`, no saved result is ever removed."""
    require_apart(plan.ensemble, place)
    recipe = Recipe.of(plan.request, plan.ensemble)
    recipe = replace(recipe, stamps=plan.ensemble.stamps(), format=FORMAT_VERSION)
    if (store := SketchStore(place)).read_only and store.whole and not overwrite:
        return _as_it_is(plan, store, recipe)
    with store.claimed() as store:
        if not overwrite and (longer := _appended_to(store)):
            return _longer(plan, audit, store, recipe, longer, storage_options)
        if store.whole and not overwrite and (sketch := _existing(plan, audit, store, recipe)):
            return sketch
        started = _noted_recipe(store)
        if started and started.format == 1:
            store.ledger.enter_format_1()
        if not overwrite:
            plan, recipe = _continued(plan, recipe, started, store)
        _require_room(plan.ensemble, store)
        # Data that gives no sign of its changes is never taken to be the same.
        if started == recipe and None not in recipe.stamps.values():
            tell(f"Resuming {place} with any tiles that are done.")
        else:
            store.start(asdict(recipe))
        if overwrite or store.whole:
            store.mark("outdated", overwrite)
        return _committed(_made(plan, recipe, audit, store), store)


def _as_it_is(plan: Plan, store: SketchStore, recipe: Recipe) -> Sketch:
    """The sketch of a store that cannot be written to, if it is the one asked for and sound."""
    sketch = pinned(read_sketch(store))
    _require_same_recipe(sketch.recipe, recipe, store.place)
    source = sketch.ensemble(None if sketch.recipe.appended else plan.ensemble)
    changed, digest = _first_change(_all_stamps(sketch.recipe), source.stamps()), source.digest
    if changed and digest and format_1.checksum_like(digest, source) != digest:
        raise InputError(f"{changed} has changed since the read-only {store.place} was made.")
    return replace(sketch, source=source)


def _all_stamps(recipe: Recipe) -> dict[str, str | None]:
    return {name: stamp for each in recipe.inputs for name, stamp in each.stamps.items()}


def _appended_to(store: SketchStore) -> Recipe | None:
    """The recipe of the store's sketch, if samples were appended to that."""
    try:
        recipe: Recipe | None = recorded(store)[0]
    except DamagedError:  # or absent
        recipe = _noted_recipe(store)
    return recipe if recipe and recipe.appended else None


def _noted_recipe(store: SketchStore) -> Recipe | None:
    """The recipe of the last run that began work in the store."""
    note = store.notes.read("recipe")
    return Recipe.parse(json.dumps(note)) if note else None


def _has_changed(name: str | None, place: Location) -> str:
    return f"{name or 'The input'} has changed since {place} was made; {_REPLACE}."


def _longer(
    plan: Plan,
    audit: bool,
    store: SketchStore,
    recipe: Recipe,
    longer: Recipe,
    storage_options: StorageOptions,
) -> Sketch:
    """The sketch with all that was appended to it: as it is, or made again if it is damaged."""
    _require_same_recipe(longer, recipe, store.place)
    last, place, found = longer.appended[-1], store.place, None
    changed = _first_change(
        _all_stamps(longer) if longer.all_files else longer.stamps, recipe.stamps
    )
    error = _has_changed(changed, place)
    with suppress(DamagedError):
        if store.whole:
            found = replace(read_sketch(store), storage_options=storage_options)
    if found and (sketch := repaired(found, store, audit, error, doubt=bool(changed))):
        return sketch
    if not longer.all_files:
        raise InputError(
            f"{place} is damaged, and some of its samples came from objects; {_REPLACE}."
        )
    tell(f"Making the damaged {place} again from all its inputs, and keeping its results.")
    fields = plan.ensemble.fields
    if found:
        whole = found.ensemble()
        whole = replace(whole, kept=np.arange(len(whole.samples)))
    else:
        places = {name: Location.of(name, storage_options) for name in longer.all_files}
        whole = from_inputs(places, longer, fields, storage_options)
    whole = replace(
        whole, fields=found.fields if found else fields, digest=tuple(last.digest), if_changed=error
    )
    request = Request(last.eps, None if last.kind == EXACT else last.k, last.kind, longer.seed)
    plan = plan_for(whole.keeping(whole.kept), request, in_memory=False)
    store.start(asdict(longer))
    made = pinned(make_sketch(plan, longer, audit, store))
    return _committed(made, store)


def _existing(plan: Plan, audit: bool, store: SketchStore, recipe: Recipe) -> Sketch | None:
    """A whole store's sketch, mended if need be, or None if it must be made again."""
    try:
        sketch = read_sketch(store)
    except DamagedError:
        return None
    _require_same_recipe(sketch.recipe, recipe, store.place)
    changed = _first_change(sketch.recipe.stamps, recipe.stamps)
    source = sketch.ensemble(plan.ensemble)
    error = source.if_changed or _has_changed(changed, store.place)
    return repaired(replace(sketch, source=source), store, audit, error, doubt=bool(changed))


def _continued(
    plan: Plan, recipe: Recipe, started: Recipe | None, store: SketchStore
) -> tuple[Plan, Recipe]:
    """The plan and the recipe that give the store the very sketch that it had or was to have."""
    digest, place, whole = None, store.place, store.whole
    if whole:
        tell(f"Making the damaged {place} again, and keeping its results.")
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
        error = _has_changed(changed, place)
        plan = replace(plan, ensemble=replace(plan.ensemble, digest=digest, if_changed=error))
    return plan, recipe


def _made(plan: Plan, recipe: Recipe, audit: bool, store: SketchStore) -> Sketch:
    try:
        sketch = make_sketch(plan, recipe, audit, store)
        require_unchanged(recipe.stamps, plan.ensemble)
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


def require_unchanged(stamps: Mapping[str, object], ensemble: Ensemble) -> None:
    """Raise if a file no longer has the stamp that it had before the pass."""
    if late := _first_change(stamps, _stamps_of_files(ensemble)):
        raise InputError(f"{late} changed while it was being read; run the command again.")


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


def require_apart(ensemble: Ensemble, place: Location) -> None:
    """Raise if the store lies in the input, or the input in the store."""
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
    if earlier.appended and now.files and set(now.files) == set(earlier.all_files):
        pass  # the same pattern may match the appended files too
    elif format_1.read_differently(earlier, now):
        differences.append("an earlier ensketch, which read the input or its areas differently")
    elif earlier.structure != now.structure:
        odd = sorted(set(earlier.files) ^ set(now.files))
        differences.append(
            "other input" + (f" (as to {odd[0]})" if odd else ": its times or grid differ")
        )
    elif earlier.weights != now.weights:
        differences.append("other weights")
    if differences:
        if earlier.appended:
            differences[-1] += ", and has samples appended, which replacing it would lose"
        raise InputError(f"{place} was made with {' and '.join(differences)}; {_REPLACE}.")
