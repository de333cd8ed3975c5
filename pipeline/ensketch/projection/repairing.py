"""Mending a whole store in place: its damaged chunks, its lists of files, and a lost audit."""

from dataclasses import asdict
from functools import partial

import numpy as np

from ensketch.engine.lazy import read_rows
from ensketch.engine.progress import tell
from ensketch.engine.projection import Projection
from ensketch.engine.runtime import map_tasks
from ensketch.projection.auditing import separate_first_audit
from ensketch.sketch import format_1
from ensketch.sketch.format import pinned
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.store import SketchStore


def repaired(
    sketch: Sketch, store: SketchStore, audit: bool, if_changed: str, doubt: bool
) -> Sketch | None:
    """The store's sketch with its damaged chunks redone, or None if more than that is lost.

    With `doubt` about the source, its values are checked first, and `if_changed` is the error.
    """
    damaged = {name: _damaged_chunks(array) for name, array in sketch.arrays.items()}
    if damaged.get("climatology"):
        return None
    # A chunk must not be redone from values that an earlier ensketch read differently.
    doubt = doubt or (format_1.made(sketch.facts) and bool(damaged["projection"]))
    digest = sketch.facts.digest
    if doubt and format_1.checksum_like(digest, sketch.ensemble()) != digest:
        raise InputError(if_changed)
    store.start(asdict(sketch.recipe))  # its note may be damaged, or that of a stopped overwrite
    if damaged["projection"]:
        tell(f"Repairing {len(damaged['projection']):,} chunks of {store.place}.")
        _redo_chunks(sketch, store, damaged["projection"])
    try:
        sketch = pinned(sketch)
    except DamagedError:  # other libraries or processors give a redone chunk other last bits
        return None
    assert sketch.saved
    store.mend(sketch.saved)
    if audit and not sketch.saved.version("audit"):
        sketch.save("audit", separate_first_audit(sketch))
    if not damaged["projection"]:
        tell(f"{store.place} is whole, and is not made again.")
    return sketch


def _damaged_chunks(array: ChunkedArray) -> list[int]:
    tops = range(0, array.shape[0], array.chunks[0])
    sound = map_tasks("verify", partial(_readable, array), tops, [array.decoding_bytes] * len(tops))
    return [number for number, good in enumerate(sound) if not good]


def _readable(array: ChunkedArray, row: int) -> bool:
    try:
        read_rows(array, range(row, row + 1))
    except DamagedError:
        return False
    return True


def _redo_chunks(sketch: Sketch, store: SketchStore, chunks: list[int]) -> None:
    """Project again just the tiles behind these chunks, cut as they were the first time."""
    store.ledger.require_room([f"projection/c/{n}/zarr.json" for n in chunks])  # through no link
    ensemble, height = sketch.ensemble(), sketch.facts.chunk_rows
    matrix, design = ensemble.matrix, sketch.design(ensemble)
    needed = np.concatenate([ensemble.kept[n * height : (n + 1) * height] for n in chunks])
    projection = Projection(sketch.operator, height, store.checkpoints, design is not None)
    product = projection.run(matrix, projection.tiling(matrix, sketch.facts.layouts), only=needed)
    rows = product.rows(ensemble.kept, design, sketch.arrays.get("climatology"))
    rows.write(store.writer("projection", height), (), chunks)
