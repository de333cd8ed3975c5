"""The source of a sketch that was appended to: its inputs, opened one by one and joined again."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ensketch.engine.blends import Blend
from ensketch.ensemble.field import Field
from ensketch.ensemble.joining import Join, as_input, moved, numbered
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.options import Options
from ensketch.ensemble.relabelling import relabelled
from ensketch.ensemble.roster import Roster
from ensketch.sketch.recipe import Addition, Recipe
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location

StorageOptions = dict[str, object] | None


def joined(old: Ensemble, new: Ensemble, addition: Addition, number: int) -> Ensemble:
    """The ensemble after the nth append. `new` is what that added, opened by itself."""
    ours, theirs = map(relabelled, (old.samples, new.samples), addition.members)
    return Join.of(ours, theirs).ensemble(old, as_input(replace(new, dtype=old.dtype), number))


def reopened(
    source: object,
    recipe: Recipe,
    fields: Sequence[Field],
    roster: Callable[[], Roster],
    storage_options: StorageOptions,
) -> Ensemble:
    """All samples in the sketch's order, from its files wherever they lie, or from one whole."""
    if isinstance(source, Ensemble) and source.matrix.numbers is not None:
        return source
    problem = None
    if places := _places(source, recipe, storage_options):
        try:
            return from_inputs(places, recipe, fields, storage_options)
        except InputError as error:  # one file may have grown, and have been appended in parts
            problem = error
    with suppress(*[InputError] * bool(problem)):
        options = replace(recipe.options, members=_rule(recipe.options))
        if not isinstance(source, Ensemble):
            source = from_options(source, options, None, storage_options, known=fields)
        return _from_whole(source, roster())
    raise problem or AssertionError


def _rule(options: Options) -> str | None:
    return options.members if isinstance(options.members, str) else None


def _places(source: object, recipe: Recipe, options: StorageOptions) -> dict[str, Location]:
    """Where each of the recipe's files is now, by the ends of the paths. Empty if any is not."""
    if isinstance(source, Ensemble):
        given = source.files
    elif isinstance(source, list) and all(isinstance(each, Location) for each in source):
        given = source
    else:
        given = [each.location for each in open_sources(source, options) if each.location]
    places: dict[str, Location] = {}
    wanted = recipe.all_files
    for depth in range(1, 2 + max((name.count("/") for name in wanted), default=0)):
        ends = {name: tuple(name.split("/")[-depth:]) for name in wanted}
        offered = {tuple(str(each).split("/")[-depth:]): each for each in given}
        counts = Counter(ends.values())
        own = {name: end for name, end in ends.items() if counts[end] == 1 and end in offered}
        places |= {name: offered[end] for name, end in own.items()}
    return places if len(places) == len(wanted) else {}


def from_inputs(
    places: dict[str, Location], recipe: Recipe, fields: Sequence[Field], options: StorageOptions
) -> Ensemble:
    """All samples in the sketch's order, from the `places` of the recipe's files."""
    opened: list[Ensemble] = []
    for each in recipe.inputs:
        known = fields if opened or recipe.options.grid else ()
        files = [places[name] for name in each.files]
        opened.append(from_options(files, each.options, None, options, known=known))
        if opened[-1].structure != each.structure:
            raise _changed(each.files[0])
    ensemble = opened[0]
    for number, addition in enumerate(recipe.appended, 1):
        ensemble = joined(ensemble, opened[number], addition, number)
    return ensemble


def _from_whole(whole: Ensemble, roster: Roster) -> Ensemble:
    """Members are matched by label if they have the sketch's, and otherwise taken in order."""
    ours, theirs = roster.samples, whole.samples
    if any(isinstance(bands[0], Blend) for bands in whole.pieces):
        raise InputError(
            "The means or remapped values of a sketch that was appended to can be checked only "
            "against the files that were projected and appended, under their own names."
        )
    names = [
        list(zip(*(s.run_labels[k].values.astype(str) for k in sorted(s.run_labels)), strict=True))
        for s in (ours, theirs)
    ]
    order = np.arange(len(theirs))
    if names[0] and sorted(names[0]) == sorted(names[1]):
        place = {name: at for at, name in enumerate(names[0])}
        order = np.argsort(np.array([place[n] for n in names[1]])[theirs.runs], kind="stable")
    times = ours.row_keys, theirs.step_keys[theirs.steps[order]]
    if len(ours) != len(theirs) or (ours.clocks and not np.array_equal(*times)):
        raise _changed(whole.sources[0].name)
    pieces = tuple(moved(bands, np.argsort(order)) for bands in whole.pieces)
    return numbered(replace(whole, samples=ours, pieces=pieces), roster.numbers)


def _changed(name: str) -> InputError:
    return InputError(
        f"The times or the grid of {name} have changed since it was sketched, or it is not the "
        "sketch's source, which is all that was projected and appended."
    )
