"""GRIB files, laid out as arrays by cfgrib. Each message is one chunk."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.array_types import Array
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.hanging import moved
from ensketch_storage.location import Location
from ensketch_storage.objects import in_memory
from ensketch_storage.reading import Bytes, Reading
from ensketch_storage.source import Source, Variable

if TYPE_CHECKING:
    import cfgrib
    from cfgrib.messages import ComputedKeysAdapter, FileIndex

Place = int | tuple[int, int]
"""A message's offset and, for the later fields of a message with several, the field's number."""

_KIND = "paramId", "typeOfLevel", "stepType", "dataType", "gridType", "md5GridSection"
"""The keys that all messages of one array share."""
_MONTH = "forecastMonth"
_SEEKING = Lock()  # cfgrib finds the fields of a message by a switch that is global in ecCodes


@dataclass(frozen=True, eq=False, kw_only=True)
class GribArray(ChunkedArray):
    file: Location
    places: NDArray[np.int64]
    """For each map: its message's offset, or −1 if there is none, and its field in that."""
    by_meridians: bool

    def decode(self, chunk: tuple[int, ...], into: Bytes, reading: Reading) -> Array:
        out = np.ndarray(self.chunks, self.dtype, into)
        offset, field = self.places[chunk[: self.places.ndim - 1]].tolist()
        out[...] = np.nan if offset < 0 else self.values_at((offset, field))
        return out

    def values_at(self, place: Place) -> Array:
        """The map in one message, with NaN where it has no value."""
        import cfgrib
        from eccodes import CodesInternalError

        shape = self.shape[self.places.ndim - 1 :]
        try:
            with _SEEKING:
                message = cfgrib.FileStream(self.file.path, errors="raise")[place]
            values: Array = np.asarray(cfgrib.dataset.get_values_in_order(message, shape))
            values = values.reshape(shape, order="F" if self.by_meridians else "C")
        except (CodesInternalError, EOFError, KeyError, ValueError) as error:
            raise DamagedError(
                f"A message of {self.name} is truncated or corrupt ({error})."
            ) from None
        values[values == cfgrib.messages.MISSING_VAUE_INDICATOR] = np.nan
        return values

    @property
    def decoding_bytes(self) -> int:
        return 4 * super().decoding_bytes  # ecCodes holds the message, and its values in float64

    def stamp(self) -> str:
        return str(self.file.stamps())


def open_grib(file: Location) -> Source:
    """The file's variables; in groups such as "surface", if their coordinates disagree."""
    if not file.local:
        raise InputError(f"{file} is GRIB, which is read from local files only; download it.")
    try:
        import cfgrib
        from eccodes import CodesInternalError
    except (ImportError, RuntimeError) as error:  # the latter if ecCodes lacks its library
        raise InputError(
            f'{file} is GRIB, which needs the grib extra: pip install "ensketch[grib]" ({error}).'
        ) from None
    try:
        with _SEEKING:
            cubes = [_cube(index) for index in _indexes(file)]
    except cfgrib.DatasetBuildError as error:
        raise InputError(f"The messages of {file} form no array ({error}).") from None
    except (CodesInternalError, EOFError, KeyError, ValueError) as error:
        raise DamagedError(f"{file} is truncated or corrupt ({error}).") from None

    groups: dict[str, dict[str, cfgrib.dataset.Variable]] = {}
    for level, cube in cubes:
        names = (level, *(f"{level}_{number}" for number in range(2, len(groups) + 2)))
        home = next(name for name in names if _fit_together(groups.get(name, {}), cube.variables))
        groups[home] = groups.get(home, {}) | cube.variables
    whole = Source(str(file), {}, location=file)
    sources = {
        home: replace(whole, variables={k: _variable(k, v, file) for k, v in variables.items()})
        for home, variables in groups.items()
    }
    return sources.popitem()[1] if len(sources) == 1 else replace(whole, groups=sources.copy)


