"""What each dimension of a variable holds: samples, space or levels."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ensketch.ensemble.conventions import SAMPLE_ROLES, holds_dates, role_of
from ensketch.ensemble.dating import dates_along
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.positions import moves_along
from ensketch.ensemble.spellings import span_of
from ensketch.ensemble.times import read_clock
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable

Roles = Mapping[str, str | None]

_ACROSS = re.compile(
    r"(.*_|n|r|num)?(lat(itude)?|lon(g|gitude)?|[xy]|row|col(umn)?|cell|node|edge|vertex|vertices"
    r"|face|tile|elem(ent)?|point|pixel|station|site|location|region|basin|grid(cell|point)?|space"
    r"|feature|component|pc|eof)s?(_.*|\d+|dim|axis.*|[tuvwcghq])?|n?[ij](_.*|dim|\d*)"
    r"|(phony_)?dim_?\d+|values|modes?|width|nf|rgrid|nod2|(xi|eta)_.*|(south_north|west_east).*"
    r"|(north|east)ing|phi|l(a?nd)(grid|points?)?"
)
_UPWARD = re.compile(
    r".*(lev|layer|depth|height|soil|sigma|hybrid|isobaric|pressure).*|n?lay|pres"
    r"|n?[zkp][tlwicf]?\d*(_.*|dim|axis.*)?|(s|st|sw|lv)_.*|alt(itude)?|bottom_top.*|p(full|half)"
    r"|theta|radius"
)
_DISTANCE_OR_PRESSURE = re.compile(
    r"(?i)[ck]?m|(centi|kilo)?met(er|re)s?|[hk]?pa|(m|milli|d|deci)b(ars?)?|deg.*|rad(ians?)?"
)


def roles_of(source: Source, variable: Variable) -> dict[str, str | None]:
    """The role of each of the variable's dimensions, in the light of its other coordinates."""
    roles = {dim: role_of(dim, source) for dim in variable.dims}
    for dim, role in roles.items():
        own = source.variables.get(dim)
        if role == "member" and moves_along(source, dim):
            roles[dim] = None
        elif role == "time" and own and _is_duration(own):
            others = {each for name, each in roles.items() if name != dim}
            roles[dim] = "lead" if others & {"time", "init"} and "lead" not in others else role
    if not {"time", "init"} & set(roles.values()):
        for dim in (dim for dim, role in roles.items() if not (role or _place(dim, source))):
            dates = dates_along(source, variable, dim)
            clock = dates and read_clock(dates, source.name)
            if clock and (np.diff(clock.keys) > 0).all():
                return roles | {dim: "time"}
    return roles


def _is_duration(variable: Variable) -> bool:
    return variable.dtype.kind == "m" or (
        not holds_dates(variable) and span_of(variable.text("units")) is not None
    )


def sample_dims(
    source: Source, variable: Variable, roles: Roles, given: Sequence[str], alone: bool
) -> list[str]:
    """The dimensions that hold samples. `alone`: no other source holds this variable."""
    dims = variable.dims
    if given:
        found = []
        for wanted in given:
            alike = [dim for dim in dims if roles[dim] == wanted and dim not in given]
            found += [wanted] if wanted in dims else alike
            in_files = wanted == "member" or (
                wanted in source.variables and not source.variables[wanted].dims
            )
            if not (wanted in dims or alike or in_files):
                raise InputError(
                    f"{variable.name} in {source.name} has no dimension {wanted!r}; "
                    f"it has {', '.join(dims)}."
                )
        return found
    if found := [dim for dim in dims if roles[dim] in SAMPLE_ROLES]:
        return found
    if roles[dims[0]] is None and ((alone and len(dims) == 2) or dims[0] == "dim_0"):
        return [dims[0]]
    if len(dims) > 2 and roles[dims[0]] is None:
        raise InputError(
            f"Cannot tell which dimensions of {variable.name} in {source.name} hold samples "
            f"({', '.join(dims)}); name them, as in {as_option(dims[:1])}."
        )
    return []


def require_placed(name: str, grid: Grid, sources: Sequence[Source], mapped: bool) -> None:
    """Raise if a dimension beside the space and levels of variable `name` might hold samples.

    `mapped`: the grid comes without its horizontal dimensions.
    """
    source = next(each for each in sources if name in each.variables)
    places = {dim: _place(dim, source) for dim in grid.dims}
    sizes = grid.sizes
    long = [dim for dim in grid.dims if sizes[dim] > 1]
    unknown = [dim for dim in long if not places[dim]]
    if len(long) < 2 and not mapped:  # the columns of a table
        return
    if not mapped and "across" not in places.values():  # two bare axes may be a map under any names
        bare = [dim for dim in unknown[-2:] if dim not in source.variables]
        unknown = [dim for dim in unknown if dim not in bare]
    if unknown:
        roles = roles_of(source, source.variables[name])
        sampled = [dim for dim, role in roles.items() if role in SAMPLE_ROLES]
        raise InputError(
            f"Cannot tell what the dimension {unknown[0]!r} of {name} in {source.name} is. If it "
            f"holds samples, pass {as_option([unknown[0], *sampled])}; if it is part of each "
            f"sample, pass {as_option(sampled or ['member'])}."
        )


def _place(dim: str, source: Source) -> str | None:
    """For a dimension of a map or a list of places "across", for levels "up", else None."""
    role, own = role_of(dim, source), source.variables.get(dim)
    axis = own.text("axis") if own else ""
    if role == "level" or (own and (own.text("positive") or own.text("formula_terms"))):
        return "up"
    if role in ("lat", "lon") or axis.upper() in ("X", "Y") or (own and own.text("compress")):
        return "across"
    if any(
        dim in each.dims and role_of(key, source) in ("lat", "lon")
        for key, each in source.variables.items()
    ) or _ACROSS.fullmatch(dim.lower()):
        return "across"
    # A coordinate beside the dimension may tell, as the thicknesses of ice categories do.
    units = [each.text("units") for each in source.variables.values() if each.dims == (dim,)]
    upward = _UPWARD.fullmatch(dim.lower()) or any(map(_DISTANCE_OR_PRESSURE.fullmatch, units))
    return "up" if upward else None


def as_option(dims: Sequence[str]) -> str:
    return f'sample_dims="{",".join(dims)}" (--sample-dims {",".join(dims)})'
