"""A Sketch as the groups of a store, and back. docs/store.md describes the format."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ensketch.ensemble.field import Field
from ensketch.kernels.operators import witness
from ensketch.sketch.model import Sketch
from ensketch_storage import groups
from ensketch_storage.chunk_writer import SketchArray
from ensketch_storage.errors import InputError
from ensketch_storage.groups import Files, RowArray
from ensketch_storage.location import Location
from ensketch_storage.results import Results
from ensketch_storage.store import FORMAT_VERSION, SketchStore

ARRAYS = {"projection": ("sample", "component"), "climatology": ("term", "component")}


def encode_sketch(sketch: Sketch, labels: xr.Dataset) -> Files:
    """All files but the large arrays' chunks. `labels` has its dates as CF numbers."""
    operator = sketch.operator
    facts = {
        **sketch.facts,
        "witness": witness(operator.rule, operator.d),
        "chunks": {n: np.asarray(a.checksums).tolist() for n, a in stored_arrays(sketch).items()},
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "ensketch_version": version("ensketch"),
        "kind": sketch.kind,
        "k": sketch.k,
        "seed": sketch.seed,
        "eps": sketch.eps,
        "fingerprint": str(sketch.identity),
        "recipe": json.dumps(sketch.recipe),
        "facts": json.dumps(facts),
    }
    fields = {f"field_{number}": each.to_dataset() for number, each in enumerate(sketch.fields)}
    large = {
        name: RowArray(ARRAYS[name], (array.shape[0], array.shape[1]), array.dtype, array.chunks[0])
        for name, array in sketch.arrays.items()
    }
    return groups.encode({"": labels.assign_attrs(attrs), "order": sketch.order, **fields}, large)


def open_sketch(
    store: str | os.PathLike[str], storage_options: dict[str, Any] | None = None
) -> Sketch:
    """Open a stored sketch. One that is unfinished or damaged is refused."""
    return pinned(read_sketch(SketchStore(Location.of(store, storage_options)), storage_options))


def stored_arrays(sketch: Sketch) -> dict[str, SketchArray]:
    return {name: each for name, each in sketch.arrays.items() if isinstance(each, SketchArray)}


def pinned(sketch: Sketch) -> Sketch:
    """The sketch, tied to the chunks that its store holds now. Raises if any is not its own."""
    return replace(sketch, arrays={n: each.pinned() for n, each in stored_arrays(sketch).items()})


def in_store(sketch: Sketch, store: SketchStore, files: Files) -> Sketch:
    """The sketch with the way to its saved results. `files` are its own."""
    metadata = {key: data for key, data in files.items() if key.endswith(groups.METADATA)}
    saved = Results(store.place, metadata, sketch.owns)
    return replace(sketch, store=SketchStore(store.place), saved=saved)


def read_sketch(store: SketchStore, storage_options: dict[str, Any] | None) -> Sketch:
    """The sketch in a store, without a look at the large arrays' chunks."""
    files = store.read()
    labels = groups.decode(files, without=tuple(ARRAYS))
    recipe, facts = (json.loads(labels.attrs[key]) for key in ("recipe", "facts"))
    count = len(recipe["options"]["var"])
    arrays = {name: store.array(files, name) for name in ARRAYS if f"{name}/zarr.json" in files}
    for name, checksums in facts.get("chunks", {}).items():  # which format 1 does not record
        arrays[name] = replace(arrays[name], checksums=np.array(checksums, np.uint32))
    sketch = Sketch(
        recipe,
        facts,
        labels.drop_attrs(deep=False),
        groups.decode(files, "order"),
        tuple(
            Field.from_dataset(groups.decode(files, f"field_{number}")) for number in range(count)
        ),
        arrays,
        storage_options=storage_options,
    )
    _require_same_operator(sketch, facts, store)
    return in_store(sketch, store, files)


def _require_same_operator(sketch: Sketch, facts: Mapping[str, Any], store: SketchStore) -> None:
    now = witness(sketch.operator.rule, sketch.operator.d)
    if not np.allclose(now, facts["witness"], rtol=0, atol=1e-8):
        raise InputError(
            f"The random matrix of {store.place} no longer regenerates from its seed with this "
            f"NumPy {np.__version__} and ensketch {version('ensketch')}; project the data again."
        )
