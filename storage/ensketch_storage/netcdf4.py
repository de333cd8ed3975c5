"""The groups, variables and dimensions of a NetCDF4 or plain HDF5 file."""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import h5py
import numpy as np

from ensketch_storage.array_types import Array
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.hdf5_chunks import HDF5Array, hdf5_array, with_outside_files
from ensketch_storage.hdf5_files import described, opened
from ensketch_storage.hdf5_outside import is_outside
from ensketch_storage.location import Location
from ensketch_storage.source import (
    EAGER_VALUES,
    GLOBAL_ATTRIBUTES,
    Source,
    Variable,
    plain_attribute,
    plain_dims,
)

_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME", "_Netcdf4", "_NCProperties")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"
_FEW_VALUES = 128

Scales = dict[h5py.h5d.DatasetID, tuple[str, int]]
"""The name and length of each dimension, by the dataset that stands for it."""


def open_netcdf4(file: Location) -> Source:
    with described(file) as root:
        return _group(file, root, "")


def _group(file: Location, root: h5py.File, path: str) -> Source:
    group = root[path or "/"]
    # Away from a disk, HDF5 would look for the target of a link to another file in this one.
    own = (
        k
        for k in group
        if file.local or group.get(k, getlink=True, getclass=True) is not h5py.ExternalLink
    )
    items = {key: group.get(key) for key in own}
    datasets = {
        k: v for k, v in items.items() if isinstance(v, h5py.Dataset) and v.shape is not None
    }
    scales = {v.id: (k, len(v)) for k, v in datasets.items() if v.is_scale and v.ndim}
    variables = [
        _variable(file, posixpath.join(path, key), item, scales, item.id.fileno != root.id.fileno)
        for key, item in datasets.items()
        if not _is_bare(item)
    ]
    attrs = _attrs(group.attrs, filter(group.attrs.__contains__, GLOBAL_ATTRIBUTES))
    nested = not path and any(isinstance(item, h5py.Group) for item in items.values())
    groups = partial(_groups, file) if nested else None
    return Source(str(file), {each.name: each for each in variables}, attrs, file, groups)


def _groups(file: Location) -> dict[str, Source]:
    with described(file) as root:
        paths: list[str] = []
        root.visit(paths.append)
        return {p: _group(file, root, p) for p in paths if isinstance(root[p], h5py.Group)}


def _is_bare(dataset: h5py.Dataset) -> bool:
    name = dataset.attrs.get("NAME")
    return isinstance(name, bytes) and name.startswith(_BARE_DIMENSION)


def _attrs(stored: h5py.AttributeManager, names: Iterable[str]) -> dict[str, object]:
    attrs = {name: stored[name] for name in names if not name.startswith(_BOOKKEEPING)}
    return {k: plain_attribute(v) for k, v in attrs.items() if not isinstance(v, h5py.Empty)}


def _dims(key: str, dataset: h5py.Dataset, scales: Scales) -> list[tuple[str, int]]:
    """The name of each dimension, and its length where the file states one."""
    if dataset.id in scales:
        return [(key, 0), *((f"{key}_{axis}", 0) for axis in range(1, dataset.ndim))]
    dims = [(name, 0) for name in plain_dims(dataset.ndim)]
    for axis, refs in enumerate(dataset.attrs.get("DIMENSION_LIST", ())):
        if len(refs):
            scale = h5py.h5r.dereference(refs[0], dataset.id)
            if scale not in scales:  # of another group
                other = h5py.Dataset(scale)
                scales[scale] = posixpath.basename(other.name), len(other)
            dims[axis] = scales[scale]
    return dims


def _variable(
    file: Location, path: str, dataset: h5py.Dataset, scales: Scales, linked: bool
) -> Variable:
    key, dtype = posixpath.basename(path), dataset.dtype
    name, dims = key.removeprefix(_RENAMED), _dims(key, dataset, scales)
    # A variable may stop short of its unlimited dimension, as when a run was cut off.
    shape = tuple(
        max(size, length) if most is None else size
        for (_, length), size, most in zip(dims, dataset.shape, dataset.maxshape, strict=True)
    )
    full_name = posixpath.join(posixpath.dirname(path), name)
    array = hdf5_array(file, path, dataset, full_name, shape, linked)
    reader: Callable[[], ChunkedArray] = partial(replace, array)
    load = partial(_load, file, path)
    outside = isinstance(array, HDF5Array) and is_outside(dataset)
    if isinstance(array, HDF5Array) and (array.filters is None or linked):
        reader = partial(with_outside_files, array)
        load = partial(_load_outside, array) if outside else load
    # Reading an axis, or the bounds of a few steps, now spares opening the file again.
    eager = not outside and dataset.size <= (EAGER_VALUES if dataset.ndim <= 1 else _FEW_VALUES)
    if eager:
        with suppress(OSError):  # HDF5 may lack a filter that we have
            load = partial(np.asarray, dataset[()])
    return Variable(
        name,
        tuple(dim for dim, _ in dims),
        shape,
        dtype,
        _attrs(dataset.attrs, dataset.attrs),
        load,
        reader,
        # Bytes have no default fill when filling is off.
        default_fill=dtype.kind in "iuf" and (dtype.itemsize > 1 or bool(dataset.fillvalue)),
    )


def _load(file: Location, path: str) -> Array:
    with described(file) as root:
        return np.asarray(root[path][()])


def _load_outside(array: HDF5Array) -> Array:
    array = with_outside_files(array)
    with opened(array.file) as root:
        return np.asarray(array.dataset(root)[()])
