"""`project`, and the exact sketch that analyses make of unprojected data."""

import os
from dataclasses import replace

from ensketch.aliases import Memory, PathLike
from ensketch.engine.budget import limits, scratch_folder
from ensketch.engine.memory import EXACT_SKETCH
from ensketch.engine.progress import busy, show_progress
from ensketch.ensemble.opening import as_ensemble
from ensketch.kernels.operators import EXACT
from ensketch.projection.plan import plan_for
from ensketch.projection.stages import make_sketch
from ensketch.sketch.model import Sketch
from ensketch.sketch.recipe import Recipe
from ensketch.sketch.request import Request
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location


def project(
    data: object,
    eps: float | None = None,
    k: int | None = None,
    *,
    kind: str = "fourier",
    seed: int = 0,
    store: PathLike | None = None,
    overwrite: bool = False,
    audit: bool = True,
    workers: int | None = None,
    memory: Memory = None,
    progress: bool | None = None,
    storage_options: dict[str, object] | None = None,
) -> Sketch:
    """Project samples to k dimensions in one pass, and check that their distances held.

    Parameters
    ----------
    data
        An Ensemble, or anything that `open_ensemble` takes.
    eps
        The most that any squared distance may change, as a fraction. It sets k, and is 0.1 if
        neither is given. Where it needs as many dimensions as the data has, the data stays exact.
    k
        The number of dimensions, used as given.
    kind
        "fourier", "gaussian", "unit-gaussian" or "rademacher".
    seed
        With `kind` and k, all that is needed to regenerate R.
    store
        A path or URL for the sketch, which otherwise stays in memory. The same call resumes an
        unfinished store and repairs a damaged one.
    overwrite
        Replace a sketch that was made in another way. Nothing else is ever replaced.
    audit
        Compare sampled pairs with their exact distances, from the same pass.
    workers, memory
        How many tasks run at once, and the budget for all of them, such as "4GB".
    progress
        Show a progress bar. By default, for long work in a terminal or a notebook.
    storage_options
        Passed to fsspec for a store at a URL. Never stored.

    Returns
    -------
    Sketch
        Its `projection` has the samples × k values, and its `audit` the check of distances.

    Examples
    --------
    >>> import numpy as np, ensketch as es
    >>> x = np.random.default_rng(0).standard_normal((30, 5000))
    >>> sketch = es.project(x, eps=0.5)
    >>> sketch.k < 300, int(sketch.audit["violations"])
    (True, 0)
    """
    request = Request.checked(eps, k, kind, seed)
    with limits(workers, memory), show_progress(progress), busy("project"):
        ensemble = as_ensemble(data)
        if audit and ensemble.n_samples < 2:
            raise InputError(
                f"Distances need at least 2 samples, and {ensemble.fields[0].grid.origin} has 1; "
                "put single samples through an existing sketch's transform."
            )
        plan = plan_for(ensemble, request, in_memory=store is None)
        if store is None:
            return make_sketch(plan, Recipe.of(request, ensemble), audit)

        from ensketch.projection.resuming import project_to_store

        place = Location.of(store, storage_options)
        sketch = project_to_store(plan, audit, place, overwrite, storage_options)
        return replace(sketch, storage_options=storage_options)


def as_sketch(data: object) -> Sketch:
    """A sketch as it is, a stored one opened, and any other data kept exact."""
    if isinstance(data, Sketch):
        return data
    if isinstance(data, str | os.PathLike) and is_sketch(data):
        from ensketch.sketch.format import open_sketch

        return open_sketch(data)
    ensemble = as_ensemble(data)
    if EXACT_SKETCH.holds(ensemble.nbytes):
        return project(ensemble, kind=EXACT, audit=False)
    folder = scratch_folder()
    return replace(project(ensemble, kind=EXACT, audit=False, store=folder.name), scratch=folder)


def is_sketch(data: object) -> bool:
    """Whether this is a Sketch or the path of one."""
    if not isinstance(data, str | os.PathLike):
        return isinstance(data, Sketch)
    return any((Location.of(data) / name).exists() for name in (SKETCH_FOLDER, "field_0/cell_used"))