def _indexes(file: Location) -> list["FileIndex"]:
    """One for each kind of message, from one pass over the headers. No index file is written."""
    import cfgrib

    def data_type(message: "ComputedKeysAdapter") -> object:
        moved()  # asked once a message, in a pass that may take minutes
        own = message.context["dataType"]
        return "pf" if own == "cf" else own  # the control forecast is one more member

    keys = sorted({*cfgrib.dataset.compute_index_keys(), *_KIND, _MONTH})
    computed = cfgrib.cfmessage.COMPUTED_KEYS | {"dataType": (data_type, None)}
    stream = cfgrib.FileStream(file.path, errors="raise")
    index = cfgrib.messages.FileIndex.from_fieldset(stream, keys, computed)
    kinds = defaultdict(list)
    for header, places in index.iter_index():
        kinds[tuple(header[keys.index(key)] for key in _KIND)].append((header, places))
    return [type(index)(stream, keys, field_ids_index=own) for own in kinds.values()]


def _cube(index: "FileIndex") -> tuple[str, "cfgrib.Dataset"]:
    """The kind of level, and one variable with its coordinates."""
    import cfgrib

    # A monthly mean's step ends in the following month, and varies with the start.
    monthly = all(isinstance(month, int) and month > 0 for month in index[_MONTH])
    dims = "time", _MONTH if monthly else "step"
    cube = cfgrib.dataset.open_from_index(index, time_dims=dims, errors="raise")
    return str(index.getone("typeOfLevel")), cube


def _fit_together(
    ours: dict[str, "cfgrib.dataset.Variable"], theirs: dict[str, "cfgrib.dataset.Variable"]
) -> bool:
    """Whether the names that they share are those of equal coordinates."""
    shared = ours.keys() & theirs.keys()
    return all(not _is_field(ours[name]) and ours[name] == theirs[name] for name in shared)


def _is_field(variable: "cfgrib.dataset.Variable") -> bool:
    return hasattr(variable.data, "field_id_index")


def _variable(name: str, own: "cfgrib.dataset.Variable", file: Location) -> Variable:
    attrs = {key: value for key, value in own.attributes.items() if not key.startswith("GRIB_")}
    if attrs.get("standard_name") == "unknown":
        del attrs["standard_name"]
    if not _is_field(own):
        values = np.asarray(own.data)
        reader = partial(in_memory, f"{name} in {file}", values)
        return Variable(
            name, own.dimensions, values.shape, values.dtype, attrs, values.copy, reader
        )
    array = partial(_array, f"{name} in {file}", own, file)

    def load() -> Array:
        return array().load()

    return Variable(name, own.dimensions, own.data.shape, np.dtype(np.float32), attrs, load, array)


def _array(name: str, own: "cfgrib.dataset.Variable", file: Location) -> GribArray:
    """The variable's reader. Raises if two different messages claim one place in it."""
    data = own.data
    outer = len(data.shape) - data.geo_ndim
    regular = own.dimensions[outer:] == ("latitude", "longitude")
    array = GribArray(
        name=name,
        shape=data.shape,
        dtype=np.dtype(np.float32),
        chunks=(1,) * outer + data.shape[outer:],
        file=file,
        places=np.full((*data.shape[:outer], 2), -1),
        by_meridians=regular and bool(own.attributes.get("GRIB_jPointsAreConsecutive")),
    )
    for at, (first, *others) in data.field_id_index.items():
        array.places[at] = first if isinstance(first, tuple) else (first, 0)
        for other in others:
            if not np.array_equal(array.values_at(first), array.values_at(other), equal_nan=True):
                raise _ambiguous(name)
    if len(data.field_id_index) < len(data.index.field_ids_index):
        raise _ambiguous(name)
    return array


def _ambiguous(name: str) -> InputError:
    return InputError(
        f"{name} has different messages for one member, time and level; split the file with "
        "grib_copy, or open it with xarray's filter_by_keys and pass the object."
    )
