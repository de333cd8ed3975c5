"""A result as a CF NetCDF file, laid out so that CDO reads it as a time series."""

import json
import os
import re
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

import dask.config
import numpy as np
import pandas as pd
import xarray as xr
from google_crc32c import Checksum

from ensketch.aliases import PathLike
from ensketch.engine.threads import own_threads
from ensketch.ensemble.names import apart
from ensketch.framework.unstacking import unstack
from ensketch_storage.dates import as_numbers
from ensketch_storage.errors import InputError

_SEAL = b"\nwritten by ensketch export, "
_QUICK, _SLOW = b"crc32c ", b"sha256 "  # earlier exports have the second
_SEAL_BYTES = len(_SEAL + _QUICK) + 64
_CHUNK_VALUES = 100_000
_MOST_DIMS = 3  # that CDO reads, apart from time
_DEGREES = {"lat": "north", "latitude": "north", "lon": "east", "longitude": "east"}
_LINKS = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms", "coordinates")


def export(result: xr.Dataset | xr.DataArray, path: PathLike) -> Path:
    """Write a result or a reconstruction as CF NetCDF, with axes of members and times.

    Parameters
    ----------
    result
        What an analysis returned, one of its variables, or a reconstruction, which is written a
        chunk at a time.
    path
        The file. An earlier export is replaced if it is unchanged; any other file is refused.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> import tempfile, ensketch as es
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     es.export(es.eof(es.lorenz63(200), n_modes=2), f"{folder}/modes.nc").name
    'modes.nc'
    """
    target = checked_file(path)
    dataset = _as_cf(result)
    draft = target.with_name(f".{uuid4().hex[:8]}.partial")
    try:
        # One process writes the file, whatever client is active.
        with own_threads() as pool, dask.config.set(scheduler="threads", pool=pool):
            dataset.to_netcdf(draft, engine="netcdf4")
        seal = _seal(draft, draft.stat().st_size, _QUICK)
        with draft.open("ab") as file:
            file.write(seal)
        draft.replace(checked_file(path))
    except RuntimeError as error:  # which is how NetCDF reports a full disk
        raise OSError(f"{target} could not be written: {error}") from None
    finally:
        draft.unlink(missing_ok=True)
    return target


def checked_file(path: PathLike) -> Path:
    """The path of an export, if nothing would be lost by writing there."""
    file = Path(os.path.realpath(Path(path).expanduser()))
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError(f"An export must be a file in a local folder that exists, not {path}.")
    if file.exists() and (size := file.stat().st_size):
        with file.open("rb") as earlier:
            earlier.seek(max(0, size - _SEAL_BYTES))
            seal = earlier.read()
        kind = seal[len(_SEAL) : -64]
        if kind not in (_QUICK, _SLOW) or seal != _seal(file, size - _SEAL_BYTES, kind):
            raise InputError(
                f"{path} is not an export of ensketch, or has been changed since; "
                "choose another path, or remove it."
            )
    return file


def _seal(file: Path, size: int, kind: bytes) -> bytes:
    """Goes after the data, where HDF5 ignores it. Other programs would hand an attribute on."""
    digest = Checksum() if kind == _QUICK else sha256()
    with file.open("rb") as stream:
        for start in range(0, size, 1 << 22):
            digest.update(stream.read(min(1 << 22, size - start)))
    return _SEAL + kind + bytes(digest.digest()).hex().zfill(64).encode()


def _record_dim(dataset: xr.Dataset, sample_dims: list[str]) -> str | None:
    """The dimension that CDO is to take for time."""
    dated = (str(dim) for dim in dataset.dims if dim in dataset.coords and _is_date(dataset[dim]))
    plain = (dim for dim in ("time", *sample_dims, "sample") if dim in dataset.dims)
    return next(dated, None) or next((dim for dim in plain if dim != "member"), None)


def _is_date(values: xr.DataArray | xr.Variable) -> bool:
    some = values.values.ravel() if values.dtype.kind == "O" else ()
    return values.dtype.kind == "M" or any(hasattr(each, "calendar") for each in some)


def _is_text(values: xr.DataArray | xr.Variable) -> bool:
    return values.dtype.kind in "OSUT" and not _is_date(values)


def _as_cf(result: xr.Dataset | xr.DataArray) -> xr.Dataset:
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=apart(str(result.name or "values"), result.coords))
    result = _with_samples(result)
    dataset = unstack(result)
    # NetCDF can hold an empty dimension only as one of records, which CDO would take for time.
    dataset = dataset.drop_dims([dim for dim, size in dataset.sizes.items() if not size])
    record = _record_dim(dataset, [str(dim) for dim in dataset.dims if dim not in result.dims])
    dataset = _in_cdo_order(_with_numbered_axes(dataset.drop_encoding(), record), record).copy()
    places = {
        str(name): set(each.dims)
        for name, each in dataset.coords.items()
        if name not in dataset.dims and each.dtype.kind in "iuf" and record not in each.dims
    }
    for name, each in dataset.variables.items():
        links = {key: str(each.attrs[key]).split() for key in _LINKS if key in each.attrs}
        loose = [key for key, words in links.items() if not {*words[-1:]} & {*dataset.variables}]
        each.attrs = _plain({key: x for key, x in each.attrs.items() if key not in loose})
        each.attrs = _described(str(name), each, record) | each.attrs
        each.encoding = _encoding(each, record, is_coordinate=name in dataset.coords)
        if name in dataset.data_vars:  # CDO stumbles over names and dates among these
            own = " ".join(key for key, dims in places.items() if dims <= set(each.dims))
            each.attrs.pop("coordinates", None)
            each.encoding["coordinates"] = own or None
        if _is_text(each):
            each.data = np.where(each.isnull(), "", each.values).astype(str)
    done = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}: ensketch {version('ensketch')} export"
    made = f" of a result with {dataset.attrs['options']}" if "options" in dataset.attrs else ""
    history = "\n".join(filter(None, [done + made, str(dataset.attrs.get("history", ""))]))
    dataset.attrs = _plain(dataset.attrs) | {"Conventions": "CF-1.11", "history": history}
    dataset.encoding = {"unlimited_dims": [record] if record else []}
    return dataset


