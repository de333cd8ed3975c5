"""The parts of one variable, as rows: member by member, in time order, with no padding."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count, product

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.matrix import Piece
from ensketch.ensemble.choosing import wanted_parts
from ensketch.ensemble.frequency import require_one_frequency
from ensketch.ensemble.gathering import rule_for
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.grouping import with_groups
from ensketch.ensemble.listed_dates import with_listed_dates
from ensketch.ensemble.members import member_labels
from ensketch.ensemble.options import AS_GIVEN, Options
from ensketch.ensemble.parts import Axis, Part
from ensketch.ensemble.prestacked import prestacked
from ensketch.ensemble.repeats import partly_repeated, require_agreement
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import DAY, MONTH, Clock
from ensketch_storage.discovery import natural_key
from ensketch_storage.errors import InputError

Run = tuple[str, *tuple[tuple[Hashable, int], ...]]
"""A source's label, then (value, how often it came before) for each outer axis."""


def stack(parts: Sequence[Part], grid: Grid, options: Options) -> tuple[Samples, tuple[Piece, ...]]:
    """The labels of the rows, and the pieces of stored arrays that fill them."""
    alone = len(parts) == 1 and len(parts[0].step)
    if alone and (found := prestacked(parts[0], options.sel.get("member"))):
        samples, steps_kept = found
        whole = (parts[0].piece(grid, steps_kept, np.arange(len(samples))),)
        return with_groups(samples, parts, whole, options.anomaly_by), whole
    for part in parts:
        _require_alike(parts[0], part)
    clocks = [part.step.stored for part in parts]
    name = parts[0].variable.name
    rule = rule_for(options, name)
    labels = member_labels([part.source for part in parts], clocks, name, rule)
    parts, labels = wanted_parts(parts, labels, options)
    require_one_frequency(parts, labels, bool(options.average))

    holders: dict[Run, list[tuple[int, int]]] = defaultdict(list)
    for number, (part, label) in enumerate(zip(parts, labels, strict=True)):
        for place, values in enumerate(product(*map(_identities, part.outer))):
            holders[label, *values].append((number, place))
    runs = list(holders)
    if len(parts) > 1 and parts[0].source.location:
        runs.sort(key=_natural if _need_labels(runs) else lambda run: _natural(run)[1:])

    steps = _StepTable(parts)
    orders: dict[tuple[int, ...], list[tuple[Array, Array]]] = {}
    kept: dict[int, NDArray[np.intp]] = {}
    rows: dict[int, dict[int, NDArray[np.int64]]] = defaultdict(dict)
    row_steps, top = [], 0
    for run in runs:
        numbers = tuple(number for number, _ in holders[run])
        if numbers not in orders:
            orders[numbers] = _in_time_order([parts[number] for number in numbers], grid, options)
        own = np.empty(sum(len(ranks) for _, ranks in orders[numbers]), np.int64)
        for (number, place), (positions, ranks) in zip(holders[run], orders[numbers], strict=True):
            if not np.array_equal(kept.setdefault(number, positions), positions):
                raise partly_repeated(parts[number])
            rows[number][place] = top + ranks
            own[ranks] = steps.starts[number] + positions
        row_steps.append(own)
        top += len(own)

    pieces = [
        parts[number].piece(grid, kept[number], np.stack([places[at] for at in sorted(places)]))
        for number, places in rows.items()
        if len(kept[number])
    ]
    first = parts[0]
    run_labels, member_dims = _run_labels(runs, first, isinstance(rule, list))
    step_name = first.step.name
    if step_name == "sample":
        step_name = "" if first.step.labels is None else "sample_label"
    samples = Samples(
        run_labels,
        member_dims,
        np.repeat(np.arange(len(runs)), [len(own) for own in row_steps]),
        step_name,
        np.concatenate(row_steps),
        steps.clocks,
        steps.labels,
        not first.step.name or (first.step.role == "member" and "sample" not in first.step.name),
    )
    samples = with_groups(samples, parts, pieces, options.anomaly_by)
    return with_listed_dates(samples, parts, pieces), tuple(pieces)


def _require_alike(first: Part, other: Part) -> None:
    def shape(part: Part) -> tuple[list[str], str]:
        outer = [axis.role or axis.name for axis in part.outer if axis.name in part.variable.dims]
        return outer, part.step.role or part.step.name

    def dated(part: Part) -> bool:
        return bool(part.step.clock and part.step.clock.calendar)

    if shape(first) != shape(other):
        dims = [", ".join(part.variable.dims) for part in (first, other)]
        raise InputError(
            f"{first.source.name} and {other.source.name} hold samples along different "
            f"dimensions: ({dims[0]}) against ({dims[1]})."
        )
    if dated(first) != dated(other):
        with_dates, without = (first, other) if dated(first) else (other, first)
        raise InputError(
            f"{with_dates.source.name} has dates, and the {without.step.name} of "
            f"{without.source.name} cannot be read as dates."
        )


