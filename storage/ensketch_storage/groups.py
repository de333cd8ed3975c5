"""An xarray Dataset as the files of a Zarr v3 group, with a checksum on each."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import xarray as xr
from xarray.conventions import encode_dataset_coordinates

from ensketch_storage.codecs import checksum
from ensketch_storage.dates import decoded, without_encoding
from ensketch_storage.errors import DamagedError, InputError
from ensketch_storage.location import Location
from ensketch_storage.small_arrays import METADATA as METADATA
from ensketch_storage.small_arrays import Files as Files
from ensketch_storage.small_arrays import array_files, array_in, document, metadata

CHECKSUMS = "checksums"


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
    files: Files = {}
    for name, dataset in groups.items():
        path = name and f"{name}/"
        variables, attrs = encode_dataset_coordinates(without_encoding(dataset))
        group = {"attributes": attrs, "zarr_format": 3, "node_type": "group"}
        files[path + METADATA] = document(group)
        for key, variable in variables.items():
            if re.search(r"[/\\]|^\.*$", str(key)):  # it could lead out of the group
                raise InputError(f"A variable named {key!r} cannot be stored; rename it.")
            files |= array_files(f"{path}{key}", variable)
    for name, array in (large or {}).items():  # random projections do not compress
        files[f"{name}/{METADATA}"] = metadata(
            array.dims, array.shape, array.dtype, array.height, {}, compressed=False
        )
    root = json.loads(files.pop(METADATA))
    sums: dict[str, str | int] = {key: _hash(data) for key, data in sorted(files.items())}
    sums[METADATA] = _attribute_checksum(root["attributes"], sums)
    root["attributes"][CHECKSUMS] = json.dumps(sums)
    return files | {METADATA: consolidated(root, files)}


def _hash(data: bytes, like: str | int = "") -> str | int:
    """Not the CRC-32C of format 1, which is the same for all chunks that end in their own."""
    return checksum(data) if isinstance(like, int) else sha256(data).hexdigest()[:16]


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


def as_dataset(files: Files, group: str = "") -> xr.Dataset:
    """One of the groups that `as_files` was given."""
    return decoded(as_stored(files, group))


def as_stored(files: Files, group: str = "", without: tuple[str, ...] = ()) -> xr.Dataset:
    """A group's arrays but those of these names, with dates as numbers and none a coordinate."""
    path = group and f"{group}/"
    below = (key.removeprefix(path).split("/") for key in files if key.startswith(path))
    names = [name for name, *rest in below if rest == [METADATA] and name not in without]
    variables = {
        name: array_in(files, path + name)
        for name in sorted(names)
        if json.loads(files[f"{path}{name}/{METADATA}"])["node_type"] == "array"
    }
    attrs = json.loads(files[path + METADATA])["attributes"]
    attrs.pop(CHECKSUMS, None)
    return xr.Dataset(variables, attrs=attrs)
