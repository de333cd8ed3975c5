"""Two ensembles on the same cells as one. Its rows still come run by run, in the order of time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.engine.blends import Blend, Term, blends
from ensketch.engine.matrix import Band, Matrix, Piece, Rows
from ensketch.ensemble.frequency import require_same_step
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import DAY, MONTH, Clock, common_calendar
from ensketch_storage.errors import InputError

_INPUT_BITS = 40  # of a row's number in the checksum; the higher ones count the appends


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Joined(Ensemble):
    """Each row keeps its number in the checksum wherever it moves, so the inputs' checksums add."""

    numbers: Rows

    @cached_property
    def matrix(self) -> Matrix:
        return replace(super().matrix, numbers=self.numbers)


@dataclass(frozen=True, eq=False)
class Join:
    """The samples of both, and the row that each old and each new sample has among them."""

    samples: Samples
    old: Rows
    new: Rows

    @classmethod
    def of(cls, old: Samples, new: Samples) -> "Join":
        """New runs come last. New steps of an old run go among its others."""
        _require_alike(old, new)
        labels = _joined_labels(old, new)
        count, total = old.n_runs, old.n_runs + new.n_runs
        names = np.c_[np.zeros(total), *(each.values.astype(str) for each in labels.values())]
        _, firsts, name = np.unique(names, axis=0, return_index=True, return_inverse=True)
        distinct = all(len(np.unique(each)) == len(each) for each in np.split(name, [count]))
        shared = bool((firsts[name[count:]] < count).any())
        step_labels = None
        if old.step_labels is not None:
            counted = shared and not old.step_name  # such steps are only positions
            more = new.step_keys + old.step_keys.max() + 1 if counted else new.step_keys
            step_labels = xr.Variable("sample", np.r_[old.step_keys, more], old.step_labels.attrs)
        both = replace(
            old,
            run_labels=labels,
            runs=np.r_[old.runs, count + new.runs],
            steps=np.r_[old.steps, len(old.step_keys) + new.steps],
            clocks=[*old.clocks, *new.clocks],
            step_labels=step_labels,
            listed_dates=_joined_dates(old.listed_dates, new.listed_dates),
            incomplete=old.incomplete + new.incomplete,
        )
        _require_apart(both, name[both.runs], len(old))
        kept, runs = np.unique(firsts[name] if distinct else np.arange(total), return_inverse=True)
        runs, keys = runs[both.runs], both.row_keys
        timed = keys.dtype.kind in "iufmM" and not old.independent
        longer = np.isin(runs, runs[len(old) :]) & (runs < count) & timed
        order = np.lexsort((np.unique(keys, return_inverse=True)[1] * longer, runs))
        samples = replace(
            both,
            run_labels=both.labels_of(kept),
            runs=runs[order],
            steps=both.steps[order],
            listed_dates=both.listed_dates and both.listed_dates[order],
        )
        rows = np.argsort(order)
        return cls(samples, rows[: len(old)], rows[len(old) :])

    def merged(self, old: Rows, new: Rows) -> Rows:
        """A value for each row, from one for each old and one for each new sample."""
        values = np.empty(len(self.samples), np.int64)
        values[self.old], values[self.new] = old, new
        return values

    def ensemble(self, old: Ensemble, new: Joined) -> Joined:
        """Both ensembles as one, with the fields and options of the old."""
        numbers = old.numbers if isinstance(old, Joined) else np.arange(len(old.samples))
        numbers, pieces = self.merged(numbers, new.numbers), []
        for ours, theirs in zip(old.pieces, new.pieces, strict=True):
            bands = [*moved(ours, self.old), *moved(theirs, self.new)]
            pieces.append(_of_one_kind(bands, numbers))
        both = replace(
            old,
            pieces=tuple(pieces),
            samples=self.samples,
            kept=np.arange(len(numbers)),
            lone=numbers[:0],
            sources=[*old.sources, *new.sources],
            digest=None,
        )
        return numbered(both, numbers)


def numbered(ensemble: Ensemble, numbers: Rows) -> Joined:
    """The ensemble with these numbers for its rows in the checksum."""
    own = {name: getattr(ensemble, name) for name in Ensemble.__dataclass_fields__}
    return replace(Joined(**own, numbers=numbers), last_fit=[])


def first_number(number: int) -> int:
    """In the checksum, of the first row that the nth append added."""
    return number << _INPUT_BITS


