"""Tell a reader what a tile will read, so that it can be fetched ahead."""

from collections.abc import Iterator
from functools import partial

from ensketch.engine.matrix import Piece
from ensketch.engine.scan import Tile, box_of
from ensketch_storage.ahead import Read
from ensketch_storage.reading import Reading


def announce(tile: Tile, reading: Reading) -> None:
    """Let fetching begin. Blends read through tiles of their own, which are announced in turn."""
    if isinstance(tile.bands[0], Piece):
        reading.ahead.expect(partial(_reads, tile), tile.bands[0].array.remote)


def _reads(tile: Tile) -> Iterator[Read]:
    """In the order of a scan."""
    pieces = [piece for batch in tile.batches() for band in batch for piece in band.pieces]
    for place in tile.places:
        yield from ((piece.array, piece.in_array_order(box_of(place))) for piece in pieces)
