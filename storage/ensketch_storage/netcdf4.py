"""The groups, variables and dimensions of a NetCDF4 or plain HDF5 file."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5ds, h5g, h5o, h5s
from h5py.h5d import DatasetID

from ensketch_storage.array_types import Array
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.hdf5_attributes import attributes, dimension_scales, names_of, number_type
from ensketch_storage.hdf5_chunks import HDF5Array, hdf5_array, with_outside_files
from ensketch_storage.hdf5_files import described, opened
from ensketch_storage.hdf5_outside import is_outside
from ensketch_storage.location import Location
from ensketch_storage.source import (
    EAGER_VALUES,
    GLOBAL_ATTRIBUTES,
    Source,
    Variable,
    plain_dims,
)

_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME", "_Netcdf4", "_NCProperties")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"
_FEW_VALUES = 128

Scales = dict[DatasetID, tuple[str, int]]
"""The name and length of each dimension, by the dataset that stands for it."""


class _Dataset(NamedTuple):
    """What is asked of each dataset, asked once: h5py's own class would take most of the time."""

    key: str
    id: DatasetID
    shape: tuple[int, ...]
    most: tuple[int, ...]
    is_scale: bool
    attribute_names: list[str]

    @classmethod
    def of(cls, key: str, dataset: DatasetID) -> "_Dataset | None":
        """None if it has no shape at all."""
        space = dataset.get_space()
        if (shape := space.shape) is None:
            return None
        is_scale = bool(shape and h5ds.is_scale(dataset))
        most = space.get_simple_extent_dims(True)
        return cls(key, dataset, shape, most, is_scale, names_of(dataset))

    @property
    def is_bare(self) -> bool:
        """Whether it only stands for a dimension."""
        if not all(name.startswith(_BOOKKEEPING) for name in self.attribute_names):
            return False
        stated = attributes(self.id, {"NAME"} & {*self.attribute_names})
        return str(stated.get("NAME")).startswith(_BARE_DIMENSION)

    def values(self) -> Array:
        if self.id.dtype.kind not in "iuf" or not all(self.shape):
            return np.asarray(h5py.Dataset(self.id)[()])
        values = np.zeros(self.shape, self.id.dtype)
        self.id.read(h5s.ALL, h5s.ALL, values, number_type(values.dtype.str))
        return values


@dataclass(frozen=True)
class _Reader:
    """Call it for a variable's reader."""

    file: Location
    path: str
    name: str
    shape: tuple[int, ...]
    linked: bool
    array: ChunkedArray | None = None

    def stored(self, dataset: h5py.Dataset) -> ChunkedArray:
        return hdf5_array(self.file, self.path, dataset, self.name, self.shape, self.linked)

    def __call__(self) -> ChunkedArray:
        if (array := self.array) is None:
            with described(self.file) as root:
                array = self.stored(root[self.path])
        if isinstance(array, HDF5Array) and (array.filters is None or self.linked):
            return with_outside_files(array)
        return array


def open_netcdf4(file: Location) -> Source:
    with described(file) as root:
        return _group(file, root, "")


def _group(file: Location, root: h5py.File, path: str) -> Source:
    group, items = root[path or "/"], {}
    for key in group:
        # Away from a disk, HDF5 would look for the target of a link to another file in this one.
        if file.local or group.get(key, getlink=True, getclass=True) is not h5py.ExternalLink:
            with suppress(KeyError):
                items[key] = h5o.open(group.id, key if isinstance(key, bytes) else key.encode())
    found = (_Dataset.of(key, item) for key, item in items.items() if isinstance(item, DatasetID))
    datasets = [each for each in found if each]
    scales = {each.id: (each.key, each.shape[0]) for each in datasets if each.is_scale}
    fields = max((len(each.shape) for each in datasets), default=0)
    variables = [
        _variable(file, path, each, scales, root.id.fileno, len(each.shape) == fields)
        for each in datasets
        if not each.is_bare
    ]
    stated = (name for name in GLOBAL_ATTRIBUTES if h5a.exists(group.id, name.encode()))
    attrs = attributes(group.id, stated)
    nested = not path and any(isinstance(item, h5g.GroupID) for item in items.values())
    groups = partial(_groups, file) if nested else None
    return Source(str(file), {each.name: each for each in variables}, attrs, file, groups)


def _groups(file: Location) -> dict[str, Source]:
    with described(file) as root:
        paths: list[str] = []
        root.visit(paths.append)
        return {p: _group(file, root, p) for p in paths if isinstance(root[p], h5py.Group)}


def _dims(dataset: _Dataset, scales: Scales) -> list[tuple[str, int]]:
    """The name of each dimension, and its length where the file states one."""
    key, ndim = dataset.key, len(dataset.shape)
    if dataset.is_scale:
        return [(key, 0), *((f"{key}_{axis}", 0) for axis in range(1, ndim))]
    dims = [(name, 0) for name in plain_dims(ndim)]
    listed = "DIMENSION_LIST" in dataset.attribute_names
    for axis, scale in enumerate(dimension_scales(dataset.id) if listed else ()):
        if scale is not None:
            if not (known := scales.get(scale)):  # of another group
                other = h5py.Dataset(scale)
                known = scales[scale] = posixpath.basename(other.name), len(other)
            dims[axis] = known
    return dims


def _variable(
    file: Location, group: str, dataset: _Dataset, scales: Scales, home: object, field: bool
) -> Variable:
    """`home` is the number of `file` in HDF5. The reader of a `field` is made now, others later."""
    path, dtype = posixpath.join(group, dataset.key), dataset.id.dtype
    name, dims = dataset.key.removeprefix(_RENAMED), _dims(dataset, scales)
    # A variable may stop short of its unlimited dimension, as when a run was cut off.
    shape = tuple(
        max(size, length) if most == h5s.UNLIMITED else size
        for (_, length), size, most in zip(dims, dataset.shape, dataset.most, strict=True)
    )
    reader = _Reader(file, path, posixpath.join(group, name), shape, dataset.id.fileno != home)
    outside = is_outside(dataset.id)
    if field or outside or not file.local:
        reader = replace(reader, array=reader.stored(h5py.Dataset(dataset.id)))
    load = partial(_load_outside, reader) if outside else partial(_load, file, path)
    # Reading an axis, or the bounds of a few steps, now spares opening the file again.
    if not outside and prod(dataset.shape) <= (EAGER_VALUES if len(shape) <= 1 else _FEW_VALUES):
        with suppress(OSError):  # HDF5 may lack a filter that we have
            load = partial(np.asarray, dataset.values())
    wanted = (each for each in dataset.attribute_names if not each.startswith(_BOOKKEEPING))
    # Bytes have no default fill when filling is off.
    filled = dtype.kind in "iuf" and (dtype.itemsize > 1 or h5py.Dataset(dataset.id).fillvalue)
    return Variable(
        name,
        tuple(dim for dim, _ in dims),
        shape,
        dtype,
        attributes(dataset.id, wanted),
        load,
        reader,
        default_fill=bool(filled),
    )


def _load(file: Location, path: str) -> Array:
    with described(file) as root:
        return np.asarray(root[path][()])


def _load_outside(reader: _Reader) -> Array:
    array = reader()
    assert isinstance(array, HDF5Array)
    with opened(array.file) as root:
        return np.asarray(array.dataset(root)[()])
