"""Users' names for their coordinates, kept apart from those that stores and results use."""

import re
from collections.abc import Collection, Mapping
from typing import TypeVar

T = TypeVar("T")

_STORED = re.compile(
    r"sample|component|term|projection|climatology|order|field_\d+|zarr\.json|run\.toml"
    r"|audit|eof|mssa|correlation_dimension|bcm|regimes"
    r"|analogues|distances|representatives|forced_response|regress"
)
_UNFIT_FOR_A_PATH = re.compile(r"[/\\]|^\.|^_(?=_)")


def apart(name: str, taken: Collection[object], suffix: str = "label") -> str:
    """The name, with the suffix added until it is none of those taken."""
    while name in taken:
        name = f"{name}_{suffix}"
    return name


def storable(labels: Mapping[str, T]) -> dict[str, T]:
    """The samples' coordinates, under names that the store does not need for itself."""
    renamed: dict[str, T] = {}
    for name, values in labels.items():
        own = _UNFIT_FOR_A_PATH.sub("-", name)
        if own != name or _STORED.fullmatch(own):
            own = apart(own if own != name else f"{own}_label", {*labels, *renamed})
        renamed[own] = values
    return renamed
