"""From stored samples to rows of X: the season, the means over time, and the way to one grid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from ensketch.engine.blends import Term, blends, outer_products
from ensketch.engine.matrix import Band, Piece, Rows
from ensketch.ensemble.dating import interval_days
from ensketch.ensemble.options import Options
from ensketch.ensemble.parts import Part
from ensketch.ensemble.periods import Days, Periods, complete, step_lengths, usual_step
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.seasons import season_name
from ensketch.ensemble.times import MONTH, Clock
from ensketch_storage.errors import InputError


@dataclass(frozen=True, eq=False)
class _Mixing:
    """For each stored sample: the row that it enters, or −1, and its weight there."""

    into: Rows
    shares: NDArray[np.float64]


def blended(
    stored: Samples,
    pieces: Sequence[Piece],
    parts: Sequence[Part],
    shape: tuple[int, ...],
    options: Options,
    new: bool,
) -> tuple[Samples, tuple[Band, ...]]:
    """The samples and the bands of one variable, whose grid has this `shape`.

    Samples that are `new` stay as they are if they have no dates, or are such means already.
    """
    samples, mixing = stored, _Mixing(np.arange(len(stored)), np.ones(len(stored)))
    if (options.season or options.average) and (stored.dates or not new):
        samples, mixing = _along_time(stored, pieces, parts, options, new)
    plain = options.stand_in is None and not any(piece.remap for piece in pieces)
    if plain and samples is stored:
        return stored, tuple(pieces)
    entering = mixing.into >= 0
    taken = [each.at(picks) for each in pieces for picks in outer_products(entering[each.rows])]
    terms = [Term(p, mixing.into[p.rows, ...], mixing.shares[p.rows, ...]) for p in taken]
    if plain and entering.sum() == len(samples):
        return samples, tuple(replace(term.piece, rows=term.into) for term in terms)
    order = samples.row_keys if samples.clocks else samples.steps
    return samples, blends(terms, order, shape, options.stand_in)


def _along_time(
    stored: Samples, pieces: Sequence[Piece], parts: Sequence[Part], options: Options, new: bool
) -> tuple[Samples, _Mixing]:
    origin, dates = parts[0].source.name, stored.dates
    if dates is None:
        option = "average" if options.average else "season"
        raise InputError(f"{option} needs dates, and the samples of {origin} have none.")
    wanted = np.isin(dates.keys // MONTH % 12 + 1, options.season or range(1, 13))
    if options.season and not wanted.any():
        raise InputError(f"No sample of {origin} lies in the season {season_name(options.season)}.")
    if not options.average:
        into = np.where(wanted, np.cumsum(wanted) - 1, -1)
        return _subset(stored, np.flatnonzero(wanted)), _Mixing(into, np.ones(len(into)))
    return _means(stored, wanted, options, cache(partial(_bounded, parts, pieces)), origin, new)


def _means(
    stored: Samples,
    wanted: NDArray[np.bool_],
    options: Options,
    bounded: Callable[[], Days],
    origin: str,
    new: bool,
) -> tuple[Samples, _Mixing]:
    periods, stored = Periods(str(options.average), options.season), _regrouped(stored)
    mixing = _Mixing(np.full(len(stored), -1), np.ones(len(stored)))
    firsts, middles, count, dropped = [], [], 0, 0
    for rows, clock in _runs(stored):
        inside, step = wanted[rows], usual_step(clock)
        if not inside.any():
            continue
        middle, days = periods.of(clock[inside])
        labels, period = np.unique(middle, return_inverse=True)
        if step and periods.hold_several(step):
            lengths = step_lengths(clock, step, partial(_known, bounded, rows))[inside]
        elif new:  # each stays a sample, even if another shares its period
            labels, period, lengths = middle, np.arange(len(middle)), days
        elif step is None or (0.85 < step / days.mean() < 1.15 and len(labels) == len(middle)):
            lengths = days if step else 0 * days
        else:
            longest = "day" if periods.average == "day" else "month"
            raise InputError(
                f'average="{periods.average}" needs steps of a {longest} or less, and those of '
                f"{origin} are {step:.4g} days apart."
            )
        whole, rows = complete(period, lengths, days), rows[inside]
        kept, first, place = np.unique(period[whole], return_index=True, return_inverse=True)
        mixing.into[rows[whole]] = count + place
        mixing.shares[rows[whole]] = lengths[whole] / lengths.max()
        firsts.append(rows[whole][first])
        middles.append(Clock(labels[kept], clock.calendar))
        count, dropped = count + len(kept), dropped + len(labels) - len(kept)
    if not count:
        raise InputError(
            f"{origin} has no complete {periods.average} to average: each of the {dropped:,} that "
            "it touches lacks some time steps."
        )
    means = _redated(_subset(stored, np.concatenate(firsts)), middles)
    return replace(means, incomplete=dropped), mixing


def _regrouped(samples: Samples) -> Samples:
    """Samples that were stacked time by time are runs of one step, which their labels reunite."""
    if samples.n_runs < len(samples) or not samples.run_labels:
        return samples
    labels = np.array([each.values.astype(str) for each in samples.run_labels.values()])
    _, firsts, alike = np.unique(labels, return_index=True, return_inverse=True, axis=1)
    return replace(samples, runs=firsts[alike.ravel()])


def _runs(samples: Samples) -> Iterator[tuple[Rows, Clock]]:
    """The rows of each run, and their dates in its own calendar."""
    dates, order = samples.dates, np.argsort(samples.series, kind="stable")
    assert dates
    ends = np.cumsum([len(clock.keys) for clock in samples.clocks])
    for rows in np.split(order, np.flatnonzero(np.diff(samples.series[order])) + 1):
        at = ends.searchsorted(samples.steps[rows[0]], "right")
        yield rows, Clock(dates.keys[rows], (samples.forecast_dates or samples.clocks[at]).calendar)


def _bounded(parts: Sequence[Part], pieces: Sequence[Piece]) -> Days:
    """The days between each stored sample's bounds, or NaN."""
    days = np.full(sum(piece.rows.size for piece in pieces), np.nan)
    owners = {part.array.name: part for part in parts}
    for piece in pieces:
        part = owners[piece.array.name]
        step, dims = part.step, part.variable.dims
        if step.role == "time" and step.stored and step.name in dims:
            lengths = interval_days(part.source, part.variable, step.name, step.stored)
            days[piece.rows] = lengths[np.asarray(piece.index[piece.rows.ndim - 1])]
    return days


def _known(bounded: Callable[[], Days], rows: Rows) -> Days | None:
    days = bounded()[rows]
    return days if (days > 0).all() else None


def _subset(samples: Samples, rows: Rows) -> Samples:
    runs, places = np.unique(samples.runs[rows], return_inverse=True)
    return replace(
        samples,
        run_labels=samples.labels_of(runs),
        runs=places,
        steps=samples.steps[rows],
        listed_dates=samples.listed_dates and samples.listed_dates[rows],
    )


def _redated(samples: Samples, clocks: Sequence[Clock]) -> Samples:
    """The samples with these dates, run by run. A forecast's mean keeps its first lead."""
    if samples.forecast_dates:
        keys = np.concatenate([clock.keys for clock in clocks])
        return replace(samples, listed_dates=Clock(keys, clocks[0].calendar))
    return replace(samples, steps=np.arange(len(samples)), clocks=clocks)
