"""From what the user names (paths, globs, folders, URLs, objects) to opened sources."""

import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from ensketch_storage.background import side_by_side
from ensketch_storage.contiguous import open_npy
from ensketch_storage.deputies import with_deputies
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.grib import open_grib
from ensketch_storage.hanging import awaiting
from ensketch_storage.holders import contents
from ensketch_storage.location import GRIB_SUFFIXES, SUFFIXES, ZARR_MARKERS, Location
from ensketch_storage.netcdf3 import open_netcdf3
from ensketch_storage.objects import from_array, from_xarray, is_xarray
from ensketch_storage.source import Source

if TYPE_CHECKING:
    import dask.array as da

    from ensketch_storage.array_types import Array

T = TypeVar("T")

_HDF5 = b"\x89HDF"
_HDF5_SUFFIXES = (".nc", ".nc4", ".h5", ".hdf5")
_FILES_A_DEPUTY, _MOST_DEPUTIES = 300, 8  # one takes as long to start as 200 files to open
_UNSUPPORTED_SUFFIXES = (".nc.gz",)
_UNSUPPORTED = {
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


def natural_key(text: str) -> list[int | str]:
    """Sorts r2 before r10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


def open_sources(
    given: object, storage_options: dict[str, object] | None = None, deputies: int = 0
) -> list[Source]:
    """Files in natural order, each once, followed by the objects in the order given.

    Text and paths may be patterns; a Location never is. Up to `deputies` more processes help to
    open many local files.
    """
    items = list(given) if isinstance(given, list | tuple | set | Iterator) else [given]
    if isinstance(given, set):
        items.sort(key=lambda item: natural_key(str(item)))
    if items and items[0] is not given and isinstance(items[0], list | tuple | int | float):
        try:
            items = [np.asarray(items)]
        except ValueError:
            raise InputError("The rows of a matrix must all have one length.") from None
    labelled = [pair for item in items for pair in contents(item)]
    if not labelled:
        raise InputError("No source was given.")
    labels = [label for label, _ in labelled]
    files: dict[str, Location] = {}
    places: dict[str, tuple[int, ...]] = defaultdict(tuple)
    objects = []
    named = {
        number: item if isinstance(item, Location) else Location.of(item, storage_options)
        for number, (_, item) in enumerate(labelled)
        if isinstance(item, str | os.PathLike | Location)
    }
    searches = [partial(_expand, place, place is labelled[n][1]) for n, place in named.items()]
    expanded = dict(zip(named, side_by_side(call, searches, _any_remote(named)), strict=True))
    for number, (label, item) in enumerate(labelled):
        if number in expanded:
            for file in expanded[number]:
                _require_same(files.get(str(file), file), file)
                files[str(file)] = file
                places[str(file)] += (number,)
        else:
            name = label or (f"item {number}" if len(labelled) > 1 else "the data")
            opened = _open_object(item, name, storage_options)
            objects.append(replace(opened, items=(number,)))
    names = sorted(files, key=natural_key)
    jobs = [partial(_open_file, files[name], storage_options) for name in names]
    if _any_remote(files):
        found = side_by_side(call, jobs)
    else:
        netcdf = sum(name.endswith(_HDF5_SUFFIXES) for name in names)
        found = with_deputies(jobs, min(deputies, _MOST_DEPUTIES, netcdf // _FILES_A_DEPUTY))
    found = [replace(each, items=places[name]) for each, name in zip(found, names, strict=True)]
    return [_with_label(source, labels) for source in found + objects]


def _require_same(one: Location, other: Location) -> None:
    """Files are known by their names, which leave out a URL's query and what it is chained to."""
    same = (one.path, one.fs.storage_options) == (other.path, other.fs.storage_options)
    if not (one.local or same):
        raise InputError(
            f"Two different sources are both named {one}, since a name leaves out whatever might "
            "hold credentials; download them under names of their own."
        )


def _any_remote(places: Mapping[T, Location]) -> bool:
    return not all(place.local for place in places.values())


def _with_label(source: Source, labels: list[str]) -> Source:
    label, *others = dict.fromkeys(labels[item] for item in source.items)
    if others:
        raise InputError(f"{source.name} is given twice, as {label!r} and as {others[0]!r}.")
    return source if label == source.label else replace(source, label=label)


def _expand(place: Location, literal: bool) -> list[Location]:
    matches = [place] if is_there(place) else [] if literal else _matches(place)
    if not matches:
        raise InputError(f"No file matches {place}.")
    files = [file.checked() for match in matches for file in _descend(match, set(), named=True)]
    if not files:
        raise InputError(f"{place} holds no NetCDF file or Zarr store, and no GRIB file.")
    # CMIP trees link `latest` to a version folder: one file, under whichever name comes last.
    return list({os.path.realpath(f.path) if f.local else f.path: f for f in files}.values())


def is_there(place: Location) -> bool:
    """Whether a source exists, be it a Zarr store whose server shows no folders."""
    return place.is_zarr_on_web or place.exists()


def _matches(pattern: Location) -> list[Location]:
    """Folders that exist as they are spelled, such as the working one, are no part of a pattern."""
    steps = pattern.path.split("/")
    wild = (at for at, step in enumerate(steps) if glob.has_magic(step))
    at = next((at for at in wild if not pattern.fs.isdir("/".join(steps[: at + 1]))), None)
    if at is None:
        return []
    folder, rest = "/".join([*steps[:at], ""]), "/".join(steps[at:])
    try:
        if pattern.local:
            paths = sorted(path.as_posix() for path in Path(folder).glob(rest))
        else:
            with pattern.reaching():
                paths = pattern.fs.glob(glob.escape(folder) + rest)
    except ValueError as error:
        raise InputError(f"{pattern} is not a valid pattern ({error}).") from None
    matches = [replace(pattern, path=path) for path in paths]
    matches = [match for match in matches if not match.name.endswith(".idx")]  # GRIB's indexes
    # An earlier run's output is often caught by the pattern that named its input.
    return [m for m in matches if not (m.name.startswith(".") or (m / SKETCH_FOLDER).exists())]


def _is_folder(place: Location) -> bool:
    if place.on_web and place.name.endswith(SUFFIXES):  # to list it, fsspec might download it
        return False
    with place.reaching():
        return bool(place.fs.isdir(place.path))


def _descend(place: Location, visited: set[str], named: bool) -> Iterator[Location]:
    if place.is_zarr_on_web:
        yield place
        return
    if not _is_folder(place):
        known = place.name.lower().endswith(SUFFIXES + _UNSUPPORTED_SUFFIXES)
        if named or known or place.name.startswith("wrfout_"):
            yield place
        return
    if place.local:
        if os.path.realpath(place.path) in visited:
            return
        visited.add(os.path.realpath(place.path))
    children = place.children()
    if _is_parquet(place) or any(mark in children for mark in (*ZARR_MARKERS, SKETCH_FOLDER)):
        if named or SKETCH_FOLDER not in children:
            yield place
        return
    for child in children:
        if not child.startswith((".", "?")):  # the latter are links that sort a web listing
            yield from _descend(place / child, visited, named=False)


def _is_parquet(place: Location) -> bool:
    """Whether it is a folder of kerchunk references."""
    return place.name.endswith((".parq", ".parquet")) and (place / ".zmetadata").exists()


def _open_references(
    origin: Location | dict[str, object], options: dict[str, object] | None
) -> Source:
    from ensketch_storage.references import open_references

    return open_references(origin, options)


def _open_file(file: Location, storage_options: dict[str, object] | None) -> Source:
    with awaiting(file.path if file.local else None):
        return _open_by_format(file, storage_options)


def _open_by_format(file: Location, storage_options: dict[str, object] | None) -> Source:
    if _is_parquet(file):
        return _open_references(file, storage_options)
    if file.is_zarr_on_web or _is_folder(file):
        from ensketch_storage.zarr_source import open_zarr

        return open_zarr(file)
    try:
        magic = file.read(0, 32)
    except FileNotFoundError:
        raise InputError(f"{file} is a link to nothing.") from None
    if magic[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return open_netcdf3(file)
    if magic.startswith(b"\x93NUMPY"):
        return open_npy(file)
    if not magic:
        raise DamagedError(f"{file} is empty.")
    if magic.lstrip().startswith(b"{"):
        return _open_references(file, storage_options)
    kinds = [kind for start, kind in _UNSUPPORTED.items() if magic.startswith(start)]
    if magic.startswith(_HDF5) or (
        not (kinds or magic.startswith(b"GRIB")) and _has_user_block(file)
    ):
        from ensketch_storage.netcdf4 import open_netcdf4

        return open_netcdf4(file)
    if magic.startswith(b"GRIB") or (not kinds and file.name.lower().endswith(GRIB_SUFFIXES)):
        return open_grib(file)  # a bulletin's heading may come first
    raise InputError(
        f"{file} is {kinds[0] if kinds else 'in an unknown format'}, which is not supported; "
        "convert it to NetCDF or Zarr, or open it with xarray and pass the object."
    )


def _has_user_block(file: Location) -> bool:
    """Whether HDF5 begins further on: after 512 bytes of the user's own, or 1024, and so on."""
    starts = (1 << power for power in range(9, file.size().bit_length()))
    return any(file.read(start, start + len(_HDF5)) == _HDF5 for start in starts)


def _open_object(item: object, name: str, storage_options: dict[str, object] | None) -> Source:
    if isinstance(item, dict):
        return replace(_open_references(item, storage_options), name=name)
    if is_xarray(item):
        return from_xarray(item, name)
    zarr = sys.modules.get("zarr")
    if zarr and isinstance(item, zarr.Array | zarr.Group | zarr.abc.store.Store):
        from ensketch_storage.zarr_source import open_zarr

        return replace(open_zarr(item), name=name)
    if isinstance(item, np.ndarray) or (hasattr(item, "dask") and hasattr(item, "chunks")):
        return from_array(cast("Array | da.Array", item), name)
    if hasattr(item, "__array__") and hasattr(item, "shape"):
        return from_array(np.asarray(item), name)
    raise InputError(
        f"Cannot read a {type(item).__name__}: give paths, xarray objects or dense arrays."
    )
