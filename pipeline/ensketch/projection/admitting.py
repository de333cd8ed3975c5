"""New samples, opened by a sketch's recipe, and the cases in which they cannot join it exactly."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ensketch.engine.matrix import Rows
from ensketch.engine.scan import Census
from ensketch.ensemble.joining import Join
from ensketch.ensemble.masks import complete_rows
from ensketch.ensemble.members import member_labels
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.options import Options, choices
from ensketch.ensemble.periods import Periods
from ensketch.ensemble.samples import Samples
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError, MisfitError

Members = str | Iterable[object] | None

_AT_ONCE = "project all samples together instead"
_OF_READING = "members", "duplicates", "sparse", "fill_value", "valid_range", "grid", "units"


def require_fixed_preparation(sketch: Sketch) -> None:
    """Raise if more samples would change what was done to the old ones before R."""
    options = sketch.recipe.options
    causes = {
        "standardize=True, so each cell's scale": options.standardize,
        "equal_variance=True, so each variable's scale": (
            options.equal_variance and len(sketch.fields) > 1
        ),
        'missing="mean", so each cell\'s fill': options.missing == "mean",
    }
    for cause in filter(causes.get, causes):
        raise InputError(
            f"The sketch was made with {cause} would change with the new samples; {_AT_ONCE}."
        )


def opened(
    sketch: Sketch,
    source: object,
    members: Members,
    sel: Mapping[str, object] | None,
    reading: Options | None = None,
) -> Ensemble:
    """The new samples on the sketch's cells, opened by its recipe and what `reading` changes."""
    options = sketch.recipe.options
    if not isinstance(options.members, str):  # a list was for other files
        options = replace(options, members=None)
    if isinstance(source, Ensemble):
        options = _with_own(options, source.options)
    options = _with_own(options, reading) if reading else options
    listed = members is not None and not isinstance(members, str)
    if members is not None:
        own = members if isinstance(members, str) else list(map(str, members))
        options = replace(options, members=own)
    options = replace(options, sel=options.sel | choices(sel))
    new = from_options(source, options, None, sketch.storage_options, listed, known=sketch.fields)
    if isinstance(rule := new.options.members, str) and rule != sketch.recipe.options.members:
        labels = {}
        for name in options.var:  # as a list, they count as the user's choice
            own_files = [each for each in new.sources if name in each.variables]
            labels[name] = member_labels(own_files, [None] * len(own_files), name, rule)
        return replace(new, options=replace(new.options, members=labels))
    return new


def _with_own(options: Options, own: Options) -> Options:
    """An Ensemble may say how its files are to be read, and nothing else that differs."""
    chosen = {name: each for name, each in vars(own).items() if each != getattr(Options(), name)}
    for name in sorted(chosen.keys() - {*_OF_READING, "sel"}):
        if chosen[name] != getattr(options, name):
            raise InputError(
                f"The new samples were opened with {name}={chosen[name]!r}, and the sketch has "
                f"{getattr(options, name)!r}; leave it out."
            )
    reading = {name: chosen[name] for name in _OF_READING if name in chosen}
    return replace(options, sel=options.sel | own.sel, **reading)


def require_same_precision(sketch: Sketch, new: Ensemble) -> None:
    if new.dtype.itemsize > sketch.dtype.itemsize:
        raise InputError(
            f"The new values are {new.dtype}, and the sketch is only {sketch.dtype}; convert "
            f"them, or {_AT_ONCE}."
        )


def require_no_split_period(join: Join, old: Samples, new: Samples, options: Options) -> None:
    """A mean whose period starts in one input and ends in the other is incomplete in both."""
    samples = join.samples
    if not (options.average and old.incomplete and new.incomplete and (dates := samples.dates)):
        return
    is_new = join.merged(np.zeros(len(old), int), np.ones(len(new), int))
    meeting = np.flatnonzero((np.diff(samples.runs) == 0) & (np.diff(is_new) != 0))
    periods = Periods(options.average, options.season)
    if split := [int(at) for at in meeting if periods.between(*dates.keys[at : at + 2]) == 1]:
        raise InputError(
            f"The {options.average} after {samples.name(split[0])} lies partly in the old input "
            "and partly in the new, and so would be lost. Give the files that hold all of it, "
            "and start at its first day with sel (--sel time=FIRST:)."
        )


def rows_with_data(new: Ensemble, census: Census) -> Rows:
    """The new rows that are not empty. Raises if they would change the sketch's mask."""
    try:
        return complete_rows(new, census)
    except MisfitError as error:
        raise InputError(f"{error.cause}, so its mask would change; {_AT_ONCE}.") from None


def require_none_revived(longer: Ensemble, lone: Rows) -> None:
    """`lone` are the rows that the sketch dropped for lack of others to fit their anomaly."""
    if len(revived := np.intersect1d(lone, longer.kept)):
        raise InputError(
            f"The sketch dropped {len(revived):,} samples that had no anomaly and would now have "
            f"one, such as {longer.samples.name(revived[0])}; {_AT_ONCE}."
        )
