"""What a variable or dimension is, from CF metadata or, failing that, its usual name."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensketch.kernels.missing import SENTINELS, Packing
from ensketch_storage.source import Source, Variable

_NAMES = {
    "time": "time times t timestep time_counter valid_time xtime date day month year years",
    "member": "member members member_id mem realization realisation ens ensemble ensemble_member "
    "number run runs sim simulation model source_id variant_label scen scenario experiment "
    "experiment_id sample samples",
    "init": "init init_time init_year start_date forecast_reference_time reftime dcpp_init_year",
    "lead": "lead lead_time leadtime step forecast_period",
    "lat": "lat latitude lats nav_lat tlat ulat xlat geolat",
    "lon": "lon longitude lons nav_lon tlong ulong xlong geolon",
    "level": "lev level levels plev pressure_level isobaricinhpa pressure depth deptht z_t "
    "height heightaboveground",
}
_BY_NAME = {name: role for role, names in _NAMES.items() for name in names.split()}
_BY_STANDARD_NAME = {
    "time": "time",
    "realization": "member",
    "forecast_reference_time": "init",
    "forecast_period": "lead",
    "latitude": "lat",
    "longitude": "lon",
}
SAMPLE_ROLES = ("member", "init", "lead", "time")
_HELPERS = (
    "coordinates",
    "bounds",
    "climatology",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
)
_UNWRITTEN = {"i2": -32767, "i4": -2147483647}  # NetCDF's default fills
_BOUNDS = re.compile(r"(_|^)(bnds|bounds?|vertices)(_|$)", re.IGNORECASE)
_AREA = re.compile(r"areacell\w|[tu]area|cell_area|area", re.IGNORECASE)


def role_of(name: str, source: Source) -> str | None:
    variable = source.variables.get(name)
    by_name = _BY_NAME.get(name.lower())
    if variable is None:
        return by_name
    if role := _BY_STANDARD_NAME.get(variable.text("standard_name")):
        return by_name if by_name in ("init", "lead") else role
    units = variable.text("units").lower()
    if re.fullmatch(r"degrees?_?(north|n|east|e)", units):
        return "lat" if units.endswith(("north", "n")) else "lon"
    if by_name:
        return by_name
    axis = variable.text("axis").upper()
    if axis == "T" or holds_dates(variable):
        return "time"
    return {"E": "member", "Z": "level"}.get(axis)


def holds_dates(variable: Variable) -> bool:
    if variable.dtype.kind == "O" and len(variable.dims) <= 1:
        return all(hasattr(value, "calendar") for value in variable.values.flat[:1])
    return variable.dtype.kind == "M" or bool(
        re.search(" since |day as %", variable.text("units").lower())
    )


def is_area(variable: Variable) -> bool:
    return variable.text("standard_name") == "cell_area" or bool(_AREA.fullmatch(variable.name))


def is_projected(variable: Variable) -> bool:
    """Whether it declares a map projection: as CF does, or by being WRF's output."""
    return bool(variable.text("grid_mapping") or variable.text("MemoryOrder"))


def linked(variable: Variable, attribute: str) -> list[str]:
    """The variables that an attribute such as `coordinates` or `cell_measures` names."""
    return [word for word in variable.text(attribute).split() if not word.endswith(":")]


def data_variables(source: Source) -> list[str]:
    """The variables that could be the field to project."""
    variables = source.variables.values()
    helpers = {name for each in variables for link in _HELPERS for name in linked(each, link)}
    fields = [
        each
        for each in variables
        if each.dims
        and each.name not in (*helpers, *each.dims)
        and not (_BOUNDS.search(each.name) or is_area(each))
        and role_of(each.name, source) not in ("lat", "lon")
        and (each.dtype.kind in "biufc" or len(source.variables) == 1)
    ]

    def rank(variable: Variable) -> tuple[bool, bool]:
        sampled = [role_of(dim, source) in SAMPLE_ROLES for dim in variable.dims]
        return any(sampled) and len(sampled) > 1, len(sampled) > 1

    best = max(map(rank, fields), default=None)
    return [each.name for each in fields if rank(each) == best]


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


def plain_values(variable: Variable) -> NDArray[Any]:
    """A coordinate's values: text as str, and numbers unpacked, with NaN where missing."""
    values = variable.values
    if values.dtype == "S1" and values.ndim and variable.dims[-1] != variable.name:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    if values.dtype.kind in "SOT" and not holds_dates(variable):
        text = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values.flat]
        return np.array([x.strip() for x in text], str).reshape(values.shape)
    if values.dtype.kind not in "iuf":
        return values
    values = values.astype(values.dtype.newbyteorder("="))
    packing = packing_of(variable)
    missing = np.isin(values, [*packing.fills, *SENTINELS])
    if (packing.scale, packing.offset) != (1, 0):
        values = values * packing.scale + packing.offset
    return np.where(missing, np.nan, values) if missing.any() else values


def same_units(a: str, b: str) -> bool:
    """Two spellings of one unit, or no unit to compare."""
    if a == b or not a or not b:
        return True
    from cf_units import Unit

    def parsed(text: str) -> Any:
        try:
            return Unit(re.sub(r"(?i)\b(deg(?:rees?)?)[ .]+(?=[kcf])", r"\1_", text))
        except ValueError:
            return text.lower()

    first, second = parsed(a), parsed(b)
    return type(first) is type(second) and bool(first == second)
