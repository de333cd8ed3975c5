"""New samples as rows in the space that a result was fitted in."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.engine.rows import Rows
from ensketch.framework.labelling import sample_coords
from ensketch.projection.api import as_sketch
from ensketch.sketch.matching import require_found_from, require_rows_of
from ensketch_storage.errors import InputError


def new_rows(
    result: xr.Dataset, new: object, sketch: object
) -> tuple[Rows, Mapping[str, xr.Variable]]:
    """The rows and their coordinates. With `sketch`, `new` is raw data for it to transform."""
    if sketch is not None:
        sketch = as_sketch(sketch)
        require_found_from(result, sketch, in_its_space=True)
        new = sketch.transform(new)
    coords: Mapping[str, xr.Variable] = {}
    if isinstance(new, xr.DataArray) and set(new.dims) == {"sample", "component"}:
        require_rows_of(result, new)
        coords = sample_coords(new)
        new = new.transpose("sample", "component").data
    elif isinstance(new, list | tuple):
        new = rectangular(new, "The new samples")
    if not isinstance(new, np.ndarray | da.Array) or new.dtype.kind not in "biuf":
        raise InputError("New samples must be projected rows, or raw data together with sketch=.")
    rows, k = new[None] if new.ndim == 1 else new, result.sizes["component"]
    if rows.ndim != 2 or rows.shape[1] != k or not rows.shape[0]:
        raise InputError(f"New samples must be rows of {k} components, not of shape {new.shape}.")
    if isinstance(rows, da.Array):
        meta = _finite(np.empty((0, 0), rows.dtype))
        return rows.rechunk({1: -1}).map_blocks(_finite, meta=meta), coords
    return _finite(rows), coords


def _finite(rows: Any) -> Any:
    if np.ma.is_masked(rows) or not np.isfinite(rows).all():
        raise InputError("The new samples hold missing or infinite values.")
    return np.asarray(rows, np.result_type(rows.dtype, np.float32))


def rectangular(given: Any, name: str) -> Array:
    try:
        return np.asarray(given)
    except ValueError:
        raise InputError(f"{name} must have rows of one length.") from None
