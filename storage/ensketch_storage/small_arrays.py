"""A variable in memory as the files of a Zarr v3 array, and back.

The files are those that xarray writes through Zarr, which takes a millisecond for each array, even
one of a single number. A sketch with its audit has thirty.
"""

import base64
import json
import struct
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numcodecs import VLenUTF8, Zstd
from xarray.backends.common import ensure_dtype_not_object

from ensketch_storage.array_types import Array, DType
from ensketch_storage.codecs import checksum, strip_checksum
from ensketch_storage.dates import as_numbers
from ensketch_storage.zarr_encoding import regular_grid

Files = dict[str, bytes]
METADATA = "zarr.json"
_CHUNK_BYTES = 64_000_000
_TEXT_CHUNK_BYTES = 1_000_000  # of pointers; the codec takes twenty times as much
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
_FILLS = {"b": False, "i": 0, "u": 0, "f": "NaN", "c": [0.0, 0.0], "O": ""}


def document(node: Mapping[str, object]) -> bytes:
    """The metadata file of an array or a group. NumPy's values become plain ones."""
    return json.dumps(node, indent=2, default=_plain).encode()


def _plain(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"An attribute of type {type(value).__name__} cannot be stored.")
    return value.tolist()


def metadata(
    dims: Sequence[object],
    shape: Sequence[int],
    dtype: DType,
    height: int,
    attrs: Mapping[str, object],
    compressed: bool = True,
) -> bytes:
    """The metadata file of an array whose chunks hold `height` whole rows and a checksum."""
    layout: dict[str, object] = {"name": "bytes"}
    if dtype.kind == "O":
        layout = {"name": "vlen-utf8", "configuration": {}}
    elif dtype.itemsize > 1:
        layout["configuration"] = {"endian": "little"}
    chunks = [max(1, size) for size in (height, *shape[1:])][: len(shape)]
    return document(
        {
            "shape": shape,
            "data_type": "string" if dtype.kind == "O" else dtype.name,
            "chunk_grid": regular_grid(chunks),
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": _FILLS[dtype.kind],
            "codecs": [layout, *[_ZSTD] * compressed, {"name": "crc32c"}],
            "attributes": attrs,
            **({"dimension_names": dims} if dims else {}),
            "zarr_format": 3,
            "node_type": "array",
            "storage_transformers": [],
        }
    )


def array_files(name: str, variable: xr.Variable) -> Files:
    """The metadata and the chunks of an array at this path. Dates become CF numbers."""
    variable = as_numbers(variable)
    values, attrs = ensure_dtype_not_object(variable, name).values, dict(variable.attrs)
    if values.dtype.kind in "SUTO":
        values = _as_objects(values)
    if values.dtype.kind == "f":  # xarray's own spelling, since JSON has no NaN
        fill = struct.pack("<d", attrs.pop("_FillValue", np.nan))
        attrs["_FillValue"] = base64.b64encode(fill).decode()
    rows, is_text = np.atleast_1d(values), values.dtype.kind == "O"
    count = 1 + rows.nbytes // (_TEXT_CHUNK_BYTES if is_text else _CHUNK_BYTES)
    height = -(-max(1, len(rows)) // count)
    files = {f"{name}/{METADATA}": metadata(variable.dims, values.shape, rows.dtype, height, attrs)}
    for number, top in enumerate(range(0, len(rows) if rows.size else 0, height)):
        chunk = rows[top : top + height]
        if absent := height - len(chunk):
            blank = {"f": np.nan, "O": ""}.get(rows.dtype.kind, 0)
            chunk = np.concatenate([chunk, np.full((absent, *rows.shape[1:]), blank, rows.dtype)])
        chunk = np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("<"))
        packed = Zstd(level=1).encode(VLenUTF8().encode(chunk) if is_text else chunk)
        files[_key(name, number, values.ndim)] = packed + struct.pack("<I", checksum(packed))
    return files


def _as_objects(text: Array) -> Array:
    """Equal neighbours share one object: a member's label is repeated for all its samples."""
    flat = text.ravel()
    starts = np.flatnonzero(np.r_[flat.size > 0, flat[1:] != flat[:-1]])
    words = flat[starts] if len(starts) < flat.size else flat
    words = (words.astype(str) if words.dtype.kind == "S" else words).astype(object)
    return np.repeat(words, np.diff(starts, append=flat.size)).reshape(text.shape)


def _key(name: str, number: int, dimensions: int) -> str:
    return "/".join([name, "c", *[str(number), *"0" * dimensions][:dimensions]])


def array_in(files: Files, name: str) -> xr.Variable:
    """The array that `array_files` made at this path, with its dates still as numbers."""
    node = json.loads(files[f"{name}/{METADATA}"])
    shape, attrs, is_text = node["shape"], node["attributes"], node["data_type"] == "string"
    height, *rest = node["chunk_grid"]["configuration"]["chunk_shape"] or [1]
    dtype = np.dtype(str) if is_text else np.dtype(node["data_type"]).newbyteorder("<")
    length, parts = shape[0] if shape else 1, []
    for number, top in enumerate(range(0, length if all(shape) else 0, height)):
        packed = strip_checksum(np.frombuffer(files[_key(name, number, len(shape))], "u1"))
        if is_text:
            chunk = VLenUTF8().decode(Zstd().decode(packed)).astype(str).reshape(height, *rest)
        else:
            Zstd().decode(packed, chunk := np.empty((height, *rest), dtype))
        parts.append(chunk[: length - top])
    values = parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])
    if dtype.kind == "f" and "_FillValue" in attrs:
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
    return xr.Variable(node.get("dimension_names") or (), values.reshape(shape), attrs)
