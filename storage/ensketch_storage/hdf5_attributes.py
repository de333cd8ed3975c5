"""Attributes through h5py's low level, which takes a third of the time for the usual kinds."""

from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5r, h5t

from ensketch_storage.source import plain_attribute

Owner: TypeAlias = h5py.h5d.DatasetID | h5py.h5g.GroupID

_REFERENCES = h5py.vlen_dtype(h5py.ref_dtype)
_REFERENCES_TYPE = h5t.py_create(_REFERENCES)


def names_of(owner: Owner) -> list[str]:
    """The names of all attributes."""
    names: list[bytes] = []
    h5a.iterate(owner, names.append)
    return [name.decode(errors="surrogateescape") for name in names]


def attributes(owner: Owner, names: Iterable[str]) -> dict[str, object]:
    """The values of these attributes as `plain_attribute` gives them, without the empty ones."""
    found = ((name, _value(owner, name.encode(errors="surrogateescape"))) for name in names)
    return {name: value for name, value in found if not isinstance(value, h5py.Empty)}


def dimension_scales(dataset: h5py.h5d.DatasetID) -> list[h5py.h5d.DatasetID | None]:
    """For each axis in its DIMENSION_LIST, the first dataset that is attached."""
    attribute = h5a.open(dataset, b"DIMENSION_LIST")
    attribute.read(lists := np.empty(attribute.shape, _REFERENCES), _REFERENCES_TYPE)
    return [h5r.dereference(each[0], dataset) if len(each) else None for each in lists]


@cache
def number_type(dtype: str) -> h5t.TypeID:
    """HDF5's name for one of NumPy's types of number."""
    return h5t.py_create(np.dtype(dtype))


def _is_single(attribute: h5a.AttrID, kind: h5t.TypeID) -> bool:
    try:
        return bool(attribute.get_storage_size() == kind.get_size())
    except (RuntimeError, OSError):  # h5py takes an empty one's size for a failure
        return False


def _value(owner: Owner, name: bytes) -> object:
    attribute = h5a.open(owner, name)
    kind = attribute.get_type()
    if isinstance(kind, h5t.TypeStringID):
        ends_at_nul = not kind.is_variable_str() and kind.get_strpad() == h5t.STR_NULLTERM
        if ends_at_nul and _is_single(attribute, kind):
            attribute.read(text := np.empty((), f"S{kind.get_size()}"), kind)
            return text.item().partition(b"\0")[0].decode(errors="replace")
    elif isinstance(kind, h5t.TypeFloatID | h5t.TypeIntegerID) and _is_single(attribute, kind):
        attribute.read(number := np.empty(1, kind.dtype), number_type(number.dtype.str))
        return number[0]
    high = h5py.Dataset if isinstance(owner, h5py.h5d.DatasetID) else h5py.Group
    return plain_attribute(high(owner).attrs[name])
