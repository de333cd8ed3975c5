"""Conversions between units of one quantity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ensketch.ensemble.conventions import parsed_unit, same_units
from ensketch.ensemble.parts import Part
from ensketch_storage.errors import InputError

_WATER = "1000 kg m-3"
_BARE = {"C": "degC", "F": "degF", "mb": "hPa", "gpm": "m"}
"""Usual spellings that UDUNITS lacks, or takes for coulomb, farad and millibarn."""


def conversion(stored: str, wanted: str) -> tuple[float, float] | None:
    """The scale and offset from one unit to another, or None if there are none.

    A mass of water on each square metre converts to its depth, as rain's does to millimetres.
    """
    if same_units(stored, wanted):
        return 1, 0
    stored, wanted = (_BARE.get(each, each) for each in (stored, wanted))
    ours, theirs, water = map(parsed_unit, (stored, wanted, _WATER))
    if isinstance(ours, str) or isinstance(theirs, str):
        return None
    try:
        forms = [ours] if ours.is_convertible(theirs) else [ours / water, ours * water]
        for form in forms:
            if form.is_convertible(theirs):
                with np.errstate(all="ignore"):
                    offset, one, two = form.convert(np.arange(3.0), theirs)
                    # UDUNITS also converts to reciprocals and to logarithms.
                    if np.isclose(two - one, one - offset, 1e-9, 0) and np.isfinite(offset):
                        return float(f"{one - offset:.12g}"), float(f"{offset:.12g}")
    except ValueError:  # a unit that takes no arithmetic
        pass
    return None


def wanted_units(units: str | Mapping[str, str] | None, name: str) -> str | None:
    """What the option `units` asks for one variable."""
    return units.get(name) if isinstance(units, Mapping) else units


def converted(part: Part, wanted: str) -> Part:
    """The part, read in other units. One that states none is taken to be in them."""
    variable = part.variable
    found = conversion(variable.text("units"), wanted)
    if found is None:
        raise InputError(
            f"{variable.name} in {part.source.name} is in {variable.text('units')}, which cannot "
            f"be converted to {wanted}. For several variables, name the units of each, as in "
            'units={"tas": "K"} (--units tas=K).'
        )
    difference = "difference" in variable.text("units_metadata")
    difference |= variable.text("standard_name").endswith("_anomaly")
    variable = replace(variable, attrs={**variable.attrs, "units": wanted})
    return replace(part, variable=variable, conversion=(found[0], 0 if difference else found[1]))


def require_stated_units(
    units: str | Mapping[str, str] | None, parts: Sequence[Sequence[Part]]
) -> None:
    """Raise unless the option `units` names only these variables, and their files have units."""
    known = [own[0].variable.name for own in parts]
    if isinstance(units, Mapping) and (unknown := units.keys() - known):
        raise InputError(f"units names {min(unknown)}, and the variables are {', '.join(known)}.")
    for part in (part for own in parts for part in own):
        name = part.variable.name
        if (wanted := wanted_units(units, name)) and not part.variable.text("units"):
            raise InputError(
                f"{name} in {part.source.name} states no units, so it cannot be converted to "
                f"{wanted}; give it a units attribute."
            )


def require_units(units: str, origin: str, parts: Sequence[Part]) -> None:
    """Raise unless the parts are in the units that `origin` has, or else in each other's."""
    for part in parts:
        own = part.variable.text("units")
        if not same_units(units, own):
            cure = f'; to convert each file, pass units="{units}" (--units "{units}")'
            raise InputError(
                f"The units differ: {units} in {origin}, and {own} in {part.source.name}"
                f"{cure if conversion(own, units) else ''}."
            )
        units, origin = (units, origin) if units else (own, part.source.name)
