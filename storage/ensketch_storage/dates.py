"""Dates as CF numbers, and back."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder


def as_numbers(variable: xr.Variable) -> xr.Variable:
    """Dates or durations as CF numbers, and anything else as it is."""
    if variable.dtype != object or not variable.size or isinstance(variable.values.flat[0], str):
        return CFTimedeltaCoder().encode(CFDatetimeCoder().encode(variable))
    flat = variable.values.ravel()  # each object is slow to encode, and samples share them
    places = pd.factorize(np.fromiter(map(id, flat), np.intp, flat.size))[0]
    firsts = np.unique(places, return_index=True)[1]
    numbers = CFDatetimeCoder().encode(xr.Variable("distinct", flat[firsts], variable.attrs))
    return xr.Variable(variable.dims, numbers.values[places].reshape(variable.shape), numbers.attrs)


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
