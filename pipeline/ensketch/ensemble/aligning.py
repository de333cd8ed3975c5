"""How the cells of one file line up with those of another."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.grid import STANDARD_NAMES, TWO_DECIMALS, Grid
from ensketch_storage.chunked import Index, as_index
from ensketch_storage.errors import InputError


def align(reference: Grid, other: Grid, partial: bool = False) -> dict[str, tuple[str, Index]]:
    """For each of the reference's dimensions: the other's name for it, and its positions there.

    With `partial`, the other grid may lack some dimensions.
    """

    def differ(what: str) -> InputError:
        return InputError(f"{reference.origin} and {other.origin} are on different grids: {what}.")

    names = _matched_dims(reference, other)
    if sorted(names.values()) != sorted(other.dims) or not (
        partial or len(names) == len(reference.dims)
    ):
        raise differ(f"({', '.join(reference.dims)}) against ({', '.join(other.dims)})")
    options: dict[str, list[Index]] = {}
    for dim, theirs in names.items():
        size, their_size = reference.sizes[dim], other.sizes[theirs]
        if size != their_size:
            raise differ(f"{dim} has {size} values against {their_size}")
        options[dim] = [range(size), range(size)[::-1]]
        if dim in reference.coords and theirs in other.coords:
            order = _order(reference.coords[dim], other.coords[theirs])
            if order is None:
                raise differ(f"their values of {dim} differ")
            options[dim] = [order]

    # Coordinates of several dimensions settle the direction of axes that have none of their own.
    pairs = {
        name: pair
        for name, ours in reference.coords.items()
        if name not in reference.dims and (pair := _counterpart(name, ours, other, names))
    }
    for orders in product(*options.values()):
        picks = {names[dim]: order for dim, order in zip(options, orders, strict=True)}
        wrong = [name for name, pair in pairs.items() if not _agree(*pair, names, picks)]
        if not wrong:
            return {dim: (theirs, picks[theirs]) for dim, theirs in names.items()}
    raise differ(f"their values of {wrong[0]} differ")


def _matched_dims(reference: Grid, other: Grid) -> dict[str, str]:
    names = {dim: dim for dim in reference.dims if dim in other.dims}
    for standard_name in STANDARD_NAMES.values():
        ours, theirs = reference.named(standard_name), other.named(standard_name)
        if ours is not None and theirs is not None and ours.ndim == theirs.ndim:
            for dim, their_dim in zip(map(str, ours.dims), map(str, theirs.dims), strict=True):
                if dim not in names and their_dim not in names.values():
                    names[dim] = their_dim
    left = [dim for dim in reference.dims if dim not in names]
    their_left = [dim for dim in other.dims if dim not in names.values()]
    if len(left) == len(their_left) == 1:
        names[left[0]] = their_left[0]
    return {dim: names[dim] for dim in reference.dims if dim in names}


def _counterpart(
    name: str, ours: xr.Variable, other: Grid, names: Mapping[str, str]
) -> tuple[xr.Variable, xr.Variable] | None:
    standard_name = ours.attrs.get("standard_name", "")
    if standard_name in STANDARD_NAMES.values():
        theirs = other.named(standard_name)
    else:
        theirs = None if ours.ndim else other.coords.get(name)
        if theirs is not None and name == "height" and max(ours, theirs) <= 2:
            return None  # models put near-surface fields at 1.5 m or at 2 m
    if theirs is None or set(theirs.dims) != {names.get(str(dim)) for dim in ours.dims}:
        return None
    return ours, theirs


def _agree(
    ours: xr.Variable, theirs: xr.Variable, names: Mapping[str, str], picks: Mapping[str, Index]
) -> bool:
    theirs = theirs.transpose(*(names[str(dim)] for dim in ours.dims))
    return _close(ours, theirs.values[np.ix_(*(picks[str(dim)] for dim in theirs.dims))])


def _order(ours: xr.Variable, theirs: xr.Variable) -> Index | None:
    a, b = ours.values, theirs.values
    if _close(ours, b):
        return range(len(a))
    if ours.attrs.get("standard_name") == "longitude":
        a, b = (a + 2 * TWO_DECIMALS) % 360, (b + 2 * TWO_DECIMALS) % 360
    order = np.argsort(b)[np.argsort(np.argsort(a))]
    return as_index(order) if _close(ours, theirs.values[order]) else None


def _close(ours: xr.Variable, b: Array) -> bool:
    """Equal but for float32's rounding, or for printing to a small fraction of a cell."""
    a = ours.values
    if a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return bool(np.array_equal(a.astype(str), b.astype(str)))
    if np.array_equal(a, b, equal_nan=True):
        return True
    a = a.astype(float)
    gaps = a - b
    if ours.attrs.get("standard_name") == "longitude":
        gaps = (gaps + 180) % 360 - 180
    steps = [
        np.nanmedian(np.abs(np.diff(a, axis=axis))) for axis in range(a.ndim) if a.shape[axis] > 1
    ]
    slack = max(1e-6 * np.nanmax(np.abs(a)), min(TWO_DECIMALS, 0.02 * max(steps, default=0)))
    return not (np.abs(gaps) > slack).any()
