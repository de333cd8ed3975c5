"""Checks of arguments. Each takes a name and a value, and returns it or raises InputError."""

from collections.abc import Callable, Collection
from math import inf
from numbers import Integral, Real
from typing import TypeVar, cast

from ensketch_storage.errors import InputError

T = TypeVar("T")


def whole_number(name: str, value: object, least: int, most: float = inf) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    number = int(cast(float, value)) if whole and not isinstance(value, bool) else least - 1
    if least <= number <= most:
        return number
    span = f"of at least {least}" if most == inf else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def whole(least: int, most: float = inf) -> Callable[[str, object], int]:
    return lambda name, value: whole_number(name, value, least, most)


def fraction(name: str, value: object, below: float = 1) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < below):
        raise InputError(f"{name} must lie between 0 and {below:g}, not {value!r}.")
    return float(value)


def positive(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def one_of(name: str, value: T, allowed: Collection[T]) -> T:
    if value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(str, allowed))}, not {value!r}.")
    return value
