"""Results as Datasets in which every variable says what it is, and no user's name is ours."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import xarray as xr

from ensketch.ensemble.names import apart

Variables = dict[str, tuple[Sequence[str], Any, str]]
"""For each name: dimensions, values and a long name."""
Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def labelled(variables: Variables, **coords: object) -> xr.Dataset:
    named = {
        key: (dims, data, {"long_name": text}) for key, (dims, data, text) in variables.items()
    }
    return xr.Dataset(named, coords)


def with_samples(result: Labelled, coords: Mapping[str, xr.Variable]) -> Labelled:
    """Add the samples' coordinates. A name that the result already uses gets "_label" added."""
    if "sample" not in result.dims:
        return result
    taken = _names(result)
    return result.assign_coords({apart(name, taken): each for name, each in coords.items()})


def sample_coords(rows: xr.DataArray) -> dict[str, xr.Variable]:
    return {str(k): each.variable for k, each in rows.coords.items() if each.dims == ("sample",)}


def with_maps(result: xr.Dataset, maps: Mapping[str, xr.DataArray], dim: str) -> xr.Dataset:
    """Add maps along `dim`. A grid's name that the result uses gets the variable's added."""
    taken, renamed = {*_names(result), *maps} - {dim}, {}
    for key, each in maps.items():
        clashing = map(str, taken & _names(each))
        renamed[key] = each.rename({n: apart(n, taken, each.attrs["variable"]) for n in clashing})
    return result.assign(renamed)


def _names(item: xr.Dataset | xr.DataArray) -> set[Hashable]:
    return {*item.dims, *(item.variables if isinstance(item, xr.Dataset) else item.coords)}