def _identities(axis: Axis) -> list[tuple[Hashable, int]]:
    """Each label, and how often it came before."""
    seen: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
    return [(value, next(seen[value])) for value in axis.values]


def _need_labels(runs: Sequence[Run]) -> bool:
    """Whether some runs differ only in the source that they come from."""
    return len({run[1:] for run in runs}) < len(runs)


def _natural(run: Run) -> list[Sequence[Hashable]]:
    values = (natural_key(v) if isinstance(v, str) else ["", v] for v, _ in run[1:])
    return [natural_key(run[0]), *values]


class _StepTable:
    """The parts' step axes end to end, each distinct clock once."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.clocks: list[Clock] = []
        self.labels: xr.Variable | None = None
        self.starts: list[int] = []
        if not all(part.step.clock for part in parts):
            values = [part.step.values for part in parts]
            attrs = {} if parts[0].step.labels is None else parts[0].step.labels.attrs
            self.labels = xr.Variable("sample", np.concatenate(values), attrs)
            self.starts = np.cumsum([0, *map(len, values)]).tolist()
            return
        known: dict[Hashable, int] = {}
        total = 0
        for clock in filter(None, (part.step.clock for part in parts)):
            key = clock.keys.tobytes(), clock.calendar
            if key not in known:
                known[key], total = total, total + len(clock.keys)
                self.clocks.append(clock)
            self.starts.append(known[key])


def _in_time_order(
    parts: Sequence[Part], grid: Grid, options: Options
) -> list[tuple[Array, Array]]:
    """For each part of one run: the steps that are kept, and their places in the run."""
    lengths = [len(part.step) for part in parts]
    owner = np.repeat(np.arange(len(parts)), lengths)
    position = np.concatenate([np.arange(length) for length in lengths])
    order = np.arange(len(owner))
    clocks = [part.step.clock for part in parts if part.step.clock]
    if len(clocks) == len(parts) and options.duplicates != AS_GIVEN:
        keys = np.concatenate([clock.keys for clock in clocks])
        starts = np.array([clock.keys.min() for clock in clocks])
        order = np.lexsort((starts[owner], keys))
        again = np.flatnonzero(_same_step(keys[order], np.diff(owner[order]) != 0, clocks))
        if options.duplicates == "agree":
            a, b = order[again], order[again + 1]
            for first, second in np.unique(np.c_[owner[a], owner[b]], axis=0):
                these = (owner[a] == first) & (owner[b] == second)
                require_agreement(
                    parts[first], position[a[these]], parts[second], position[b[these]], grid
                )
        order = np.delete(order, again + (options.duplicates != "last"))
    rank = np.full(len(owner), -1)
    rank[order] = np.arange(len(order))
    ranks = np.split(rank, np.cumsum(lengths)[:-1])
    return [(np.flatnonzero(own >= 0), own[own >= 0]) for own in ranks]


def _same_step(keys: Array, across: NDArray[np.bool_], clocks: Sequence[Clock]) -> Array:
    """Which sorted times repeat the one before. `across` files, stamps may vary a little."""
    gaps = np.diff(keys)
    own = np.concatenate([np.abs(np.diff(clock.keys)) for clock in clocks])
    if not (clocks[0].calendar and len(own)):
        return np.asarray(gaps == 0)
    step = np.median(own)
    if abs(step - MONTH) < 2 * DAY:
        return np.asarray((gaps == 0) | (across & (np.diff(keys // MONTH) == 0)))
    return np.asarray(gaps <= across * min(step / 100, DAY / 100))


def _run_labels(
    runs: Sequence[Run], part: Part, given: bool
) -> tuple[dict[str, xr.Variable], list[str]]:
    """A coordinate for each outer axis, and `member`. `given`: the user labelled the sources."""
    labels: dict[str, xr.Variable] = {}
    for at, axis in enumerate(part.outer):
        attrs = {} if axis.labels is None else axis.labels.attrs
        name = "sample_label" if axis.name == "sample" else axis.name
        labels[name] = xr.Variable("sample", np.array([run[1:][at][0] for run in runs]), attrs)
    inner = [name for name, axis in zip(labels, part.outer, strict=True) if axis.role == "member"]
    from_files = [run[0] for run in runs]
    telling = _need_labels(runs) or (len(set(from_files)) > 1 and (given or not inner))
    if telling or (len(inner) > 1 and part.step.role != "member"):
        columns = [from_files] * telling + [labels[name].values.astype(str) for name in inner]
        words = ["/".join(row) for row in zip(*columns, strict=True)]
        name = "member" if part.step.name != "member" else "file"
        labels[name] = xr.Variable("sample", np.array(words))
        return labels, list(dict.fromkeys([*inner, name]))
    if len(inner) == 1 and part.step.role != "member":
        labels.setdefault("member", labels[inner[0]])
    elif not inner and part.step.role == "time":
        labels["member"] = xr.Variable("sample", np.array(from_files))
    return labels, list(dict.fromkeys([*inner, *(["member"] if "member" in labels else [])]))
