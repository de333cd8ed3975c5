"""What each dimension of a variable holds: samples, space or levels."""

import re
from collections.abc import Sequence

from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.grid import Grid
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source

_ACROSS = re.compile(
    r"(.*_|n|r|num)?(lat(itude)?|lon(g|gitude)?|[xyij]|row|col(umn)?|cell|node|edge|vertex|vertices"
    r"|face|tile|elem(ent)?|point|pixel|station|site|location|region|basin|grid(cell|point)?|space"
    r"|value|feature|component|pc|eof|mode|dim|height|width)s?(_.*|\d+|dim|[tuvwcghq])?"
    r"|nf|rgrid|nod2|(xi|eta)_.*|(south_north|west_east).*|(north|east)ing|(land|lnd).*"
)
_UPWARD = re.compile(
    r".*(lev|lay|depth|height|soil|sigma|hybrid|isobaric|pres).*"
    r"|n?[zkp][tlwicf]?\d*(_.*|dim)?|(s|st|sw|lv)_.*|alt(itude)?|bottom_top.*|p(full|half)"
)
_DISTANCE_OR_PRESSURE = re.compile(
    r"(?i)[ck]?m|(centi|kilo)?met(er|re)s?|[hk]?pa|(m|milli|d|deci)b(ars?)?|deg.*|rad(ians?)?"
)


def require_placed(name: str, grid: Grid, sources: Sequence[Source]) -> None:
    """Raise if a dimension beside the space and levels of variable `name` might hold samples."""
    source = next(each for each in sources if name in each.variables)
    places = {dim: _place(dim, source) for dim in grid.dims}
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    long = [dim for dim in grid.dims if sizes[dim] > 1]
    unknown = [dim for dim in long if not places[dim]]
    if len(long) < 2:  # the columns of a table
        return
    if "across" not in places.values():  # two bare axes may be a map under any names
        bare = [dim for dim in unknown[-2:] if dim not in source.variables]
        unknown = [dim for dim in unknown if dim not in bare]
    if unknown:
        sampled = [dim for dim in source.variables[name].dims if dim not in (*sizes, *grid.coords)]
        raise InputError(
            f"Cannot tell what the dimension {unknown[0]!r} of {name} in {source.name} is. If it "
            f"holds samples, pass {as_option([unknown[0], *sampled])}; if it is part of each "
            f"sample, pass {as_option(sampled or ['member'])}."
        )


def _place(dim: str, source: Source) -> str | None:
    """For a dimension of a map or a list of places "across", for levels "up", else None."""
    role, own = role_of(dim, source), source.variables.get(dim)
    axis, units = (own.text(key) if own else "" for key in ("axis", "units"))
    if role == "level" or (own and (own.text("positive") or own.text("formula_terms"))):
        return "up"
    if role in ("lat", "lon") or axis.upper() in ("X", "Y") or (own and own.text("compress")):
        return "across"
    if any(
        dim in each.dims and role_of(key, source) in ("lat", "lon")
        for key, each in source.variables.items()
    ) or _ACROSS.fullmatch(dim.lower()):
        return "across"
    return (
        "up" if _UPWARD.fullmatch(dim.lower()) or _DISTANCE_OR_PRESSURE.fullmatch(units) else None
    )


def as_option(dims: Sequence[str]) -> str:
    return f'sample_dims="{",".join(dims)}" (--sample-dims {",".join(dims)})'
