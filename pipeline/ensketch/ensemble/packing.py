"""How a variable encodes its values, and which of them stand for none."""

from dataclasses import replace
from math import inf, isfinite

import numpy as np

from ensketch.array_types import Array
from ensketch.ensemble.options import NONE, Options
from ensketch.kernels.missing import ABSURD, SENTINELS, Packing
from ensketch_storage.errors import InputError
from ensketch_storage.source import Variable

_DEFAULT_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
_RANGE = ("valid_range", "valid_min", "valid_max")
_TRUSTED = "ensketch: no undeclared fills"


def amended(variable: Variable, options: Options) -> Variable:
    """The variable with what the user says of its values among its attributes."""
    attrs, given = dict(variable.attrs), options.fill_value or []
    if numbers := [_stored(float(each), variable) for each in given if each != NONE]:
        attrs["missing_value"] = [*_numbers(variable, "missing_value"), *numbers]
    if NONE in given:
        attrs[_TRUSTED] = True
    variable = replace(variable, attrs=attrs) if given else variable
    return without_range(variable) if options.valid_range == "ignore" else variable


def without_range(variable: Variable) -> Variable:
    return replace(variable, attrs={k: v for k, v in variable.attrs.items() if k not in _RANGE})


def _stored(fill: float, variable: Variable) -> float:
    """The user's number; packed first, if the variable cannot hold it as it is."""
    scale, offset = _scaling(variable)
    if _forms(fill, variable) or (scale, offset) == (1, 0):
        return fill
    return float(np.round((fill - offset) / scale))


def packing_of(variable: Variable) -> Packing:
    declared = [*_numbers(variable, "_FillValue"), *_numbers(variable, "missing_value")]
    forms = [_forms(fill, variable) for fill in declared]
    guesses = [*SENTINELS, *(form for each in forms for form in each[1:])]
    wrap, trusted = _wrap(variable), _TRUSTED in variable.attrs
    default = _DEFAULT_FILLS.get(variable.dtype.str[1:])
    unwritten = None
    if default and not trusted and "_FillValue" not in variable.attrs:
        # In a byte, or outside NetCDF, it may well be a value.
        wide = variable.dtype.itemsize > 1
        if variable.default_fill and wide:
            guesses.append(default % wrap if wrap else default)
        elif variable.default_fill or wide:
            unwritten = float(default)
    return Packing(
        tuple(fill for each in forms for fill in each[:1] if isfinite(fill)),
        *_scaling(variable),
        wrap,
        variable.doubt,
        unwritten,
        tuple(filter(isfinite, guesses)),
        _valid_range(variable),
        inf if trusted else ABSURD,
    )


def _numbers(variable: Variable, attribute: str) -> list[float]:
    """Without what is no number, such as "none". Text may hold several."""
    if attribute not in variable.attrs:
        return []
    value, numbers = variable.attrs[attribute], []
    for each in value.replace(",", " ").split() if isinstance(value, str) else np.ravel(value):
        try:
            numbers.append(float(each))
        except (TypeError, ValueError):
            continue
    return numbers


def _scaling(variable: Variable) -> tuple[float, float]:
    found = []
    for name, default in (("scale_factor", 1.0), ("add_offset", 0.0)):
        numbers = _numbers(variable, name) if name in variable.attrs else [default]
        if len(numbers) != 1 or not isfinite(numbers[0]) or (default and not numbers[0]):
            given = np.asarray(variable.attrs[name]).tolist()
            raise InputError(
                f"The {name} of {variable.open().name} is {given!r}, and must be one finite "
                f"number{' other than zero' if default else ''}; correct the attribute."
            )
        found.append(numbers[0])
    return found[0], found[1]


def _wrap(variable: Variable) -> int:
    unsigned = variable.dtype.kind == "i" and variable.text("_Unsigned").lower() == "true"
    return 1 << 8 * variable.dtype.itemsize if unsigned else 0


def _limits(variable: Variable) -> tuple[int, int]:
    """The least and the greatest value of an integer variable."""
    info, wrap = np.iinfo(variable.dtype), _wrap(variable)
    return (0, wrap - 1) if wrap else (info.min, info.max)


