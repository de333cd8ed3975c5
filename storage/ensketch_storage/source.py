"""One file, store or object, described the same way whatever its format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.location import Location

IDENTITY = ("source_id", "model_id", "variant_label", "realization")
"""The attributes that say which run a source belongs to. No other global one is used."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: Mapping[str, Any]
    load: Callable[[], NDArray[Any]]
    """All values, undecoded: for coordinates."""
    open: Callable[[], ChunkedArray]
    """A reader that can be sent to workers: for data."""
    doubt: str = ""
    """Why its missing values may be real ones."""

    @property
    def values(self) -> NDArray[Any]:
        """Kept only for an axis: the maps of a thousand files would fill the memory."""
        return self._axis if len(self.dims) <= 1 else self.load()

    @cached_property
    def _axis(self) -> NDArray[Any]:
        return self.load()

    def text(self, attribute: str) -> str:
        return str(self.attrs.get(attribute, "")).strip()


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    variables: Mapping[str, Variable]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    location: Location | None = None


def plain_dims(ndim: int) -> tuple[str, ...]:
    """Names for the axes of an array that has none."""
    if ndim <= 2:
        return ("sample", "feature")[2 - ndim :]
    return ("sample", *(f"feature_{axis}" for axis in range(ndim - 1)))


def plain_attribute(value: Any) -> Any:
    """Text as str, and one-element arrays as their element, whatever the file made of them."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace").rstrip("\0") if isinstance(value, bytes) else value
