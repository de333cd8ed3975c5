"""An xarray Dataset as the files of a Zarr v3 group, with a checksum on each."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from ensketch_storage.codecs import checksum
from ensketch_storage.errors import DamagedError
from ensketch_storage.location import Location

Files = dict[str, bytes]
METADATA = "zarr.json"
CHECKSUMS = "checksums"
_CHUNK_BYTES = 64_000_000
_TEXT_CHUNK_BYTES = 1_000_000  # of pointers; the codec takes twenty times as much


@dataclass(frozen=True)
class RowArray:
    """A matrix too large to pass through here. Tasks write its chunks, which hold whole rows."""

    dims: tuple[str, str]
    shape: tuple[int, int]
    dtype: np.dtype[np.floating]
    height: int


def as_files(
    groups: Mapping[str, xr.Dataset], large: Mapping[str, RowArray] | None = None
) -> Files:
    """The files of the group named "" and of those below it."""
    written: dict[str, Buffer] = {}
    store = MemoryStore(written)
    for name, dataset in groups.items():
        dataset = _without_encoding(dataset)
        text = [key for key, variable in dataset.variables.items() if variable.dtype.kind in "SU"]
        dataset = dataset.assign({key: _as_objects(dataset[key].variable) for key in text})
        encoding = {key: _encoding(variable) for key, variable in dataset.variables.items()}
        dataset.to_zarr(
            store,
            group=name or None,
            mode="a",
            encoding=encoding,
            zarr_format=3,
            consolidated=False,
            write_empty_chunks=True,
        )
    for name, array in (large or {}).items():
        zarr.create_array(
            store,
            name=name,
            shape=array.shape,
            chunks=(array.height, array.shape[1]),
            dtype=array.dtype,
            compressors=[Crc32cCodec()],  # random projections do not compress
            fill_value=np.nan,
            dimension_names=array.dims,
        )
    files = {key: value.to_bytes() for key, value in written.items()}
    root = json.loads(files.pop(METADATA))
    sums: dict[str, str | int] = {key: _hash(data) for key, data in sorted(files.items())}
    sums[METADATA] = _attribute_checksum(root["attributes"], sums)
    root["attributes"][CHECKSUMS] = json.dumps(sums)
    return files | {METADATA: consolidated(root, files)}


def _without_encoding(dataset: xr.Dataset) -> xr.Dataset:
    """Unlike xarray's `drop_encoding`, this does not copy the values."""
    bare = dataset.copy()
    bare.encoding = {}
    for each in bare.variables.values():
        each.encoding = {}
    return bare


def _as_objects(text: xr.Variable) -> xr.Variable:
    """Equal neighbours share one object: a member's label is repeated for all its samples."""
    flat = text.values.ravel()
    starts = np.flatnonzero(np.r_[flat.size > 0, flat[1:] != flat[:-1]])
    words = (
        (flat[starts] if len(starts) < flat.size else flat).astype(str, copy=False).astype(object)
    )
    values = np.repeat(words, np.diff(starts, append=flat.size))
    # Without `fastpath`, xarray passes them through pandas, which makes an object for each.
    return xr.Variable(text.dims, values.reshape(text.shape), text.attrs, fastpath=True)


def _hash(data: bytes, like: str | int = "") -> str | int:
    """Not the CRC-32C of format 1, which is the same for all chunks that end in their own."""
    return checksum(data) if isinstance(like, int) else sha256(data).hexdigest()[:16]


