"""Fields on the grid, rebuilt from the maps and series of chosen modes."""

from collections.abc import Mapping, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.framework.labelling import with_samples
from ensketch_storage.errors import InputError

Modes = int | Sequence[int] | None

_CHUNK_VALUES = 4_000_000


def chosen_modes(result: xr.Dataset, modes: Modes) -> xr.Dataset:
    wanted = result["mode"].values if modes is None else np.unique(modes)
    if not wanted.size or not np.isin(wanted, result["mode"]).all():
        known = result["mode"].values
        raise InputError(f"modes must be among {known.min()} to {known.max()}, not {modes!r}.")
    return result.sel(mode=wanted)


def maps_by_variable(result: xr.Dataset, kind: str) -> dict[str, xr.DataArray]:
    maps = (each for name, each in result.items() if str(name).startswith(kind))
    return {each.attrs["variable"]: each for each in maps}


def expanded(
    coefficients: Array, maps: Mapping[str, xr.DataArray], coords: Mapping[str, xr.Variable]
) -> xr.Dataset:
    """coefficients·maps for each variable, lazily, with samples in place of modes."""
    fields = {}
    for name, each in maps.items():
        first = each.isel(mode=0, drop=True)
        rows = da.from_array(coefficients, (max(1, _CHUNK_VALUES // first.size), -1))
        flat = da.from_array(each.values.reshape(len(each), -1), -1, name=False)
        # Dask's own products would copy each block once more, to add it to nothing.
        product = da.blockwise(
            np.matmul,
            "ik",
            rows,
            "ij",
            flat,
            "jk",
            concatenate=True,
            meta=np.empty((0, 0), np.result_type(rows.dtype, flat.dtype)),
        )
        values = product.reshape(-1, *first.shape)
        fields[name] = xr.DataArray(values, first.coords, ("sample", *first.dims), name, each.attrs)
    return with_samples(xr.Dataset(fields), coords)
