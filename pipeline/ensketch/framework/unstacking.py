"""From a list of samples back to axes of members and times."""

from math import prod

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.times import DAY, MONTH, YEAR, clock_of
from ensketch.framework.labelling import Labelled
from ensketch.kernels.sums import as_slice
from ensketch_storage.errors import InputError

UNNAMED = "0"  # the one member of data that has none
_PERIODS = (YEAR, 360), (MONTH, 28), (DAY, 1)  # each with the fewest days that it has


def unstack(result: Labelled) -> Labelled:
    """Replace the dimension `sample` by `member` and `time`, or whatever else labels the samples.

    Members that stamp one year, month or day differently share a step, which has the stamp of the
    first. Where a member lacks a time, values are NaN. Lazy fields stay lazy.

    Parameters
    ----------
    result
        The result of an analysis, one of its variables, a reconstruction, or a sketch's
        `projection`. One without labelled samples is returned as it is.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        Of the same kind, with the new axes in the place of `sample`. Coordinates such as `model`
        lie along `member`.

    Examples
    --------
    >>> import numpy as np, xarray as xr, ensketch as es
    >>> values = np.random.default_rng(0).standard_normal((3, 24, 8))
    >>> months = {"time": xr.date_range("2000", periods=24, freq="MS")}
    >>> modes = es.eof(xr.DataArray(values, months, ("member", "time", "cell")), n_modes=2)
    >>> es.unstack(modes)["scores"].sel(time="2001").shape
    (3, 12, 2)
    """
    if not isinstance(result, xr.Dataset | xr.DataArray):
        raise InputError(
            f"This takes a result or one of its variables, not {type(result).__name__}."
        )
    coords = {str(name): each.variable for name, each in result.coords.items()}
    if (own := coords.get("member_label")) is not None and own.dims == ("sample",):
        # So named by a result that has an axis of members already, which the samples then share.
        members = pd.unique(own.values).tolist()
        if "member" not in coords or coords["member"].values.tolist() == members:
            coords["member"] = coords.pop("member_label")
    labels = {name: each for name, each in coords.items() if each.dims == ("sample",)}
    if "member" in labels and len(labels) > 1 and (labels["member"].values == UNNAMED).all():
        del labels["member"], coords["member"]
    axes: dict[str, Array] = _axes(labels)
    if not axes:
        return result
    shape = tuple(codes.max() + 1 for codes in axes.values())
    table = np.full(shape, -1)
    table[*axes.values()] = np.arange(result.sizes["sample"])
    if np.count_nonzero(table >= 0) < result.sizes["sample"]:
        raise InputError(f"Some samples have the same {' and '.join(axes)}, so they share a place.")

    def spread(variable: xr.Variable) -> xr.Variable:
        return _spread(variable, list(axes), table) if "sample" in variable.dims else variable

    def placed(name: str, variable: xr.Variable) -> xr.Variable:
        homes = (axis for axis in axes if name in labels and _follows(variable.values, axes[axis]))
        if (home := name if name in axes else next(homes, None)) is None:
            return spread(variable)
        firsts = np.unique(axes[home], return_index=True)[1]
        return xr.Variable(home, variable.values[firsts], variable.attrs)

    coords = {name: placed(name, each) for name, each in coords.items() if name != "sample"}
    if isinstance(result, xr.DataArray):
        return xr.DataArray(spread(result.variable), coords, name=result.name, attrs=result.attrs)
    variables = {name: spread(each.variable) for name, each in result.items()}
    return xr.Dataset(variables, coords, result.attrs)


def _axes(labels: dict[str, xr.Variable]) -> dict[str, Array]:
    """Each sample's place along the coordinates that the earlier ones do not imply; time last."""
    order = {"member": 0, "time": 2, "valid_time": 3}
    names = sorted((name for name in labels if name != "sample"), key=lambda x: order.get(x, 1))
    axes: dict[str, Array] = {}
    runs = np.zeros(labels[names[0]].size if names else 0, int)
    for name in names:
        values = labels[name].values
        if name in ("member", "time") or not _follows(values, runs):
            codes = pd.factorize(values)[0] if name == "member" else shared_times(values, runs)
            axes[name], runs = codes, pd.factorize(runs * len(runs) + codes)[0]
    return axes


def _follows(values: Array, codes: Array) -> bool:
    """Whether samples with the same code all have the same value."""
    firsts = np.unique(codes, return_index=True)[1]
    return bool((values == values[firsts][codes]).all())


def shared_times(values: Array, runs: Array) -> Array:
    """A number for each sample's time, from 0 in order, on which its runs agree.

    Yearly, monthly and daily samples are of one time if they are of one year, month or day.
    """
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    clock = clock_of(np.array(distinct.tolist()) if isinstance(distinct[0], str) else distinct)
    if clock is None:
        return np.asarray(
            codes if values.dtype.kind in "OSUT" else np.argsort(np.argsort(distinct))[codes]
        )
    stamps = clock.keys[codes]
    order = np.lexsort((stamps, runs))
    within = np.diff(runs[order]) == 0
    gaps = np.diff(clock.elapsed[codes][order])[within]
    for period, days in _PERIODS if len(gaps) else ():
        if np.median(gaps) >= days and np.diff(stamps[order] // period)[within].all():
            stamps = stamps // period
            break
    return np.asarray(np.unique(stamps, return_inverse=True)[1])


def _spread(variable: xr.Variable, dims: list[str], table: Array) -> xr.Variable:
    """`table` has the sample for each place along `dims`, or -1."""
    values, runs = variable.transpose("sample", ...), table.reshape(prod(table.shape[:-1]), -1)
    if isinstance(values.data, da.Array):  # run by run, or a chunk would hold whole runs
        data = da.stack([values.data[as_slice(np.where(run < 0, run.max(), run))] for run in runs])
    else:
        data = values.data[runs]
    shape = (*table.shape, *values.shape[1:])
    spread = xr.Variable((*dims, *values.dims[1:]), data.reshape(shape), variable.attrs)
    if (table < 0).any():
        spread = spread.astype("f4") if spread.dtype == bool else spread
        spread = spread.where(xr.Variable(dims, table >= 0))
        spread.attrs = dict(variable.attrs)
    at = variable.dims.index("sample")
    return spread.transpose(*variable.dims[:at], *dims, *variable.dims[at + 1 :])
