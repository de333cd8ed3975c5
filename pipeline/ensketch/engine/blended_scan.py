"""The blocks of blends. Their stored samples come from scans of their own, and are summed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.blends import BATCH_VALUES, Blend, Term
from ensketch.engine.matrix import Box, Columns
from ensketch.engine.scan import Block, Census, Place, Scan, Strip, Tile
from ensketch.engine.upcoming import announce
from ensketch.kernels.blending import Patch, Remap, Sums, presence
from ensketch.kernels.digest import added
from ensketch.kernels.sums import as_slice
from ensketch_storage.reading import Reading

_Rows = slice | NDArray[np.intp]


class BlendedScan(Scan):
    """Its checksum and oddities are those of the stored values: a mean's last bits may vary."""

    def __init__(self, tile: Tile, reading: Reading, per_row: object = None) -> None:
        super().__init__(tile, reading, per_row)
        self._digest = Census().digest
        self._with_data: list[NDArray[np.int64]] = []

    def count(self, stored: Scan) -> None:
        """Take in what a finished scan of stored samples found."""
        self._digest = added(self._digest, stored.digest.total())
        self._with_data.append(stored.rows[stored.present])
        self.oddities += stored.oddities
        self.finished = stored.finished

    def __iter__(self) -> Iterator[Strip]:
        return (_BlendedStrip(self, place) for place in self.tile.places)

    def census(self) -> Census:
        rows = np.unique(np.concatenate([np.empty(0, np.int64), *self._with_data]))
        stored = {self.tile.places[0][0]: (rows,)}
        return replace(super().census(), digest=self._digest, stored_with_data=stored)


