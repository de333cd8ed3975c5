"""`ensketch export`."""

from typing import Annotated

from cyclopts import Parameter

from ensketch.analyses import catalogue
from ensketch.cli import collector
from ensketch.cli.computing import Computing
from ensketch.cli.flags import Switch, Words
from ensketch_storage.errors import InputError


def export(
    store: str,
    result: str | None = None,
    /,
    *,
    out: str | None = None,
    reconstruction: Switch = False,
    modes: Annotated[list[int] | None, Parameter(negative="", consume_multiple=True)] = None,
    source: Words = None,
    json: Switch = False,
) -> None:
    """Write a saved result as CF NetCDF, with member and time axes.

    Example: `ensketch export tas.zarr eof --out modes.nc`

    Parameters
    ----------
    store
        The sketch.
    result
        The analysis whose result to write. It may be left out if the sketch holds only one.
    out
        The file, by default RESULT.nc. An earlier export there is replaced if it is unchanged; any
        other file is refused.
    reconstruction
        Write the fields rebuilt from the result's modes.
    modes
        Rebuild from these modes only, numbered from 1.
    source
        Where the sketch's source is now, if it has moved and rebuilding needs it.
    json
        Print one JSON object on stdout.
    """
    from ensketch.reporting import netcdf
    from ensketch.sketch.format import open_sketch

    collector.resume()
    sketch = open_sketch(store)
    analyses = {word: each for each in catalogue() for word in (each.name, each.command)}
    asked = [name for name in sketch.results if name not in analyses or analyses[name].in_run]
    if result is None and len(asked) == 1:
        (result,) = asked
    name = analyses[result].name if result in analyses else result
    if name is None or name not in sketch.results:
        held = ", ".join(sketch.results) or "none"
        raise InputError(f"Name the result to export; those in {store} are: {held}.")
    rebuilding = reconstruction or modes is not None
    file = netcdf.checked_file(out or f"{result}{'_reconstruction' * rebuilding}.nc")
    found = sketch.load(name)
    if rebuilding:
        if name not in analyses or (rebuild := analyses[name].rebuild) is None:
            able = ", ".join(each.command for each in catalogue() if each.rebuild)
            raise InputError(f"Fields can be rebuilt from {able}, and not from {result}.")
        found = rebuild(found, sketch, modes, source)
    written = netcdf.export(found, file)
    Computing(json=json).show({"export": str(written)}, f"Export: {written}")
