"""HDF5 through h5py, which hands over compressed chunks so that any thread can inflate them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import floordiv

import h5py
import numpy as np

from ensketch_storage import codecs
from ensketch_storage.array_types import Array
from ensketch_storage.background import Indexes
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.contiguous import ContiguousArray, c_strides, slab_shape
from ensketch_storage.errors import InputError
from ensketch_storage.hanging import moved
from ensketch_storage.hdf5_files import described, opened
from ensketch_storage.hdf5_outside import external_folder, files_behind, is_outside, mapped_share
from ensketch_storage.location import Location
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.spans import ByteRange

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_SLAB_BYTES = 1 << 23


@dataclass(frozen=True, eq=False, kw_only=True)
class HDF5Array(ChunkedArray):
    file: Location
    key: str
    filters: tuple[str, ...] | None
    """In the order applied. None where HDF5 itself must read the values."""
    others: tuple[Location, ...] = ()
    """Further files that hold its values."""
    raw_folder: str = ""
    """Where HDF5 is to look for external storage."""
    has_gaps: bool = False
    """It is virtual, and parts of it come from no file."""

    def dataset(self, root: h5py.File) -> h5py.Dataset:
        if not self.raw_folder:
            return root[self.key]
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(self.raw_folder))
        return h5py.Dataset(h5py.h5d.open(root.id, self.key.encode(), access))

    @property
    def remote(self) -> bool:
        return not self.file.local

    def file_of(self, chunk: tuple[int, ...]) -> Location | None:
        return None if self.filters is None or self.others else self.file

    def span_of(self, chunk: tuple[int, ...], indexes: Indexes) -> ByteRange | None:
        start, size, _ = self._entry(chunk, indexes)
        return ByteRange(self.file, start, size) if size else None

    def _entry(self, chunk: tuple[int, ...], indexes: Indexes) -> list[int]:
        """The chunk's offset, its size or 0, and the bits of the filters that it skipped."""
        table = indexes.get((self.file, self.key), self._table)
        assert table is not None
        return list(table[chunk].tolist())

    def _table(self) -> Array:
        counts = [-(-size // most) for size, most in zip(self.shape, self.chunks, strict=True)]
        table = np.zeros((*counts, 3), np.int64)

        def note(found: h5py.h5d.StoreInfo) -> None:
            moved()
            with suppress(IndexError):  # the file has grown
                chunk = tuple(map(floordiv, found.chunk_offset, self.chunks))
                table[chunk] = found.byte_offset, found.size, found.filter_mask

        with described(self.file, len(self.shape)) as root:
            self.dataset(root).id.chunk_iter(note)
        return table

    def _dataset(self, reading: Reading) -> h5py.Dataset:
        return reading.keep(
            (self.file.path, self.key),
            lambda: self.dataset(reading.enter_context(opened(self.file))),
        )

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array | None:
        corner = tuple(self.start_of(axis, number) for axis, number in enumerate(chunk))
        if reading.ahead.holds(self, chunk):
            if (data := reading.ahead.take()) is None:
                return None
            skipped = self._entry(chunk, reading.indexes)[2]
        else:
            dataset = self._dataset(reading)
            if any(at >= size for at, size in zip(corner, dataset.shape, strict=True)):
                return None
            try:
                if self.filters is None:
                    return self._by_hdf5(dataset, corner)
                room = reading.buffer("fetched", len(into) + len(into) // 8 + 1024)
                skipped, data = dataset.id.read_direct_chunk(corner, out=room)
            except codecs.DECODING_ERRORS as error:
                if _stored(dataset, corner):
                    raise self.damaged(chunk, error) from None
                return None
        assert self.filters is not None
        if self.filters and len(data) == len(into):
            dataset = self._dataset(reading)
            if self._inside(dataset, corner) != self.chunks:
                return self._by_hdf5(dataset, corner)  # a file may leave its edge chunks unfiltered
        applied = [name for bit, name in enumerate(self.filters) if not skipped >> bit & 1]
        width = {"elementsize": self.dtype.itemsize}
        chain = [{"id": name, **(width if name == "shuffle" else {})} for name in applied[::-1]]
        try:
            decoded = codecs.undo_all(np.frombuffer(data, np.uint8), chain, into)
        except codecs.DECODING_ERRORS as error:
            raise self.damaged(chunk, error) from None
        return decoded.view(self.dtype).reshape(self.chunks)

    def _inside(self, dataset: h5py.Dataset, corner: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the part of a chunk that lies within the dataset."""
        return tuple(np.minimum(self.chunks, np.subtract(dataset.shape, corner)).tolist())

    def _by_hdf5(self, dataset: h5py.Dataset, corner: tuple[int, ...]) -> Array | None:
        shape = self._inside(dataset, corner)
        share = mapped_share(dataset, corner, shape) if self.has_gaps else 1
        if not (share and _stored(dataset, corner)) or (share < 1 and not self.allow_absent):
            return None
        box = tuple(slice(at, at + size) for at, size in zip(corner, shape, strict=True))
        values = np.asarray(dataset[box])
        if dataset.shape == self.shape:
            return values
        beyond = [(0, whole - size) for whole, size in zip(self.chunks, shape, strict=True)]
        return np.pad(values, beyond, constant_values=self.fill or 0)

    @property
    def codec_names(self) -> Sequence[str | None]:
        return (None,) if self.filters is None else self.filters

    def stamp(self) -> str:
        return "".join(str(file.stamps()) for file in (self.file, *self.others))


def _stored(dataset: h5py.Dataset, corner: tuple[int, ...]) -> bool:
    if dataset.chunks:
        return dataset.id.get_chunk_info_by_coord(corner).byte_offset is not None
    return is_outside(dataset.id) or bool(dataset.id.get_storage_size())


def hdf5_array(
    file: Location, key: str, dataset: h5py.Dataset, name: str, shape: tuple[int, ...], linked: bool
) -> ContiguousArray | HDF5Array:
    """The reader for a dataset, which is `linked` if it lies in another file than `file`."""
    dtype, settings = dataset.dtype, dataset.id.get_create_plist()
    # Numbers may be stored in a form that NumPy lacks, as with fewer bits or another exponent.
    plain = dtype.kind in "biuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype, True)
    contiguous = settings.get_layout() == h5py.h5d.CONTIGUOUS and not dataset.external
    if plain and contiguous and not linked and dataset.id.get_storage_size():
        return ContiguousArray.at(file, name, shape, dtype, dataset.id.get_offset())
    numbers = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    ours = plain and dataset.chunks and all(number in _FILTERS for number in numbers)
    return HDF5Array(
        name=f"{name} in {file}",
        shape=shape,
        dtype=dtype,
        chunks=dataset.chunks or slab_shape(shape, c_strides(shape, dtype), _SLAB_BYTES),
        fill=dataset.fillvalue if dtype.kind in "iuf" else None,
        file=file,
        key=key,
        filters=tuple(_FILTERS[number] for number in numbers) if ours else None,
    )


def with_outside_files(array: HDF5Array) -> HDF5Array:
    """The array with the other files that it needs. Raises if HDF5 could not read them all."""
    with opened(array.file) as root:
        dataset = root[array.key]
        settings = dataset.id.get_create_plist()
        for at in range(settings.get_nfilters()) if array.filters is None else ():
            number, _, _, label = settings.get_filter(at)
            if not h5py.h5z.filter_avail(number):
                raise InputError(
                    f"{array.name} needs the HDF5 filter {number} {label.decode(errors='replace')}"
                    "; set HDF5_PLUGIN_PATH to a folder that has it."
                )
        if not array.file.local:
            if is_outside(dataset.id):
                raise InputError(f"{array.name} keeps its values in other files; download them.")
            return array
        others = sorted(files_behind(dataset, array.name))
        return replace(
            array,
            others=tuple(each for each in map(Location.of, others) if each != array.file),
            raw_folder=str(external_folder(dataset)) if dataset.external else "",
            has_gaps=dataset.is_virtual
            and mapped_share(dataset, [0] * dataset.ndim, dataset.shape) < 1,
        )