def as_input(ensemble: Ensemble, number: int) -> Joined:
    """The ensemble as the checksum of a sketch counts the one that its nth append added."""
    first = first_number(number)

    def shifted(band: Band) -> Band:
        if isinstance(band, Blend):
            return band.with_pieces(lambda piece: piece.renumbered(partial(np.add, first)))
        return band

    pieces = tuple(tuple(map(shifted, bands)) for bands in ensemble.pieces)
    return numbered(replace(ensemble, pieces=pieces), first + np.arange(len(ensemble.samples)))


def moved(bands: Sequence[Band], rows: Rows) -> tuple[Band, ...]:
    """The bands, with each row r of X now at `rows[r]`."""
    return tuple(band.renumbered(lambda own: rows[own, ...]) for band in bands)


def _of_one_kind(bands: Sequence[Band], numbers: Rows) -> tuple[Band, ...]:
    """A pass reads a variable from plain pieces or from blends, and not from both."""
    mixed = [each for each in bands if isinstance(each, Blend)]
    plain = [each for each in bands if isinstance(each, Piece)]
    if not (mixed and plain):
        return tuple(bands)
    rows = np.sort(np.concatenate([each.rows.ravel() for each in plain]))
    terms = [
        Term(
            replace(each, rows=numbers[each.rows, ...]),
            np.asarray(np.searchsorted(rows, each.rows)),
            np.ones(each.rows.shape),
        )
        for each in plain
    ]
    return *mixed, *moved(blends(terms, rows, mixed[0].shape, None), rows)


def _joined_labels(old: Samples, new: Samples) -> dict[str, xr.Variable]:
    """For the runs of both, end to end. A second name for a dimension stays one object."""
    made: dict[tuple[int, int], xr.Variable] = {}
    for name, ours in old.run_labels.items():
        values = [ours.values, new.run_labels[name].values]
        if any(each.dtype.kind in "UT" or isinstance(each[0], str) for each in values):
            values = [np.array(list(map(str, each))) for each in values]
        both = xr.Variable("sample", np.concatenate(values), ours.attrs)
        made[id(ours), id(new.run_labels[name])] = both
    return {name: made[id(each), id(new.run_labels[name])] for name, each in old.run_labels.items()}


def _joined_dates(old: Clock | None, new: Clock | None) -> Clock | None:
    if not (old and new):
        return None
    keys = np.r_[old.keys, new.keys]
    return Clock(keys, common_calendar(keys, {str(old.calendar), str(new.calendar)}))


def _require_alike(old: Samples, new: Samples) -> None:
    def told(samples: Samples) -> str:
        names = sorted([*samples.run_labels, samples.step_name or "position"])
        dated = ", with dates" if samples.dates else ", without dates"
        return " × ".join(names) + dated

    def kind(samples: Samples) -> object:
        return told(samples), bool(samples.clocks), bool(samples.listed_dates), samples.independent

    if kind(old) != kind(new):
        raise InputError(
            f"The sketch's samples are labelled by {told(old)}, and the new ones by {told(new)}; "
            "label them alike."
        )
    if old.dated and not old.forecast_dates:
        days = [each.clocks[0].elapsed for each in (old, new)]
        require_same_step({"the sketch": days[0], "the new input": days[1]})
    elif old.clocks and old.clocks[0].units != new.clocks[0].units:
        raise InputError(
            f"The sketch's times are in {old.clocks[0].units!r}, and the new ones in "
            f"{new.clocks[0].units!r}."
        )


def _require_apart(both: Samples, names: Array, n_old: int) -> None:
    """Raise if a new sample has the labels of an old one. Months may be stamped on any day."""
    keys = both.row_keys
    order = np.lexsort((keys, names))
    keys, same_run, is_new = keys[order], np.diff(names[order]) == 0, order >= n_old
    again = keys[1:] == keys[:-1]
    own = same_run & (is_new[1:] == is_new[:-1])
    if both.dated and own.any():
        step = np.median(np.diff(keys)[own])
        period = MONTH if step > MONTH - 2 * DAY else DAY if step == DAY else 1
        again = np.diff(keys // period) == 0
    if len(found := np.flatnonzero(again & same_run & ~own)):
        raise InputError(
            f"The sketch already has {len(found):,} of the new samples, such as "
            f"{both.name(order[found[0]])}; leave them out with sel (--sel) or, if they are of "
            "another member, name it with members (--members)."
        )
