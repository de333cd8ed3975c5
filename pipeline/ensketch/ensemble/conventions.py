"""What a variable or dimension is, from CF metadata or, failing that, its usual name."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.ensemble import spellings
from ensketch.ensemble.measures import is_area
from ensketch.ensemble.packing import unpacked
from ensketch_storage.source import LINKS, Source, Variable

if TYPE_CHECKING:
    from cf_units import Unit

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
_BY_AXIS = {"t": "time", "e": "member", "z": "level"}
_BY_AXIS |= {"ensemble": "member", "runtime": "init", "timeoffset": "lead"}  # as THREDDS has them
_BY_WORDS = {
    "lead": r"(forecast )?lead ?(time)? ?(hour|day|week|month|year)?s?|prediction timedelta|fhr"
    r"|(forecast|fc) ?(period|time|step|hour|day|month)s?|forecast offset.*"
    r"|(time|months) since forecast reference time",
    "member": r"(ens|ensemble) ?(mem|member)?s?( number| numerical id| index| id)?"
    r"|member (number|index)|reali[sz]ations?|perturbation ?number",
    "init": r"(forecast )?(start|init|initial|initiali[sz]ation|reference|indexing) ?(time|date)"
    r"( of forecast)?|initiali[sz]ation|[sh]date",
}
"""What a name or a `long_name` may say, where the variable holds no dates."""
_IRI = {"S": "init", "L": "lead", "M": "member"}
SAMPLE_ROLES = ("member", "init", "lead", "time")
_HELPERS = (*LINKS, "ancillary_variables")
_BOUNDS = re.compile(r"(_|^)(bnds|bounds?|vertices)(_|$)", re.IGNORECASE)


def role_of(name: str, source: Source) -> str | None:
    """What a dimension or coordinate is: one of `SAMPLE_ROLES`, "lat", "lon", "level" or None."""
    variable = source.variables.get(name)
    by_name = _BY_NAME.get(name.lower()) or _iri_role(name, source)
    if variable is None:
        return by_name or _described(name)
    if role := _BY_STANDARD_NAME.get(variable.text("standard_name")):
        return by_name if by_name in ("init", "lead") or name == "valid_time" else role
    units = variable.text("units").lower()
    if re.fullmatch(r"degrees?_?(north|n|east|e)", units):
        return "lat" if units.endswith(("north", "n")) else "lon"
    if by_name:
        return by_name
    # A lone date in text is as likely the day on which the file was written.
    if (variable.dims or variable.dtype.kind not in "SUT") and holds_dates(variable):
        return "time"
    if variable.dims in ((), (name,)):
        role = _described(name) or _described(variable.text("long_name"))
        role = role or ("lead" if variable.dims and variable.dtype.kind == "m" else None)
    axes = (_BY_AXIS.get(variable.text(key).lower()) for key in ("axis", "_CoordinateAxisType"))
    return role or next(filter(None, axes), None)


@lru_cache(maxsize=1024)
def _described(text: str) -> str | None:
    words = text.lower().replace("_", " ").rstrip("0123456789 ")
    return next((role for role, each in _BY_WORDS.items() if re.fullmatch(each, words)), None)


def _iri_role(name: str, source: Source) -> str | None:
    """The IRI Data Library's S, L and M. One such letter alone could be anything."""
    if name not in _IRI:
        return None
    variables = source.variables.values()
    axes = {dim for each in variables for dim in each.dims or [each.name]} & _IRI.keys()
    return _IRI[name] if {name, "S"} <= axes and len(axes) > 1 else None


def value_dims(variable: Variable) -> tuple[str, ...]:
    """Its dimensions, without the last one if that only counts the letters of its texts."""
    return variable.dims[:-1] if variable.dtype == "S1" else variable.dims


def holds_dates(variable: Variable) -> bool:
    """Whether its type, its units or its first label say that it holds dates."""
    if variable.dtype.kind in "SUTO":
        if len(value_dims(variable)) > 1 or 0 in variable.shape:
            return False
        values = variable.values
        first = _texts(variable, values[:1] if values.ndim > (values.dtype == "S1") else values)
        return _date_objects(values) or spellings.is_date(first.flat[0])
    units = variable.text("units")
    return variable.dtype.kind == "M" or bool(
        spellings.step_and_epoch(units) or spellings.date_digits(units)
    )


def _date_objects(values: Array) -> bool:
    return values.dtype.kind == "O" and all(hasattr(each, "calendar") for each in values.flat[:1])


def _texts(variable: Variable, values: Array) -> NDArray[np.str_]:
    if values.dtype == "S1" and values.ndim and variable.dims[-1] != variable.name:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    text = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values.flat]
    return np.array([x.strip() for x in text], str).reshape(values.shape)


def has_samples(name: str, source: Source) -> bool:
    """Whether the variable has a dimension of times, members or forecasts."""
    return any(role_of(dim, source) in SAMPLE_ROLES for dim in source.variables[name].dims)


def data_variables(source: Source) -> list[str]:
    """The variables that could be the field to project."""
    variables = source.variables.values()
    helpers = {name for each in variables for link in _HELPERS for name in each.linked(link)}
    fields = [
        each
        for each in variables
        if each.dims
        and each.name not in (*helpers, *each.dims)
        and not (_BOUNDS.search(each.name) or is_area(each))
        and role_of(each.name, source) not in ("lat", "lon")
        and (each.dtype.kind in "biufc" or len(source.variables) == 1)
    ]
    arrays = [each.name for each in fields if len(each.dims) > 1]
    sampled = [name for name in arrays if has_samples(name, source)]
    return sampled or arrays or [each.name for each in fields]


def plain_values(variable: Variable) -> Array:
    """A coordinate's values: text as str, and numbers unpacked, with NaN where missing."""
    values = variable.values
    if values.dtype.kind in "SOT" and not _date_objects(values):
        return _texts(variable, values)
    if values.dtype.kind not in "iuf":
        return values
    return unpacked(values, variable)


def same_units(a: str, b: str) -> bool:
    """Two spellings of one unit, or no unit to compare."""
    if a == b or not a or not b:
        return True
    first, second = parsed_unit(a), parsed_unit(b)
    return type(first) is type(second) and bool(first == second)


def parsed_unit(text: str) -> "Unit | str":
    """The unit, or the text in lower case if UDUNITS does not know it."""
    from cf_units import Unit

    try:
        return Unit(re.sub(r"(?i)\b(deg(?:rees?)?)[ .]+(?=[kcf])", r"\1_", text))
    except ValueError:
        return text.lower()
