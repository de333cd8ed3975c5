"""`append`: more members or later times for a sketch, which is all that is read of the old ones."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ensketch.aliases import Memory, PathLike
from ensketch.engine.budget import limits
from ensketch.engine.memory import TooLargeError
from ensketch.engine.progress import busy, show_progress, tell
from ensketch.ensemble.conventions import same_units
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.options import CELLS, Options, fills, unit_names
from ensketch.ensemble.units import wanted_units
from ensketch.projection.admitting import Members, opened, require_fixed_preparation
from ensketch.projection.lengthening import Lengthening
from ensketch.sketch.identity import ATTRIBUTE
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import DamagedError, InputError, MisfitError

if TYPE_CHECKING:
    from ensketch_storage.store import SketchStore


def append(
    sketch: Sketch | PathLike,
    source: object,
    *,
    members: Members = None,
    sel: Mapping[str, object] | None = None,
    remap: bool = False,
    units: str | Mapping[str, str] | None = None,
    duplicates: str = "agree",
    sparse: bool = False,
    fill_value: float | str | Sequence[float | str] | None = None,
    valid_range: str | None = None,
    workers: int | None = None,
    memory: Memory = None,
    progress: bool | None = None,
    storage_options: dict[str, object] | None = None,
) -> Sketch:
    """Add new members or later times to a sketch, without opening its old files.

    The numbers are those of projecting everything at once, to rounding: k and R stay, and the
    climatology is fitted again. Where that cannot be, it raises InputError and changes nothing.
    The same call again resumes if it was stopped, and otherwise adds nothing.

    Parameters
    ----------
    sketch
        A Sketch, or the path of one. Its store becomes that of the longer sketch.
    source
        Anything that `open_ensemble` takes. It is opened with the sketch's options.
    members
        As for `open_ensemble`, where names and attributes do not tell the new files' members.
    sel
        As for `open_ensemble`. It replaces the sketch's choice along the dimensions that it names.
    remap
        Remap the new samples conservatively to the sketch's cells.
    units
        The sketch's units, to convert the new files to them.
    duplicates, sparse, fill_value, valid_range
        As for `open_ensemble`, where the new files need more than the sketch's options.
    workers, memory, progress, storage_options
        As for `project`.

    Returns
    -------
    Sketch
        The longer sketch. Its `eps` holds for all its samples, its `audit` is of the new ones, and
        `outdated` names the results that were found from a shorter one.

    Examples
    --------
    >>> import numpy as np, ensketch as es
    >>> x = np.random.default_rng(0).standard_normal((30, 500))
    >>> longer = es.append(es.project(x[:20], k=40), x[20:])
    >>> np.allclose(longer.projection, es.project(x, k=40).projection)
    True
    """
    from ensketch.sketch.format import open_sketch

    if isinstance(sketch, str | os.PathLike):
        sketch = open_sketch(sketch, storage_options)
    if not isinstance(sketch, Sketch):
        raise InputError(f"append needs a sketch or its path, not {type(sketch).__name__}.")
    sketch = replace(sketch, storage_options=storage_options or sketch.storage_options)
    old, more_fills = sketch.recipe.options, fills(fill_value)
    reading = Options(
        grid=CELLS if remap and not old.grid else None,
        units=_own_units(sketch, unit_names(units)),
        duplicates=duplicates,
        sparse=bool(sparse),
        fill_value=more_fills and fills([*(old.fill_value or ()), *more_fills]),
        valid_range=valid_range,
    )
    with limits(workers, memory), show_progress(progress), busy("append"):
        sketch.require_roster()
        require_fixed_preparation(sketch)
        try:
            new = opened(sketch, source, members, sel, reading)
        except MisfitError as error:
            raise InputError(
                f"{error.cause} To remap the new samples, pass remap=True (--remap)."
            ) from None
        if sketch.store is None:
            work = Lengthening.of(sketch, new)
            return work.longer(None) if work else sketch
        with sketch.store.claimed() as store:
            return _append_to_store(_current(sketch, store), new, store)


def _own_units(sketch: Sketch, units: str | dict[str, str] | None) -> str | dict[str, str] | None:
    """`units`, if they are the sketch's. Its rows cannot be converted."""
    for field in sketch.fields:
        wanted, own = wanted_units(units, field.name), field.attrs.get("units")
        if wanted and not (own and same_units(wanted, own)):
            raise InputError(
                f"units must be those of the sketch, where {field.name} has {own or 'none'}, "
                f"and not {wanted}."
            )
    return units


def _current(sketch: Sketch, store: "SketchStore") -> Sketch:
    """What the store holds now, which earlier appends may have made longer."""
    from ensketch.sketch.format import pinned, read_sketch

    if sketch.saved and sketch.saved.current:
        return replace(pinned(sketch), recent={})
    found = replace(pinned(read_sketch(store)), storage_options=sketch.storage_options)
    if found.identity == sketch.identity:
        return replace(found, source=sketch.source)
    if not found.is_of_shorter({ATTRIBUTE: str(sketch.identity)}):
        raise InputError(f"{store.place} was replaced after it was opened.")
    return found


def _append_to_store(sketch: Sketch, new: Ensemble, store: "SketchStore") -> Sketch:
    from ensketch.projection.resuming import require_apart, require_unchanged
    from ensketch.sketch.format import encode_sketch, in_store, pinned

    require_apart(new, store.place)
    work = Lengthening.of(sketch, new)
    if work is None:
        tell(f"{store.place} has these samples already, and stays as it is.")
        store.tidy()
        return sketch
    try:
        longer = work.longer(store)
        require_unchanged(work.stamps, new)
        files = encode_sketch(longer)
        owners = [str(longer.identity), *(each.shorter for each in longer.recipe.appended)]
        store.extend(files, longer.recent, (ATTRIBUTE, owners))
    except InputError as error:
        if store.whole and not isinstance(error, DamagedError | TooLargeError):
            store.tidy()
        raise
    store.tidy()
    return pinned(in_store(replace(longer, recent={}), store, files))
