"""Dask clusters on workstations and batch systems."""

from typing import Any

__all__ = ["connect"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: the command line imports this package's errors on every call.
    if name != "connect":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ensketch_clusters.connecting import connect

    return connect