class _BlendedStrip(Strip):
    scan: BlendedScan

    def __iter__(self) -> Iterator[Block]:
        scan, tile, top = self.scan, self.scan.tile, 0
        holes, fill = np.zeros(self.width, np.uint32), tile.columns.fill
        for batch in scan.batches:
            height = sum(band.rows.size for band in batch)
            memory = scan.reading.buffer("blended", height * self.width * tile.dtype.itemsize)
            values = memory.view(tile.dtype).reshape(height, self.width)
            present, row = np.ones(height, bool), 0
            for band in batch:
                assert isinstance(band, Blend)
                for blend in band.split(band.rows_at_once(self.shape)):
                    own = slice(row, row := row + len(blend.rows))
                    sums, weights = self._summed(blend)
                    missing = weights == 0
                    weights += missing
                    np.divide(sums, weights, out=values[own])
                    if missing.any():
                        holes += missing.sum(axis=0, dtype=np.uint32)
                        present[own] = ~missing.all(axis=1)
                        if fill is not None:
                            np.copyto(values[own], fill[self.box].ravel(), where=missing)
            span = slice(top, top := top + height)
            scan.present[span] |= present
            yield Block(values, span, present)
        if holes.any():
            scan.holes[self.place] = holes

    def _summed(self, blend: Blend) -> Array:
        """The blend's rows on this strip as weighted sums, and the weights to divide them by."""
        by_grid = defaultdict(list)
        for term in blend.terms:
            by_grid[term.piece.remap].append(term)
        # Means are few, and their anomalies small beside float32's rounding.
        dtype = np.dtype(np.float64) if blend.averages else self.scan.tile.dtype
        totals = np.zeros((2, len(blend.rows), self.width), dtype)
        for remap, terms in by_grid.items():
            if remap:
                self._add_remapped(blend, terms, remap, totals)
                continue
            for _, rows, sums, weights in self._read(blend, terms, [self.box], counted=True):
                totals[0, rows] += sums
                totals[1, rows] += weights
        return totals

    def _add_remapped(self, blend: Blend, terms: Sequence[Term], remap: Remap, out: Array) -> None:
        """A patch that several strips need is counted in the census by just one of them."""
        kept = self.box[: -len(remap.shape)]
        levels = prod(self.shape[: len(kept)])
        totals = out.reshape(2, len(blend.rows), levels, -1)
        if remap not in self._patches:
            self._patches[remap] = _patches_for(remap, self.box[len(kept) :])
        for counted, patches in enumerate(self._patches[remap]):
            boxes = [kept + each.box for each in patches]
            for number, rows, sums, weights in self._read(blend, terms, boxes, bool(counted)):
                patch = patches[number]
                at: tuple[_Rows, ...] = (rows,)
                if len(patch.targets) < totals.shape[-1]:
                    at = np.ix_(np.arange(len(blend.rows))[rows], np.arange(levels), patch.targets)
                totals[0][at] += patch.spread(sums, levels)
                totals[1][at] += patch.spread(weights, levels)

    @cached_property
    def _patches(self) -> dict[Remap, tuple[list[Patch], list[Patch]]]:
        return {}

    def _read(
        self, blend: Blend, terms: Sequence[Term], boxes: Sequence[Box], counted: bool
    ) -> Iterator[tuple[int, _Rows, Array, Array]]:
        """The number of a box of the stored grid, rows of the blend, their sums and weights."""
        if not boxes:
            return
        scan = self._stored_scan(blend, terms, boxes)
        for number, strip in enumerate(scan):
            sums = Sums(len(blend.rows), strip.width) if blend.averages else None
            for block in strip:
                gaps, scan.gaps, shares = scan.gaps or [], [], scan.per_row[block.span]
                if sums:
                    sums.add(shares, block.values, gaps)
                else:
                    weights = presence(block.values, gaps, blend.stand_in)
                    yield number, as_slice(shares.indices), block.values, weights
            if sums:
                yield number, slice(None), *sums.completed(blend.stand_in)
        if counted:
            self.scan.count(scan)

    def _stored_scan(self, blend: Blend, terms: Sequence[Term], boxes: Sequence[Box]) -> Scan:
        """A scan of the terms' samples, with each one's share in the blend's rows."""
        from scipy.sparse import csr_array

        pieces, outer = tuple(term.piece for term in terms), self.scan.tile
        order = np.argsort(np.concatenate([piece.rows.ravel() for piece in pieces]))
        into = np.concatenate([term.into.ravel() for term in terms])[order]
        shares = np.concatenate([term.shares.ravel() for term in terms])[order]
        entries = shares, blend.places_of(into), np.arange(len(into) + 1)
        places: list[Place] = [
            (self.place[0], tuple((part.start, part.stop) for part in box)) for box in boxes
        ]
        width = max(prod(part.stop - part.start for part in box) for box in boxes)
        in_chunk = max(prod(piece.grain[: piece.rows.ndim]) for piece in pieces)
        shape = tuple(map(len, pieces[0].index[pieces[0].rows.ndim :]))
        tile = replace(
            outer,
            columns=Columns(shape, outer.columns.offset, np.ones(())),
            bands=pieces,
            places=tuple(places),
            block_rows=max(in_chunk, BATCH_VALUES // width),
        )
        announce(tile, self.scan.reading)
        scan = Scan(tile, self.scan.reading, csr_array(entries, (len(into), len(blend.rows))))
        scan.gaps, scan.finished = [], self.scan.finished
        return scan


def _patches_for(remap: Remap, box: Box) -> tuple[list[Patch], list[Patch]]:
    """The patches narrowed to a box of the target: those it borrows, and those it counts."""
    place = np.full(remap.shape, -1)
    place[box] = np.arange(place[box].size).reshape(place[box].shape)
    found: tuple[list[Patch], list[Patch]] = [], []
    for patch in remap.patches:
        own = place.ravel()[patch.targets]
        inside = own >= 0
        counted = bool(inside[0] if len(own) else place.flat[0] == 0)
        if counted or inside.any():
            areas = patch.areas if inside.all() else patch.areas[inside]
            found[counted].append(Patch(patch.box, own[inside], areas))
    return found