def _forms(number: float, variable: Variable) -> list[float]:
    """What the values may hold for this number of an attribute: itself, then other spellings."""
    if variable.dtype.kind in "iu":
        (least, most), count = _limits(variable), 256**variable.dtype.itemsize
        if least <= number <= most or not (number.is_integer() and -count / 2 <= number < count):
            return [number] if number.is_integer() and least <= number <= most + 1 else []
        other_sign = float((int(number) - least) % count + least)
        return [other_sign] if _wrap(variable) and number < 0 else [number, other_sign]
    if variable.dtype.kind != "f" or not isfinite(number):
        return [number]
    with np.errstate(over="ignore"):
        single = np.float32(number)
        close = [float(single), float(str(single))] if single else []
        forms: list[float] = np.array([number, *close]).astype(variable.dtype).tolist()
    return forms


def _valid_range(variable: Variable) -> tuple[float, float]:
    """In the variable's own numbers. A range that holds no two values is a false one."""
    bounds = _numbers(variable, "valid_range")
    if len(bounds) != 2:
        bounds = [(_numbers(variable, "valid_min") or [-inf])[0]]
        bounds += (_numbers(variable, "valid_max") or [inf])[:1]
    low, high = bounds
    if (low, high) == (-inf, inf):
        return low, high
    stored = _as_stored(variable)
    scale, offset = _scaling(stored)
    if stored.dtype.kind in "iu":
        if high < 0 and _limits(stored)[0] == 0:  # written as signed numbers
            low, high = (
                end + 256**stored.dtype.itemsize if end < 0 else end for end in (low, high)
            )
        if low < high and _in_unpacked_units(stored, low, high):
            low, high = sorted((end - offset) / scale for end in (low, high))
            low, high = float(np.floor(low)), float(np.ceil(high))
    if not low < high:
        return -inf, inf
    if stored is not variable:
        slack = 0.5 * (stored.dtype.kind in "iu")
        low, high = sorted(end * scale + offset for end in (low - slack, high + slack))
    if variable.dtype.kind == "f":
        low, high = min(_forms(low, variable)), max(_forms(high, variable))
    return low, high


def _as_stored(variable: Variable) -> Variable:
    """The variable with its type and packing on disk, to which its valid range still refers."""
    encoding = dict(variable.encoding)
    if variable.dtype.kind != "f" or not encoding.keys() - {"dtype"}:
        return variable
    dtype = np.dtype(encoding.pop("dtype", variable.dtype))
    return replace(variable, dtype=dtype, attrs={**variable.attrs, **encoding})


def _in_unpacked_units(variable: Variable, low: float, high: float) -> bool:
    """Whether the range is in physical units. CF wants it packed, but one of floats seldom is."""
    scale, offset = _scaling(variable)
    kinds = {
        np.asarray(variable.attrs[name]).dtype.kind for name in _RANGE if name in variable.attrs
    }
    if (scale, offset) == (1, 0) or "f" not in kinds:
        return False
    least, most = _limits(variable)
    fits_unpacked = all(least - 1 <= (end - offset) / scale <= most + 1 for end in (low, high))
    fits_packed = all(end.is_integer() and least <= end <= most for end in (low, high))
    return fits_unpacked or not fits_packed or 64 * (high - low) < most - least


def float_type(variable: Variable) -> np.dtype[np.floating]:
    """The type to compute in: float32 if that holds every stored digit, else float64."""
    scale, offset = _scaling(variable)
    coarse = abs(offset) <= 2**20 * abs(scale)
    return np.result_type(variable.dtype, np.float32 if coarse else np.float64)


def stands_for_none(values: Array, variable: Variable) -> Array:
    """Where stored numbers stand for no value. The valid range, which may be false, has no say."""
    packing = packing_of(variable)
    values = values.astype(np.float64)
    values = np.where(values < 0, values + packing.wrap, values) if packing.wrap else values
    marked: Array = np.isin(values, [*packing.fills, *packing.guesses])
    return marked | (abs(values) > packing.absurd) | ~np.isfinite(values)


def unpacked(values: Array, variable: Variable) -> Array:
    """A coordinate's stored numbers as physical ones, with NaN where missing."""
    values = values.astype(values.dtype.newbyteorder("="))
    missing = stands_for_none(values, replace(variable, default_fill=False))  # labels stay integers
    scale, offset = _scaling(variable)
    if _wrap(variable):
        values = values.view(f"u{values.itemsize}")
    if (scale, offset) != (1, 0):
        values = values * scale + offset
    return np.where(missing, np.nan, values) if missing.any() else values
