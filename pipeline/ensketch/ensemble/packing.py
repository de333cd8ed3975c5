"""How a variable encodes its values, and which of them stand for none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch.kernels.missing import SENTINELS, Packing
from ensketch_storage.source import Variable

_UNWRITTEN = {"i2": -32767, "i4": -2147483647}  # NetCDF's default fills


def packing_of(variable: Variable) -> Packing:
    fills: list[float] = []
    for attribute in ("_FillValue", "missing_value"):
        for value in np.atleast_1d(variable.attrs.get(attribute, [])):
            try:
                fills.append(float(value))
            except (TypeError, ValueError):
                continue  # such as "none"
    if variable.dtype.kind == "f":
        with np.errstate(over="ignore"):
            fills = np.array(fills).astype(variable.dtype).tolist()
    unsigned = variable.dtype.kind == "i" and variable.text("_Unsigned").lower() == "true"
    return Packing(
        tuple(fill for fill in fills if np.isfinite(fill)),
        float(variable.attrs.get("scale_factor", 1)),
        float(variable.attrs.get("add_offset", 0)),
        256**variable.dtype.itemsize if unsigned else 0,
        variable.doubt,
        None if fills or unsigned else _UNWRITTEN.get(variable.dtype.str[1:]),
    )


def float_type(variable: Variable) -> np.dtype[Any]:
    """float32 if it holds every stored digit."""
    packing = packing_of(variable)
    coarse = abs(packing.offset) <= 2**20 * abs(packing.scale)
    return np.result_type(variable.dtype, np.float32 if coarse else np.float64)


def unpacked(values: NDArray[Any], variable: Variable) -> NDArray[Any]:
    """A coordinate's stored numbers as physical ones, with NaN where missing."""
    values = values.astype(values.dtype.newbyteorder("="))
    packing = packing_of(variable)
    missing = np.isin(values, [*packing.fills, *SENTINELS])
    if (packing.scale, packing.offset) != (1, 0):
        values = values * packing.scale + packing.offset
    return np.where(missing, np.nan, values) if missing.any() else values


def is_missing(value: Any, variable: Variable) -> bool:
    """Whether this stored number stands for no value."""
    return not np.isfinite(value) or value in (*packing_of(variable).fills, *SENTINELS)
