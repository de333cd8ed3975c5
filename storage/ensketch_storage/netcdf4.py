"""NetCDF4 through h5py, which hands over compressed chunks so that any thread can inflate them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ensketch_storage import codecs
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.contiguous import ContiguousArray
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.source import GLOBAL_ATTRIBUTES, Source, Variable, plain_attribute, plain_dims

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME", "_Netcdf4", "_NCProperties")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"
_EAGER_VALUES = 100_000


@contextmanager
def _opened(file: Location) -> Iterator[Any]:
    with ExitStack() as stack:
        handle = file.path if file.local else stack.enter_context(file.open())
        try:
            root = h5py.File(handle)
        except OSError as error:
            if error.errno or not str(error).startswith("Unable to"):  # the storage, not the bytes
                raise
            raise DamagedError(f"{file} is truncated or corrupt ({error}).") from None
        yield stack.enter_context(root)


@dataclass(frozen=True, eq=False, kw_only=True)
class HDF5Array(ChunkedArray):
    file: Location
    key: str
    filters: tuple[str | None, ...] | None
    """In the order applied, None for one that only HDF5 knows; None too if there are no chunks."""

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> NDArray[Any] | None:
        dataset = reading.keep(
            (self.file.path, self.key), lambda: reading.enter_context(_opened(self.file))[self.key]
        )
        corner = tuple(self.start_of(axis, number) for axis, number in enumerate(chunk))
        if any(at >= size for at, size in zip(corner, dataset.shape, strict=True)):
            return None
        try:
            if self.filters is None:
                return np.asarray(dataset[()]) if dataset.id.get_storage_size() else None
            if None in self.filters:
                box = tuple(slice(at, at + c) for at, c in zip(corner, self.chunks, strict=True))
                return np.asarray(dataset[box]) if _stored(dataset, corner) else None
            room = reading.buffer("fetched", len(into) + len(into) // 8 + 1024)
            skipped, data = dataset.id.read_direct_chunk(corner, out=room)
        except codecs.DECODING_ERRORS as error:
            if _stored(dataset, corner):
                raise self.damaged(chunk, error) from None
            return None
        applied = [name for bit, name in enumerate(self.filters) if not skipped >> bit & 1]
        width = {"elementsize": self.dtype.itemsize}
        chain = [{"id": name, **(width if name == "shuffle" else {})} for name in applied[::-1]]
        try:
            decoded = codecs.decode(np.frombuffer(data, np.uint8), chain, into)
        except codecs.DECODING_ERRORS as error:
            raise self.damaged(chunk, error) from None
        return decoded.view(self.dtype).reshape(self.chunks)

    @property
    def codec_names(self) -> Sequence[str | None]:
        return self.filters or ()

    def stamp(self) -> str:
        return str(self.file.stamps())


def _stored(dataset: Any, corner: tuple[int, ...]) -> bool:
    return dataset.id.get_chunk_info_by_coord(corner).byte_offset is not None


def open_netcdf4(file: Location) -> Source:
    with _opened(file) as root:
        try:
            datasets = {key: item for key, item in root.items() if isinstance(item, h5py.Dataset)}
            scales = {item.id: key for key, item in datasets.items() if item.is_scale}
            variables = [
                _variable(file, key, item, _dims(root, key, item, scales), datasets)
                for key, item in datasets.items()
                if not bytes(item.attrs.get("NAME", b"")).startswith(_BARE_DIMENSION)
            ]
            attrs = _attrs(root.attrs, filter(root.attrs.__contains__, GLOBAL_ATTRIBUTES))
            return Source(str(file), {each.name: each for each in variables}, attrs, file)
        except (OSError, KeyError, RuntimeError) as error:
            raise DamagedError(f"{file} is truncated or corrupt ({error}).") from None


def _attrs(stored: Any, names: Iterable[str]) -> dict[str, Any]:
    attrs = {name: stored[name] for name in names if not name.startswith(_BOOKKEEPING)}
    return {k: plain_attribute(v) for k, v in attrs.items() if not isinstance(v, h5py.Empty)}


def _dims(root: Any, key: str, dataset: Any, scales: dict[Any, str]) -> tuple[str, ...]:
    if dataset.id in scales:
        return (key, *(f"{key}_{axis}" for axis in range(1, dataset.ndim)))
    if "DIMENSION_LIST" not in dataset.attrs:
        return plain_dims(dataset.ndim)
    return tuple(
        scales[h5py.h5r.dereference(refs[0], root.id)] for refs in dataset.attrs["DIMENSION_LIST"]
    )


def _variable(
    file: Location, key: str, dataset: Any, dims: tuple[str, ...], others: dict[str, Any]
) -> Variable:
    name, dtype = key.removeprefix(_RENAMED), dataset.dtype
    # A variable may stop short of its unlimited dimension, as when a run was cut off.
    shape = tuple(
        max(size, others[dim].shape[0]) if most is None and dim in others else size
        for dim, size, most in zip(dims, dataset.shape, dataset.maxshape, strict=True)
    )
    settings = dataset.id.get_create_plist()
    filters = [_FILTERS.get(settings.get_filter(i)[0]) for i in range(settings.get_nfilters())]
    array: ChunkedArray
    if (offset := dataset.id.get_offset()) is not None:
        array = ContiguousArray.at(file, name, shape, dtype, offset)
    else:
        array = HDF5Array(
            name=f"{name} in {file}",
            shape=shape,
            dtype=dtype,
            chunks=dataset.chunks or shape,
            fill=dataset.fillvalue if dtype.kind in "iuf" else None,
            file=file,
            key=key,
            filters=tuple(filters) if dataset.chunks else None,
        )
    load: Any = partial(_load, file, key)
    if dataset.ndim <= 1 and dataset.size <= _EAGER_VALUES:  # spares opening the file again
        load = partial(np.asarray, dataset[()])
    attrs = _attrs(dataset.attrs, dataset.attrs)
    # Bytes have no default fill when filling is off.
    filled = dtype.kind in "iuf" and (dtype.itemsize > 1 or bool(dataset.fillvalue))
    return Variable(name, dims, shape, dtype, attrs, load, lambda: array, default_fill=filled)


def _load(file: Location, key: str) -> NDArray[Any]:
    with _opened(file) as root:
        return np.asarray(root[key][()])
