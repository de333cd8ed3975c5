"""Dask clusters on workstations and batch systems."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ensketch_clusters.connecting import connect

__all__ = ["connect"]


def __getattr__(name: str) -> object:
    # Loaded on first use: the command line imports this package's errors on every call.
    if name != "connect":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ensketch_clusters.connecting import connect

    return connect