def _with_samples(result: xr.Dataset) -> xr.Dataset:
    """Take for samples a dimension that is labelled like them, as `query` is by `query_time`.

    Other labels along it, such as `time`, make way as variables with names such as `found_time`.
    """
    dim = next((dim for dim in result.dims if f"{dim}_time" in result.coords), None)
    if dim is None or "sample" in result.dims:
        return result
    along = [str(name) for name, each in result.coords.items() if dim in each.dims and name != dim]
    own = {name: name.removeprefix(f"{dim}_") for name in along if result[name].ndim == 1}
    own.pop(f"{dim}_index", None)
    if not pd.MultiIndex.from_arrays([result[name].values for name in own]).is_unique:
        return result
    others = {name: f"found_{name}" for name in along if result[name].ndim > 1}
    result = result.reset_coords([name for name in along if name not in own])
    for name in others:  # as numbers, which can be missing
        if _is_date(result[name]):
            result[name] = as_numbers(result[name].drop_encoding().variable)
    return result.drop_vars([dim], errors="ignore").rename(others).rename({dim: "sample", **own})


def _with_numbered_axes(dataset: xr.Dataset, record: str | None) -> xr.Dataset:
    """CF's axes are numbers, so names move to a coordinate beside them."""
    for dim, size in dict(dataset.sizes).items():
        numbers = (dim, 1 + np.arange(size, dtype="i4"), {"long_name": dim})
        if dim in dataset.coords and _is_text(dataset[dim]):
            names = (dim, dataset[dim].values, {"long_name": f"name of the {dim}"})
            dataset = dataset.assign_coords(
                {apart(str(dim), dataset.variables): names, dim: numbers}
            )
        elif dim == record and dim not in dataset.coords:
            dataset = dataset.assign_coords({dim: numbers})
    return dataset


def _in_cdo_order(dataset: xr.Dataset, record: str | None) -> xr.Dataset:
    """CDO reads time, at most one axis of levels, and a grid.

    Members are the levels of a field, and the grid of a series. A field with more axes is cut
    into variables, which are numbered from 1; maps without times are also kept whole.
    """
    variables = {}
    for name, each in dataset.data_vars.items():
        variable, is_field = each.variable, "variable" in each.attrs
        if record in each.dims:
            member = [dim for dim in each.dims if dim == "member"]
            variable = variable.transpose(record, *((*member, ...) if is_field else (..., *member)))
        cut = [dim for dim in variable.dims if dim != record][:-_MOST_DIMS] if is_field else []
        if not cut or record not in each.dims:
            variables[str(name)] = variable
        for place in np.ndindex(*(each.sizes[dim] for dim in cut)) if cut else ():
            index = dict(zip(cut, place, strict=True))
            suffix = "".join(f"_{at + 1}" for at in place)
            part = variables[f"{name}{suffix}"] = variable[index]
            labels = (dataset.get(f"{dim}_label", dataset[dim])[at] for dim, at in index.items())
            part.attrs = part.attrs | {str(each.name): each.item() for each in labels}
    return xr.Dataset(variables, dataset.coords, dataset.attrs)


def _described(name: str, variable: xr.Variable, record: str | None) -> dict[str, str]:
    """The attributes by which CF knows a coordinate."""
    if name == record:
        units = variable.attrs.get("source_units")
        dated = {"standard_name": "time"} if _is_date(variable) else {}
        return {"axis": "T"} | dated | ({"units": units} if units and not dated else {})
    if name in _DEGREES and "units" not in variable.attrs:
        return {"units": f"degrees_{_DEGREES[name]}"}
    return {"standard_name": "realization"} if name == "member" and variable.ndim == 1 else {}


def _encoding(variable: xr.Variable, record: str | None, is_coordinate: bool) -> dict[str, object]:
    if _is_text(variable):
        return {"dtype": "S1"}
    encoding: dict[str, object] = {"_FillValue": None} if is_coordinate else {}
    if _is_date(variable):
        encoding["dtype"] = "f8"
    if record in variable.dims and variable.size:  # or each step of a series would be a chunk
        grid = variable.ndim > 2 and "variable" in variable.attrs
        chunks = [1 if grid and dim == "member" else size for dim, size in variable.sizes.items()]
        at = variable.dims.index(record)
        steps = 1 if grid else _CHUNK_VALUES * chunks[at] // variable.size
        chunks[at] = min(chunks[at], max(1, steps))
        encoding["chunksizes"] = tuple(chunks)
    return encoding


def _plain(attrs: dict[object, object]) -> dict[str, object]:
    """As NetCDF can hold them."""
    plain: dict[str, object] = {}
    for key, value in attrs.items():
        value = int(value) if isinstance(value, bool | np.bool_) else value
        if isinstance(value, dict) or np.asarray(value, object).ndim > 1:
            value = json.dumps(value, default=str)
        if value is not None:
            held = isinstance(value, str) or np.asarray(value).dtype.kind in "iuf"
            plain[re.sub(r"\W", "_", str(key))] = value if held else str(value)
    return plain
