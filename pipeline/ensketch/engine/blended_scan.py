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
from ensketch.kernels.blending import Patch, Remap, Sums
from ensketch.kernels.digest import added
from ensketch_storage.reading import Reading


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
                    np.divide(sums, weights + missing, out=values[own], casting="same_kind")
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

    def _summed(self, blend: Blend) -> tuple[Array, Array]:
        """The blend's rows on this strip as weighted sums, and the weights to divide them by."""
        by_grid = defaultdict(list)
        for term in blend.terms:
            by_grid[term.piece.remap].append(term)
        if list(by_grid) == [None]:
            return next(self._read(blend, blend.terms, [self.box], counted=True))
        totals = np.zeros((2, len(blend.rows), self.width))
        for remap, terms in by_grid.items():
            if remap is None:
                found = next(self._read(blend, terms, [self.box], counted=True))
                for total, each in zip(totals, found, strict=True):
                    total += each
            else:
                self._add_remapped(blend, terms, remap, totals)
        return totals[0], totals[1]

    def _add_remapped(
        self, blend: Blend, terms: Sequence[Term], remap: Remap, totals: NDArray[np.float64]
    ) -> None:
        """A patch that several strips need is counted in the census by just one of them."""
        kept = self.box[: -len(remap.shape)]
        layers = len(blend.rows), prod(self.shape[: len(kept)]), -1
        if remap not in self._patches:
            self._patches[remap] = _patches_for(remap, self.box[len(kept) :])
        for counted, patches in enumerate(self._patches[remap]):
            read = self._read(blend, terms, [kept + each.box for each in patches], bool(counted))
            for patch, (sums, weights) in zip(patches, read, strict=True):
                if not len(patch.targets):
                    continue
                if weights.shape == sums.shape:
                    covered = patch.spread(weights.reshape(layers))
                else:
                    covered = weights[:, None] * patch.areas.sum(axis=1)
                found = patch.spread(sums.reshape(layers)), covered
                for total, each in zip(totals, found, strict=True):
                    total = total.reshape(layers)
                    whole = len(patch.targets) == total.shape[-1]
                    total[..., slice(None) if whole else patch.targets] += each

    @cached_property
    def _patches(self) -> dict[Remap, tuple[list[Patch], list[Patch]]]:
        return {}

    def _read(
        self, blend: Blend, terms: Sequence[Term], boxes: Sequence[Box], counted: bool
    ) -> Iterator[tuple[Array, Array]]:
        """For each box of the stored grid, `Sums.completed` for the blend's rows."""
        if not boxes:
            return
        scan = self._stored_scan(blend, terms, boxes)
        strips = list(scan)
        for strip in strips:
            sums = Sums(len(blend.rows), strip.width)
            for block in strip:
                sums.add(scan.per_row[block.span], block.values)
                while scan.gaps:
                    rows, columns, missing = scan.gaps.pop()
                    sums.lose(scan.per_row[rows], missing, columns)
            if counted and strip is strips[-1]:
                self.scan.count(scan)
            yield sums.completed(blend.stand_in)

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
