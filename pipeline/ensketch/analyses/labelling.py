"""Results as Datasets in which every variable says what it is."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

Variables = dict[str, tuple[Any, Any, str]]
"""For each name: dimensions, values and a long name."""


def labelled(variables: Variables, coords: Mapping[Any, Any]) -> xr.Dataset:
    named = {
        key: (dims, data, {"long_name": text}) for key, (dims, data, text) in variables.items()
    }
    return xr.Dataset(named, coords)


def with_maps(result: xr.Dataset, maps: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """Add maps. A grid's name that the result already uses gets the variable's as a suffix."""
    taken, renamed = {*result.dims, *result.variables}, {}
    for key, each in maps.items():
        clashing = taken & {*each.dims, *each.coords} - {each.dims[0]}
        renamed[key] = each.rename({name: f"{name}_{each.attrs['variable']}" for name in clashing})
    return result.assign(renamed)
