"""Errors that ask the user about false valid ranges, undeclared fills and absent chunks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ensketch.engine.blends import Blend, Term, terms_of
from ensketch.engine.matrix import Band, Rows
from ensketch.engine.scan import Census
from ensketch.ensemble.field import Field
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.options import NONE
from ensketch.kernels.blanking import Mask
from ensketch.kernels.oddities import Oddities, Tally
from ensketch_storage.chunked import absent_chunks
from ensketch_storage.errors import DamagedError, InputError

Absent = Mapping[str, Sequence[tuple[int, ...]]]
"""The absent chunks of each array, by its name."""

_FEWEST_VALUES = 10  # fewer show no range for a number to stand out from
_ALL_REAL = f'fill_value="{NONE}" (--fill-value {NONE})'


def require_plain_values(ensemble: Ensemble, census: Census) -> None:
    """Raise if data may have been taken for missing, or a fill for data."""
    options = ensemble.options
    for number, found in sorted(census.oddities.items()):
        field = ensemble.fields[number]
        name = f"{field.name} in {field.grid.origin}"
        if len(ensemble.sources) > 1:
            name += " and the other files"
        nothing_left = found.invalid.count and not len(census.rows_with_data(len(ensemble.samples)))
        if options.valid_range is None and (nothing_left or not found.invalid.flags_only):
            raise InputError(
                f"{_some(found.invalid, name)} lie outside its declared valid range, but look like "
                'data and not like flags; keep them with valid_range="ignore" (--valid-range '
                'ignore), or take them for missing with valid_range="apply" (--valid-range apply).'
            )
        if not found.absurd.flags_only:
            raise InputError(
                f"{_some(found.absurd, name)} are absurdly large, but too varied for fills; the "
                f"file may be damaged. If they are real, pass {_ALL_REAL}."
            )
        enough = len(ensemble.samples) * field.grid.size >= _FEWEST_VALUES
        if enough and NONE not in (options.fill_value or ()):
            _require_no_giant(ensemble, number, found)


def _some(tally: Tally, name: str) -> str:
    return f"{tally.count:,} values of {name}, such as the stored number {tally.values[0]:.7g},"


def _require_no_giant(ensemble: Ensemble, number: int, found: Oddities) -> None:
    if dwarfing := found.dwarfing():
        (value, times, row, cell), rest = dwarfing
        term = next(each for each in terms_of(ensemble.pieces[number]) if row in each.piece.rows)
        piece, row = term.piece, int(term.into[term.piece.rows == row][0])
        single = float(np.float32(value)) == value and piece.array.dtype.itemsize <= 4
        text = (str(np.float32(value)) if single else repr(value)).removesuffix(".0")
        text = str(int(value)) if piece.array.dtype.kind in "iu" else text
        sample = ensemble.samples.name(row) or f"row={row}"
        place = sample if piece.remap else f"{sample} {_cell_name(ensemble.fields[number], cell)}"
        more = f" and in {times - 1:,} more places" if times > 2 else " and once more" * (times - 1)
        raise InputError(
            f"{piece.array.name} holds {text} at {place}{more}, far from all other stored "
            f"numbers (none exceeds {rest:.4g} in size). If it stands for no "
            f"value, pass fill_value={text} (--fill-value={text}); if it is real, {_ALL_REAL}."
        )


def _cell_name(field: Field, cell: int) -> str:
    grid = field.grid
    places = zip(grid.dims, np.unravel_index(cell, grid.shape), strict=True)
    return " ".join(
        f"{dim}={grid.coords[dim].values[at] if dim in grid.coords else at!s}" for dim, at in places
    )


def require_no_lost_chunk(
    ensemble: Ensemble, census: Census, gaps: Sequence[NDArray[np.float64]], whole: Rows
) -> None:
    """Raise if absent chunks are all that keeps some cell from being complete.

    `gaps` has, for each field and each cell, how many samples with data lack it, and NaN for the
    cells that are not in use. Where most cells have gaps within stored chunks, as under clouds,
    chunks with no value at all are to be expected. `whole` are the rows that will not be dropped.
    """
    if ensemble.options.sparse or not census.absent:
        return
    absent, with_data = absent_chunks(census.absent), np.zeros(len(ensemble.samples), bool)
    with_data[census.rows_with_data(len(with_data))] = True
    for bands in ensemble.pieces:
        if isinstance(bands[0], Blend):
            _require_alike_absent(bands, absent, np.isin(np.arange(len(with_data)), whole))
    for bands, own in zip(ensemble.pieces, gaps, strict=False):
        if isinstance(bands[0], Blend) or not (own > 0).any():
            continue
        boxes = [box for term in terms_of(bands) for box in _absent_boxes(term, absent, with_data)]
        unexplained = own.copy()
        for _, cells, samples in boxes:
            unexplained[cells] -= samples
        if 2 * np.count_nonzero(unexplained > 0) > np.count_nonzero(own >= 0):
            continue
        for chunk, cells, _ in boxes:
            if (unexplained[cells] == 0).any():
                raise _lost(chunk)


def _require_alike_absent(bands: Sequence[Band], absent: Absent, with_data: Mask) -> None:
    """A mean would hide a lost chunk, so cells may be absent only in all of a file's samples."""
    for term in terms_of(bands):
        for chunk, _, samples in _absent_boxes(term, absent, with_data):
            if samples < with_data[term.into].sum():
                raise _lost(chunk)


def _lost(chunk: str) -> DamagedError:
    return DamagedError(
        f"{chunk} is absent, although its cells have data in other samples; restore it, or if it "
        "was left out because it holds no values, pass sparse=True (--sparse)."
    )


def _absent_boxes(
    term: Term, absent: Absent, with_data: Mask
) -> list[tuple[str, tuple[NDArray[np.intp], ...], int]]:
    """Each box of cells that absent chunks take from rows with data: a chunk, it, and how often."""
    piece, wanted, chunks = term.piece, with_data[term.into], absent.get(term.piece.array.name, [])
    lead, array = piece.rows.ndim, piece.array
    indexes = [np.asarray(index) for index in piece.index] if chunks else []

    @cache
    def within(ours: int, number: int) -> NDArray[np.intp]:
        start, stop = (array.start_of(piece.axes[ours], number + step) for step in (0, 1))
        return np.flatnonzero((start <= indexes[ours]) & (indexes[ours] < stop))

    def box(numbers: tuple[int, ...], first_axis: int) -> tuple[NDArray[np.intp], ...]:
        return np.ix_(*(within(*each) for each in enumerate(numbers, first_axis)))

    @cache
    def samples_in(numbers: tuple[int, ...]) -> int:
        return int(wanted[box(numbers, 0)].sum())

    counts, names = Counter[tuple[int, ...]](), dict[tuple[int, ...], str]()
    for own, chunk in {array.holder_of(chunk): chunk for chunk in chunks}.items():
        numbers = tuple(own[axis] for axis in piece.axes)
        if count := samples_in(numbers[:lead]):
            counts[numbers[lead:]] += count
            names.setdefault(numbers[lead:], f"Chunk {chunk} of {array.name}")
    return [(name, box(place, lead), counts[place]) for place, name in names.items()]
