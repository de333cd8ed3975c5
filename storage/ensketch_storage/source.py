"""One file, store or object, described the same way whatever its format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ensketch_storage.array_types import Array, DType
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.location import Location

LINKS = ("coordinates", "bounds", "climatology", "cell_measures", "grid_mapping")
"""The attributes that name other variables."""
GLOBAL_ATTRIBUTES = (
    *("source_id", "model_id", "driving_source_id", "driving_model_id"),
    *("experiment_id", "driving_experiment_id", "sub_experiment_id"),
    *("variant_label", "driving_variant_label", "driving_model_ensemble_member"),
    *("realization", "initialization_method", "physics_version"),
    *("version", "table_id", "frequency", "grid_label"),
    *("config_calendar_type", "source"),
)
"""All that `Source.attrs` is sure to have: HDF5 is slow to give the others."""
EAGER_VALUES = 100_000
"""An axis up to this length may be read along with the metadata."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    attrs: Mapping[str, Any]
    load: Callable[[], Array]
    """All values, undecoded: for coordinates."""
    open: Callable[[], ChunkedArray]
    """A reader that can be sent to workers: for data."""
    doubt: str = ""
    """Why its missing values may be real ones."""
    default_fill: bool = False
    """Whether NetCDF's default fill for its type stands for no value."""
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """The stored type and packing, where xarray has unpacked the values already."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def holding(self, values: Array, dims: tuple[str, ...]) -> Self:
        """A variable with these stored numbers on `dims`, and this one's attributes."""
        return replace(self, dims=dims, shape=values.shape, load=values.copy)

    @property
    def values(self) -> Array:
        """All stored numbers. Cached only for an axis: a thousand maps would fill the memory."""
        return self._axis if len(self.dims) <= 1 else self.load()

    @cached_property
    def _axis(self) -> Array:
        return self.load()

    def linked(self, attribute: str) -> list[str]:
        """The variables that an attribute such as `coordinates` or `cell_measures` names."""
        return [word for word in self.text(attribute).split() if not word.endswith(":")]

    def text(self, attribute: str) -> str:
        return str(self.attrs.get(attribute, "")).strip()


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    variables: Mapping[str, Variable]
    attrs: Mapping[str, object] = field(default_factory=dict)
    location: Location | None = None
    groups: Callable[[], Mapping[str, "Source"]] | None = None
    """If it has groups, reads them all, by their paths such as "a/b"."""
    items: tuple[int, ...] = (0,)
    """The places in the caller's list that name it."""
    label: str = ""
    """Its key, if the caller gave it in a dict or a tree."""


def plain_dims(ndim: int) -> tuple[str, ...]:
    """Names for the axes of an array that has none."""
    if ndim <= 2:
        return ("sample", "feature")[2 - ndim :]
    return ("sample", *(f"feature_{axis}" for axis in range(ndim - 1)))


def plain_attribute(value: object) -> object:
    """Text as str, and one-element arrays as their element, whatever the file made of them."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace").rstrip("\0") if isinstance(value, bytes) else value
