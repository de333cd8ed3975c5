"""A result as a command prints it: as text, or as facts for JSON."""

import xarray as xr

from ensketch.framework.analysis import Table


def facts_of(result: xr.Dataset, table: Table) -> dict[str, object]:
    dims = {table.dim, *table.further_dims}
    small = {
        str(name): each.values for name, each in result.variables.items() if set(each.dims) <= dims
    }
    return small | result.attrs


def text_of(result: xr.Dataset, table: Table) -> str:
    facts, columns = facts_of(result, table), []
    for name, (heading, style) in {table.dim: (table.dim, "d"), **table.columns}.items():
        if name in result.variables:
            cells = [format(x, style) if x == x else "-" for x in result[name].values]
            cells.insert(0, heading.format_map(facts))
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    rows = "\n".join(map("  ".join, zip(*columns, strict=True)))
    return f"{rows}\n\n{result.attrs['summary']}\n{table.footer.format_map(facts)}".strip("\n")
