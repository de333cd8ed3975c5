"""What a pass over the values finds: empty samples, the mask, and each cell's fill and scale."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.blends import terms_of
from ensketch.engine.matrix import Rows
from ensketch.engine.moments import column_sums, column_variances
from ensketch.engine.scan import Census
from ensketch.engine.sweep import assemble
from ensketch.ensemble.doubts import require_no_lost_chunk, require_plain_values
from ensketch.ensemble.field import Field, split_cells
from ensketch.ensemble.findings import MOST_NAMED, Findings, odd_values
from ensketch.ensemble.model import Ensemble
from ensketch.kernels.blanking import Mask
from ensketch_storage.errors import InputError, MisfitError

if TYPE_CHECKING:
    from ensketch.kernels.anomaly import Anomaly


def survey_passes(ensemble: Ensemble) -> list[str]:
    """The passes that must come before the projection's own."""
    options = ensemble.options
    scaled = options.standardize or ensemble.balanced
    return ["cell means"] * (options.missing == "mean") + ["variances"] * scaled


def surveyed(ensemble: Ensemble) -> Ensemble:
    """The ensemble with its fills and scales in place."""
    passes = survey_passes(ensemble)
    if "cell means" in passes:
        sums, census = column_sums(ensemble.matrix)
        counts = len(ensemble.samples) - assemble(ensemble.matrix, census.holes)
        means = split_cells(ensemble.fields, sums / np.maximum(counts, 1))
        fields = tuple(
            replace(f, fill=mean) for f, mean in zip(ensemble.fields, means, strict=True)
        )
        ensemble = settled_by(replace(ensemble, fields=fields), census)
    if "variances" in passes:
        known = ensemble.kept if "cell means" in passes or len(ensemble.lone) else None

        def anomaly(kept: NDArray[np.int64]) -> "Anomaly | None":
            return replace(ensemble, kept=kept).anomaly

        variances, census = column_variances(ensemble.matrix, known, anomaly)
        measured = kept_rows(ensemble, census) if known is None else known
        ensemble = settled_by(ensemble, census)
        if len(measured) != len(ensemble.kept):  # empty and lone samples both, found only now
            variances, _ = column_variances(ensemble.matrix, ensemble.kept, anomaly)
        parts = zip(ensemble.fields, split_cells(ensemble.fields, variances), strict=True)
        ensemble = replace(ensemble, fields=tuple(_scaled(ensemble, *part) for part in parts))
    return ensemble


def _scaled(ensemble: Ensemble, field: Field, variances: NDArray[np.float64]) -> Field:
    weights = field.weights
    if ensemble.options.standardize:
        weights = weights / np.sqrt(np.where(variances > 0, variances, np.inf))
    if ensemble.balanced:
        total = (weights**2 * variances)[field.mask].sum()
        weights = weights / np.sqrt(total) if total else weights * 0
    return replace(field, weights=weights)


def kept_rows(ensemble: Ensemble, census: Census) -> NDArray[np.int64]:
    kept: NDArray[np.int64] = census.rows_with_data(len(ensemble.samples))
    if not len(kept):
        raise InputError(f"Every value of {ensemble.pieces[0][0].array.name} is missing.")
    return kept


def settled_by(ensemble: Ensemble, census: Census) -> Ensemble:
    """The ensemble without its empty samples, and with the mask that a pass found."""
    require_plain_values(ensemble, census)
    n, kept = len(ensemble.samples), kept_rows(ensemble, census)
    fields, never, partial = list(ensemble.fields), 0, 0
    holes = _holes(ensemble, census) if census.holes else []
    gaps = [
        np.where((counts < n) & field.used, counts - (n - len(kept)), np.nan)
        for counts, field in zip(holes if census.absent else [], fields, strict=False)
    ]
    real = _not_made_up(ensemble, census, kept)
    whole = _whole_means(ensemble, census, real)
    require_no_lost_chunk(ensemble, census, gaps, whole)
    for number, counts in enumerate(holes):
        field = fields[number]
        ever = counts < n
        gappy = ever & (counts > n - len(kept))
        never, partial = never + int((~ever).sum()), partial + int(gappy.sum())
        usable, lost = int((ever & field.used).sum()), int((gappy & field.used).sum())
        if not usable:
            raise InputError(f"Every value of {field.name} is missing.")
        if field.fill is None and 2 * lost > usable:
            invalid = number in census.oddities and census.oddities[number].invalid.count
            raise InputError(
                f"{lost:,} of the {usable:,} cells of {field.name} in {field.grid.origin} that "
                "have data are missing at some times; to fill the gaps with each cell's mean, "
                'pass missing="mean" (--missing mean), or to count them as a number, missing=0.'
                + ' To keep values outside its valid range, pass valid_range="ignore".'
                * bool(invalid)
            )
        fields[number] = replace(
            field, used=field.used & ever & (~gappy | (field.fill is not None))
        )
    empty = np.setdiff1d(np.arange(n), real, assume_unique=True) if len(real) < n else real[:0]
    unused = sum(field.grid.size - field.n_used for field in fields)
    filling = ensemble.options.missing == "mean"
    findings = Findings(
        n_empty_samples=len(empty),
        empty_samples=[ensemble.samples.name(row) for row in empty[:MOST_NAMED]],
        masked_cells=never,
        filled_cells=partial if filling else None,
        dropped_cells=None if filling else partial,
        unweighted_cells=max(0, unused - never - (0 if filling else partial)),
        **odd_values(census),
    )
    settled = replace(ensemble.keeping(whole), cut_short=len(real) - len(whole))
    return replace(settled, fields=tuple(fields), findings=findings)


