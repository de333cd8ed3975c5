"""Which variables give the sizes of cells."""

import re

from ensketch_storage.source import Variable

_AREA = re.compile(
    r"areacell\w?|areatriangle|(grid_?)?(cell|grid)_?area|[tu]area|area(_?[tuv])?", re.IGNORECASE
)
_VOLUME = re.compile(r"volcell\w?|cell_?vol(ume)?", re.IGNORECASE)
_LENGTH = r"([ck]?m|(centi|kilo)?met(er|re)s?|rad(ian)?s?|deg(ree)?s?)"
_SQUARED = re.compile(
    rf"{_LENGTH} ?((\^|\*\*|\+)?2|²|squared)|sq(uare)?[ ._]*{_LENGTH}|sr|steradians?"
)
_CUBED = re.compile(rf"{_LENGTH} ?((\^|\*\*|\+)?3|³)|cubic[ _]{_LENGTH}")
_FACTOR = re.compile(r"w|wgts?|weights?|factors?|.*(sqrt|root).*", re.IGNORECASE)
_UPSTREAM = re.compile(r"drain|basin|catchment|upstream", re.IGNORECASE)  # a river gauge's area
# What covers or drains into a cell has the units of its size, too.
_CONTENTS = re.compile(
    r"(?<![a-z])(land|lake|ice|glac|snow|urban|crop|forest|veg|leaf|burn|irrig|wetland|flood|river|"
    r"reservoir|drain|basin|catch|up(stream|area)|contrib|var(?![a-z])|varia|square|err)"
)


def is_area(variable: Variable) -> bool:
    """Whether it is the cells' area by its name or its standard name."""
    named = _AREA.fullmatch(variable.name) and not _UPSTREAM.search(variable.text("long_name"))
    return variable.text("standard_name") == "cell_area" or bool(named)


def is_volume(variable: Variable) -> bool:
    return variable.text("standard_name") == "ocean_volume" or bool(
        _VOLUME.fullmatch(variable.name)
    )


def has_size_units(variable: Variable) -> bool:
    """Whether it has units of area or volume, unless named as a weight that inherited them."""
    units = variable.text("units").lower()
    sized = _SQUARED.fullmatch(units) or _CUBED.fullmatch(units)
    return bool(sized and not _FACTOR.fullmatch(variable.name))


def may_be_size(variable: Variable) -> bool:
    """Whether it is an area or a volume by its units, and not said to be that of something else."""
    words = f"{variable.name} {variable.text('long_name')} {variable.text('standard_name')}".lower()
    cubed = _CUBED.fullmatch(variable.text("units").lower())
    return (
        has_size_units(variable) and not _CONTENTS.search(words) and (not cubed or "vol" in words)
    )


def is_healpix(variable: Variable) -> bool:
    return variable.text("grid_mapping_name") == "healpix"


def staggering(name: str) -> str:
    """The points, "t", "u" or "v", that the name of a latitude or an area refers to."""
    found = re.search(r"^([uv])_?(?:lat|area)|(?:_|area|lat|gphi|e2)([uv])$", name.lower())
    return (found[1] or found[2]) if found else "t"
