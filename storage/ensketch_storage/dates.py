"""CF numbers as the dates that they stand for."""

import warnings

import numpy as np
import xarray as xr
from xarray.coders import CFTimedeltaCoder


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with its CF numbers as dates. Samples of one date share one object."""
    distinct, places = dataset.copy(), {}
    for name, each in dataset.variables.items():
        if each.dims == ("sample",) and " since " in str(each.attrs.get("units")):
            numbers = np.unique(each.values)  # `return_inverse` takes four times the memory
            places[name] = np.searchsorted(numbers, each.values)
            distinct[name] = xr.Variable(f"distinct {name}", numbers, each.attrs)
    durations = CFTimedeltaCoder(decode_via_units=False)  # a period in days stays a number
    # xarray warns of dates that need cftime.
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        found = without_encoding(xr.decode_cf(distinct, decode_timedelta=durations).load())
    for name, place in places.items():
        found[name] = found.variables[name][xr.Variable("sample", place)]
    return found


def without_encoding(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset, with no memory of how it was stored. `drop_encoding` would copy the values."""
    bare = dataset.copy()
    bare.encoding = {}
    for each in bare.variables.values():
        each.encoding = {}
    return bare
