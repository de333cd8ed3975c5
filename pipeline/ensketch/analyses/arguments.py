"""The arguments that analyses share."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import xarray as xr

from ensketch.graphs.budget import Memory, limits
from ensketch.graphs.threads import own_threads
from ensketch.identity import ATTRIBUTE
from ensketch_storage.errors import InputError


@contextmanager
def analysing(workers: int | None, memory: Memory) -> Iterator[None]:
    """Within the limits, and with one BLAS thread a task: more would change the last bits."""
    with limits(workers, memory), own_threads():
        yield


def whole_number(name: str, value: Any, least: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_result(result: Any, analysis: str, variable: str) -> None:
    """`variable` is one that only this analysis makes."""
    tied = isinstance(result, xr.Dataset) and {ATTRIBUTE, "training"} & result.attrs.keys()
    if not (tied and variable in result):
        raise InputError(f"result must be the Dataset that {analysis} returned.")
