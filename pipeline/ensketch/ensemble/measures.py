"""Which variables give the sizes of cells."""

import re

from ensketch_storage.source import Variable

_AREA = re.compile(r"areacell\w|[tu]area|cell_area|area", re.IGNORECASE)


def is_area(variable: Variable) -> bool:
    return variable.text("standard_name") == "cell_area" or bool(_AREA.fullmatch(variable.name))


def is_projected(variable: Variable) -> bool:
    """Whether it declares a map projection: as CF does, or by being WRF's output."""
    return bool(variable.text("grid_mapping") or variable.text("MemoryOrder"))