def _holes(ensemble: Ensemble, census: Census) -> list[Array]:
    """For each field, on its grid: how many samples lack each cell."""
    return split_cells(ensemble.fields, assemble(ensemble.matrix, census.holes))


def _stored_samples(ensemble: Ensemble, census: Census) -> Iterator[tuple[Rows, Rows, Mask]]:
    """For each blended variable: its stored samples, the rows they enter, and which have data."""
    for variable, found in census.stored_with_data.items():
        terms = list(terms_of(ensemble.pieces[variable]))
        stored = np.concatenate([term.piece.rows.ravel() for term in terms])
        into = np.concatenate([term.into.ravel() for term in terms])
        yield stored, into, np.isin(stored, np.concatenate(found))


def _not_made_up(ensemble: Ensemble, census: Census, rows: Rows) -> Rows:
    """`rows` without those in which some variable is nothing but the number for missing values."""
    if ensemble.options.stand_in is None:
        return rows
    for _, into, has_data in _stored_samples(ensemble, census):
        rows = np.intersect1d(rows, into[has_data])
    if not len(rows):
        raise InputError(f"Every sample of {ensemble.fields[0].grid.origin} is empty.")
    return rows


def _whole_means(ensemble: Ensemble, census: Census, rows: Rows) -> Rows:
    """`rows` without the means within which a run's data begins or ends, as where it is padded.

    With a number for missing values, any empty step spoils its mean, having entered as that.
    """
    if not ensemble.options.average:
        return rows
    runs, count = ensemble.samples.runs, ensemble.samples.n_runs
    for stored, into, has_data in _stored_samples(ensemble, census):
        run = runs[into]
        first, last = np.full(count, stored.max() + 1), np.full(count, -1)
        np.minimum.at(first, run[has_data], stored[has_data])
        np.maximum.at(last, run[has_data], stored[has_data])
        padding = (stored < first[run]) | (stored > last[run])
        spoiling = padding if ensemble.options.stand_in is None else ~has_data
        rows = np.setdiff1d(rows, np.intersect1d(into[spoiling], into[has_data]))
    if not len(rows):
        raise InputError(
            f"{ensemble.fields[0].grid.origin} has data for no complete {ensemble.options.average}."
        )
    return rows


def mask_was_fixed(before: Ensemble, census: Census) -> bool:
    """Whether every cell that the pass used had data in all samples or in none."""
    if not census.holes or before.options.missing == "mean":
        return True
    n, kept = len(before.samples), len(kept_rows(before, census))
    pairs = zip(before.fields, _holes(before, census), strict=True)
    return not any((f.used & (n - kept < counts) & (counts < n)).any() for f, counts in pairs)


def complete_rows(ensemble: Ensemble, census: Census) -> NDArray[np.int64]:
    """The rows of new data that are not empty. Raises if they miss a cell that is in use."""
    require_plain_values(ensemble, census)
    kept = census.rows_with_data(len(ensemble.samples))
    empty = len(ensemble.samples) - len(kept)
    pairs = zip(ensemble.fields, _holes(ensemble, census), strict=True)
    gaps = [np.where(each.used, counts - empty, np.nan) for each, counts in pairs]
    whole = _whole_means(ensemble, census, _not_made_up(ensemble, census, kept))
    require_no_lost_chunk(ensemble, census, gaps, whole)
    for each, counts in zip(ensemble.fields, gaps, strict=True):
        lacking = np.count_nonzero(counts > 0)
        if not len(kept) or (lacking and each.fill is None):
            raise MisfitError(
                f"The new samples miss {lacking or each.n_used:,} cells of {each.name} that "
                "the sketch uses",
                '; fill them, or make the sketch with missing="mean".',
            )
    return whole
