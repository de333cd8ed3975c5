"""The BCM risk and its gradient for given weights, in one pass over any array."""

import os
from dataclasses import replace
from typing import Any, get_args

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from numpy.typing import ArrayLike

from ensketch import checks
from ensketch.aliases import Memory, PathLike
from ensketch.analyses.bcm.network import Network, risk
from ensketch.analyses.bcm.options import Sigma, checked_eta
from ensketch.analyses.bcm.passes import statistics
from ensketch.array_types import Array
from ensketch.engine.rows import Rows
from ensketch.framework.labelling import Variables, labelled
from ensketch.framework.new_samples import rectangular
from ensketch.framework.runner import analysing
from ensketch.sketch.model import Sketch
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.discovery import open_sources
from ensketch_storage.errors import InputError


def bcm_statistics(
    x: ArrayLike | Sketch | PathLike,
    weights: ArrayLike,
    eta: float = 0.0,
    sigma: Sigma = "linear",
    *,
    sparse: bool = False,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """Θ = E[c̃²], E[c̃³], the risk Θ²/4 − E[c̃³]/3, and the gradient of the summed risk.

    All arithmetic is in float64. The input is neither centred nor whitened.

    Parameters
    ----------
    x
        n × q: a NumPy, Dask, xarray or Zarr array, the path of a Zarr or .npy array, or a Sketch.
    weights
        q × N, a column for each neuron.
    eta
        Inhibition: neuron k responds with σ(c_k − η·Σ_{j≠k} c_j), where c = x·weights.
    sigma
        "linear", "tanh" for 5·tanh(a/5), or "relu".
    sparse
        Read absent Zarr chunks as the fill value, instead of refusing them as damage.
    workers
        How many tasks run at once.
    memory
        The budget for the whole process, such as "4GB".

    Returns
    -------
    xarray.Dataset
        `theta`, `third_moment` and `risk` by neuron, and `gradient`, input × neuron.

    Examples
    --------
    >>> found = es.bcm_statistics(np.array([[1.0], [3.0]]), [[1.0]])
    >>> found["theta"].item(), found["third_moment"].item()
    (5.0, 14.0)
    """
    matrix = _matrix(x, sparse)
    weights = checked_weights(weights, matrix.shape[1])
    network = Network(
        checked_eta(eta, weights.shape[1]), checks.one_of("sigma", sigma, get_args(Sigma))
    )
    with analysing(workers, memory), np.errstate(over="ignore", invalid="ignore"):
        found = statistics(network, matrix, weights)
    if not np.isfinite(found.gradient).all():
        raise InputError("x holds missing or infinite values, or ones so large that c³ overflows.")
    variables = moments(found.theta, found.third_moment)
    variables["gradient"] = (("input", "neuron"), found.gradient, "gradient of the summed risk")
    summary = f"The summed risk over {matrix.shape[0]:,} samples is {found.risk.sum():.6g}."
    result = labelled(variables, neuron=np.arange(weights.shape[1]))
    return result.assign_attrs(summary=summary, eta=network.eta, sigma=sigma)


def moments(theta: Array, third_moment: Array) -> Variables:
    return {
        "theta": ("neuron", theta, "threshold: the mean squared response"),
        "third_moment": ("neuron", third_moment, "mean cubed response"),
        "risk": ("neuron", risk(theta, third_moment), "BCM risk"),
    }


def checked_weights(given: object, inputs: int, count: int | None = None) -> Array:
    weights = rectangular(given, "The weights")
    if weights.dtype.kind not in "biuf" or not np.isfinite(weights).all():
        raise InputError("The weights must be finite numbers.")
    columns = weights[:, None] if weights.ndim == 1 else weights
    if columns.ndim != 2 or columns.shape != (inputs, count or max(1, columns.shape[1])):
        raise InputError(
            f"The weights must be {inputs} × {count or 'N'}, a column for each neuron, "
            f"not of shape {weights.shape}."
        )
    return columns.astype("f8")


def _unmasked(block: Array) -> Array:
    if np.ma.is_masked(block):
        raise InputError("x holds missing values.")
    return np.asarray(block)


def _matrix(x: Any, sparse: bool) -> Rows | ChunkedArray:
    if isinstance(x, Sketch | xr.DataArray):
        x = x.data
    if isinstance(x, da.Array):
        x = x.copy().compute_chunk_sizes() if np.isnan(x.shape).any() else _stored_behind(x)
    if isinstance(x, zarr.Array | str | os.PathLike):
        variables = [each for source in open_sources(x) for each in source.variables.values()]
        if len(variables) != 1 or {"scale_factor", "add_offset"} & set(variables[0].attrs):
            raise InputError(
                f"{x} is not one plain array; open it and pass the array that you mean."
            )
        x = replace(variables[0].open(), allow_absent=sparse)
    elif isinstance(x, da.Array):
        x = x.map_blocks(_unmasked, meta=np.empty((0,) * x.ndim, x.dtype))
    else:
        x = x.astype("f8").filled(np.nan) if np.ma.is_masked(x) else rectangular(x, "x")
    if len(x.shape) != 2 or 0 in x.shape or x.dtype.kind not in "biuf":
        raise InputError(f"x must be an n × q array of numbers, not {x.dtype} of shape {x.shape}.")
    matrix: Rows | ChunkedArray = x
    return matrix


def _stored_behind(x: da.Array) -> object:
    """The Zarr array of a bare `da.from_zarr`, which is read faster, and checked, without Dask."""
    original = f"original-{x.name}"
    stored = x.dask.layers.get(original, {}).get(original)
    return stored if isinstance(stored, zarr.Array) else x
