"""New samples as rows in the space that a result was fitted in."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from ensketch.graphs.principal import Matrix, held
from ensketch.projecting import as_sketch
from ensketch_storage.errors import InputError


def new_rows(result: xr.Dataset, new: Any, sketch: Any) -> tuple[Matrix, Mapping[Any, Any]]:
    """The rows and their coordinates. With `sketch`, `new` is raw data for it to transform."""
    if sketch is not None:
        new = as_sketch(sketch).transform(new)
    coords: Mapping[Any, Any] = {}
    if isinstance(new, xr.DataArray) and set(new.dims) == {"sample", "component"}:
        coords = {key: each for key, each in new.coords.items() if each.dims == ("sample",)}
        new = new.transpose("sample", "component").data
    elif isinstance(new, list | tuple):
        new = np.asarray(new)
    if not isinstance(new, np.ndarray | da.Array) or new.dtype.kind not in "biuf":
        raise InputError("New samples must be projected rows, or raw data together with sketch=.")
    rows, k = new[None] if new.ndim == 1 else new, result.sizes["component"]
    if rows.ndim != 2 or rows.shape[1] != k or not rows.shape[0]:
        raise InputError(f"New samples must be rows of {k} components, not of shape {new.shape}.")
    if isinstance(rows, da.Array):
        return held(rows.rechunk({1: -1}).map_blocks(_finite, meta=_finite(rows._meta))), coords
    return _finite(rows), coords


def _finite(rows: Any) -> Any:
    if np.ma.is_masked(rows) or not np.isfinite(rows).all():
        raise InputError("The new samples hold missing or infinite values.")
    return np.asarray(rows, np.result_type(rows.dtype, np.float32))
