"""From what the user names (paths, globs, folders, URLs, objects) to opened sources."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ensketch_storage.contiguous import open_npy
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.location import Location
from ensketch_storage.netcdf3 import open_netcdf3
from ensketch_storage.objects import from_array, from_xarray, is_xarray
from ensketch_storage.source import Source

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".npy")
_UNSUPPORTED_SUFFIXES = (".grib", ".grib2", ".grb", ".grb2", ".nc.gz")
_UNSUPPORTED = {
    b"GRIB": "GRIB",
    b"\x0e\x03\x13\x01": "HDF4",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
    b"\x1f\x8b": "gzip-compressed",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "Parquet",
    b"MATLAB": "a Matlab file",
    b"version https://git-lfs": "a Git LFS pointer",
}
SKETCH_FOLDER = ".ensketch"


def natural_key(text: str) -> list[Any]:
    """Sorts r2 before r10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


def open_sources(given: Any, storage_options: dict[str, Any] | None = None) -> list[Source]:
    """Files in natural order, each once, followed by the objects in the order given."""
    listed = isinstance(given, list | tuple | set | Iterator)
    items = list(given) if listed else [given]
    if not items:
        raise InputError("No source was given.")
    if listed and isinstance(items[0], list | tuple | int | float):
        try:
            items = [np.asarray(items)]
        except ValueError:
            raise InputError("The rows of a matrix must all have one length.") from None
    files: dict[str, Location] = {}
    objects = []
    for number, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            files |= {str(file): file for file in _expand(Location.of(item, storage_options))}
        else:
            objects.append(_open_object(item, f"item {number}" if len(items) > 1 else "the data"))
    return [_open_file(files[name]) for name in sorted(files, key=natural_key)] + objects


def _expand(pattern: Location) -> list[Location]:
    if pattern.exists():
        matches = [pattern]
    else:
        paths = pattern.fs.glob(pattern.path) if re.search(r"[*?[]", pattern.path) else []
        matches = [replace(pattern, path=path) for path in paths]
        matches = [match for match in matches if not match.name.startswith(".")]
        # An earlier run's output is often caught by the pattern that named its input.
        matches = [match for match in matches if not (match / SKETCH_FOLDER).exists()]
    if not matches:
        raise InputError(f"No file matches {pattern}.")
    files = [file for match in matches for file in _descend(match, set(), named=True)]
    if not files:
        raise InputError(f"{pattern} holds no NetCDF file or Zarr store.")
    # CMIP trees link `latest` to a version folder: one file, under whichever name comes last.
    return list({os.path.realpath(f.path) if f.local else f.path: f for f in files}.values())


def _descend(place: Location, visited: set[str], named: bool) -> Iterator[Location]:
    if not place.fs.isdir(place.path):
        known = place.name.lower().endswith(_SUFFIXES + _UNSUPPORTED_SUFFIXES)
        if named or known or place.name.startswith("wrfout_"):
            yield place
        return
    if place.local:
        if os.path.realpath(place.path) in visited:
            return
        visited.add(os.path.realpath(place.path))
    children = place.children()
    if any(marker in children for marker in (*_ZARR_MARKERS, SKETCH_FOLDER)):
        if named or SKETCH_FOLDER not in children:
            yield place
        return
    for child in children:
        if not child.startswith("."):
            yield from _descend(place / child, visited, named=False)


def _open_file(file: Location) -> Source:
    if file.fs.isdir(file.path):
        from ensketch_storage.zarr_source import open_zarr

        return open_zarr(file)
    try:
        magic = file.read(0, 32)
    except FileNotFoundError:
        raise InputError(f"{file} is a link to nothing.") from None
    if magic[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return open_netcdf3(file)
    if magic.startswith(b"\x89HDF"):
        from ensketch_storage.netcdf4 import open_netcdf4

        return open_netcdf4(file)
    if magic.startswith(b"\x93NUMPY"):
        return open_npy(file)
    if not magic:
        raise DamagedError(f"{file} is empty.")
    kinds = [kind for start, kind in _UNSUPPORTED.items() if magic.startswith(start)]
    raise InputError(
        f"{file} is {kinds[0] if kinds else 'in an unknown format'}, which is not supported; "
        "convert it to NetCDF or Zarr, or open it with xarray and pass the object."
    )


def _open_object(item: Any, name: str) -> Source:
    if is_xarray(item):
        return from_xarray(item, name)
    zarr = sys.modules.get("zarr")
    if zarr and isinstance(item, zarr.Array | zarr.Group | zarr.abc.store.Store):
        from ensketch_storage.zarr_source import open_zarr

        return replace(open_zarr(item), name=name)
    if isinstance(item, np.ndarray) or (hasattr(item, "dask") and hasattr(item, "chunks")):
        return from_array(item, name)
    if hasattr(item, "__array__") and hasattr(item, "shape"):
        return from_array(np.asarray(item), name)
    raise InputError(
        f"Cannot read a {type(item).__name__}: give paths, xarray objects or dense arrays."
    )
