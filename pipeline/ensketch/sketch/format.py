"""A Sketch as the groups of a store, and back. docs/store.md describes the format."""

import json
from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np
import xarray as xr

from ensketch.aliases import PathLike
from ensketch.engine.memory import tidy
from ensketch.ensemble.field import Field
from ensketch.sketch import format_1
from ensketch.sketch.facts import Facts
from ensketch.sketch.model import Sketch
from ensketch.sketch.preparation import Labels
from ensketch.sketch.recipe import Recipe
from ensketch_storage import groups
from ensketch_storage.chunk_writer import SketchArray
from ensketch_storage.errors import InputError
from ensketch_storage.groups import Files, RowArray
from ensketch_storage.location import Location
from ensketch_storage.results import Results
from ensketch_storage.store import FORMAT_VERSION, SketchStore

ARRAYS = {"projection": ("sample", "component"), "climatology": ("term", "component")}


def open_sketch(store: PathLike, storage_options: dict[str, object] | None = None) -> Sketch:
    """Open a stored sketch. One that is unfinished or damaged is refused.

    Parameters
    ----------
    store
        The path or URL that `project` wrote to.
    storage_options
        Passed to fsspec, for the store and for its source.

    Returns
    -------
    Sketch
        Its projection and its saved results are read when they are used.

    Examples
    --------
    >>> import tempfile, numpy as np, ensketch as es
    >>> with tempfile.TemporaryDirectory() as store:
    ...     _ = es.project(np.eye(50), k=8, store=store)
    ...     es.open_sketch(store).results
    ['audit']
    """
    sketch = read_sketch(SketchStore(Location.of(store, storage_options)))
    return replace(pinned(sketch), storage_options=storage_options)


def encode_sketch(sketch: Sketch) -> Files:
    """All files of a sketch that has just been made, but for the large arrays' chunks."""
    facts = sketch.facts.to_dict() | {
        "witness": sketch.operator.witness(),
        "chunks": {n: np.asarray(a.checksums).tolist() for n, a in _stored(sketch).items()},
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "ensketch_version": version("ensketch"),
        "kind": sketch.kind,
        "k": sketch.k,
        "seed": sketch.seed,
        "eps": sketch.eps,
        "fingerprint": str(sketch.identity),
        "recipe": json.dumps(asdict(sketch.recipe)),
        "facts": json.dumps(facts),
    }
    order = sketch.order
    if not format_1.made(sketch.facts):
        packed = sketch.listed().packed() if sketch.roster is None else sketch.roster
        order = order.assign(roster=("byte", packed))
    root = sketch.labels.stored.assign_attrs(attrs)
    fields = {f"field_{number}": each.to_dataset() for number, each in enumerate(sketch.fields)}
    large = {
        name: RowArray(ARRAYS[name], (array.shape[0], array.shape[1]), array.dtype, array.chunks[0])
        for name, array in sketch.arrays.items()
    }
    tidy()
    return groups.as_files({"": root, "order": order, **fields}, large)


def _stored(sketch: Sketch) -> dict[str, SketchArray]:
    return {name: each for name, each in sketch.arrays.items() if isinstance(each, SketchArray)}


def pinned(sketch: Sketch) -> Sketch:
    """The sketch, tied to the chunks that its store has now. Raises if any is not its own."""
    return replace(sketch, arrays={name: each.pinned() for name, each in _stored(sketch).items()})


def in_store(sketch: Sketch, store: SketchStore, files: Files) -> Sketch:
    """The sketch with access to its saved results. `files` are its own."""
    metadata = {key: data for key, data in files.items() if key.endswith(groups.METADATA)}
    saved = Results(store.place, metadata, sketch.owns, outdated=sketch.is_of_shorter)
    return replace(sketch, store=SketchStore(store.place), saved=saved)


def recorded(store: SketchStore) -> tuple[Recipe, Facts]:
    """What the store's root says of its sketch. Raises DamagedError if the root is unsound."""
    attributes = groups.checked_attributes(store.place)
    return Recipe.parse(str(attributes["recipe"])), Facts.parse(str(attributes["facts"]))


def read_sketch(store: SketchStore) -> Sketch:
    """The sketch in a store, without a look at the large arrays' chunks."""
    files = store.read()
    labels = groups.as_stored(files, without=tuple(ARRAYS))
    recipe, proofs = Recipe.parse(labels.attrs["recipe"]), json.loads(labels.attrs["facts"])
    arrays = {name: store.array(files, name) for name in ARRAYS if f"{name}/zarr.json" in files}
    for name, checksums in proofs.get("chunks", {}).items():
        arrays[name] = replace(arrays[name], checksums=np.array(checksums, np.uint32))
    fields = (groups.as_dataset(files, f"field_{n}") for n in range(len(recipe.options.var)))
    order = groups.as_dataset(files, "order")
    sketch = Sketch(
        recipe=recipe,
        facts=Facts.parse(labels.attrs["facts"]),
        labels=Labels(xr.Dataset(coords=labels.variables)),
        order=order.drop_vars("roster", errors="ignore"),
        roster=order["roster"].values if "roster" in order else None,
        fields=tuple(map(Field.from_dataset, fields)),
        arrays=arrays,
    )
    if not np.allclose(sketch.operator.witness(), proofs["witness"], rtol=0, atol=1e-8):
        raise InputError(
            f"The random matrix of {store.place} no longer regenerates from its seed with this "
            f"NumPy {np.__version__} and ensketch {version('ensketch')}; project the data again."
        )
    return in_store(sketch, store, files)
