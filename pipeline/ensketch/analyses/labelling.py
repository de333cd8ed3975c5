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