def _encoding(variable: xr.Variable) -> dict[str, object]:
    chunks = [max(1, size) for size in variable.shape]
    if chunks:
        most = _TEXT_CHUNK_BYTES if variable.dtype == object else _CHUNK_BYTES
        chunks[0] = -(-chunks[0] // (1 + variable.nbytes // most))
    return {"chunks": tuple(chunks), "compressors": [ZstdCodec(level=1), Crc32cCodec()]}


def _attribute_checksum(attributes: Mapping[str, object], sums: Mapping[str, object]) -> int:
    return checksum(json.dumps([attributes, sums], sort_keys=True).encode())


def consolidated(root: Mapping[str, object], files: Files) -> bytes:
    """The root's metadata with that of every node below it, which spares xarray a listing."""
    nodes = {
        key.removesuffix(f"/{METADATA}"): json.loads(data)
        for key, data in sorted(files.items())
        if key.endswith(f"/{METADATA}")
    }
    for node in nodes.values():
        if node["node_type"] == "group":
            node["consolidated_metadata"] = _inline({})
    group = {"zarr_format": 3, "node_type": "group", "attributes": root["attributes"]}
    return json.dumps(group | {"consolidated_metadata": _inline(nodes)}).encode()


def _inline(nodes: Mapping[str, object]) -> dict[str, object]:
    return {"kind": "inline", "must_understand": False, "metadata": nodes}


def write(place: Location, files: Files) -> None:
    """The root's metadata goes last: without it no reader takes the group for whole."""
    for key in sorted(files, key=METADATA.__eq__):
        (place / key).write(files[key])


def attributes(place: Location) -> dict[str, object]:
    """A group's attributes, unchecked; none if there is no readable group here."""
    absent = FileNotFoundError, NotADirectoryError, IsADirectoryError
    with suppress(*absent, ValueError, KeyError, TypeError):
        return dict(json.loads((place / METADATA).read())["attributes"])
    return {}


def listed_files(attributes: Mapping[str, object]) -> list[str]:
    """The files of a group that `as_files` made, by its own account; none for any other group."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return list(json.loads(str(attributes[CHECKSUMS])).keys())
    return []


def read(place: Location, ending: str = "") -> Files:
    """The files that `as_files` made, each checked: all, or those whose names have this ending."""
    stored, files = checked_attributes(place), {}
    for key, expected in json.loads(str(stored[CHECKSUMS])).items():
        if key != METADATA and key.endswith(ending):
            with suppress(FileNotFoundError):
                files[key] = (place / key).read()
            if key not in files or _hash(files[key], like=expected) != expected:
                raise _damaged(place, key)
    return files | {METADATA: consolidated({"attributes": stored}, files)}


def checked_attributes(place: Location) -> dict[str, object]:
    stored = attributes(place)
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        others = dict(stored)
        sums = json.loads(str(others.pop(CHECKSUMS)))
        if sums.pop(METADATA) == _attribute_checksum(others, sums):
            return stored
    raise _damaged(place, METADATA)


def _damaged(place: Location, key: str) -> DamagedError:
    return DamagedError(f"{place} is damaged: its file {key} is absent or corrupt.")


def version(files: Files) -> str:
    """Differs between groups that differ in any of their files."""
    return str(json.loads(files[METADATA])["attributes"][CHECKSUMS])


def is_at(place: Location, files: Files) -> bool:
    """Whether the group at this place is still the one with these files."""
    return attributes(place).get(CHECKSUMS) == version(files)


def as_store(files: Files) -> MemoryStore:
    return MemoryStore(
        {key: cpu.Buffer.from_bytes(data) for key, data in files.items()}, read_only=True
    )


def as_dataset(files: Files, group: str = "", without: tuple[str, ...] = ()) -> xr.Dataset:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # dates that need cftime
        dataset = xr.open_zarr(
            as_store(files), group=group or None, chunks=None, drop_variables=without
        ).load()
    dataset.attrs.pop(CHECKSUMS, None)
    text = [key for key, item in dataset.variables.items() if _is_text(item)]
    plain = {
        key: dataset[key].variable.copy(data=np.array(dataset[key].values.tolist(), str))
        for key in text
    }
    return _without_encoding(dataset.assign(plain))


def _is_text(variable: xr.Variable) -> bool:
    kind = variable.dtype.kind
    return kind == "T" or (
        kind == "O" and all(isinstance(x, str) for x in variable.values.flat[:1])
    )
