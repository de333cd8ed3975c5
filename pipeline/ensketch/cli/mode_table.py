"""A result's modes, as a table and as facts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


def by_mode(result: "xr.Dataset") -> dict[str, Any]:
    """The attributes, and the variables that hold one number for each mode."""
    numbers = {str(name): each.values for name, each in result.items() if each.dims == ("mode",)}
    return numbers | result.attrs


def mode_table(result: "xr.Dataset", columns: Mapping[str, tuple[str, str]]) -> str:
    """`columns` gives each variable's heading and format. The summary follows the table."""
    cells = [
        [
            heading,
            *(format(value, style) if value == value else "-" for value in result[name].values),
        ]
        for name, (heading, style) in {"mode": ("mode", "d"), **columns}.items()
        if name in result.variables
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join([*map("  ".join, zip(*padded, strict=True)), "", result.attrs["summary"]])
