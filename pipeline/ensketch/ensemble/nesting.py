"""A file with groups, seen from the group that holds the wanted variables."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ensketch.ensemble.conventions import data_variables, has_samples
from ensketch_storage.errors import InputError
from ensketch_storage.source import LINKS, Source, Variable


def in_group(source: Source, wanted: Sequence[str]) -> Source:
    """The source with the variables of one group and its ancestors, under their short names.

    `wanted` may hold paths, such as "forecast/tas", which the result then answers to as well.
    """
    if source.groups is None:
        return source
    if all(name in source.variables for name in wanted) and (wanted or _fields(source, True)):
        return source
    groups = {"": source, **source.groups()}
    homes = {name: _home(name, groups) for name in wanted}
    paths = {path for path in homes.values() if path is not None} if wanted else _with_data(groups)
    variables: dict[str, Variable] = {}
    attrs: dict[str, object] = {}
    for path in sorted(paths):
        view = _view(path, groups)
        attrs |= view.attrs
        variables |= view.variables
    for name, home in homes.items():
        if home is not None:
            view, short = _view(home, groups), posixpath.basename(name)
            own = {key: view.variables.get(key) for key in (short, *view.variables[short].dims)}
            if any(_origin(each) != _origin(variables.get(key)) for key, each in own.items()):
                raise InputError(
                    f"{', '.join(wanted)} lie in groups of {source.name} that use the same names "
                    "for different things; take them one at a time."
                )
            variables[name] = variables[short]
    if not variables:  # so that an error can say what there is
        variables = {k: v for group in groups.values() for k, v in group.variables.items()}
    return replace(source, variables=variables, attrs=attrs or source.attrs, groups=None)


def _origin(variable: Variable | None) -> object:
    return variable and variable.load


def _fields(source: Source, sampled: bool) -> list[str]:
    """The variables that could be projected; if `sampled`, those with times or members."""
    return [
        name
        for name in data_variables(source)
        if len(source.variables[name].dims) > 1 and (not sampled or has_samples(name, source))
    ]


def _with_data(groups: Mapping[str, Source]) -> set[str]:
    for sampled in (True, False):
        found = [
            (path, name)
            for path, group in groups.items()
            for name in _fields(_view(path, groups), sampled)
            if name in group.variables
        ]
        if len(paths := {path for path, _ in found}) > 1:
            raise _choice(groups[""], [posixpath.join(*pair) for pair in found])
        if paths:
            return paths
    return {""}


def _home(name: str, groups: Mapping[str, Source]) -> str | None:
    """The path of the group that holds this variable, if any does."""
    folder, short = posixpath.split(name)
    homes = [path for path, group in groups.items() if short in group.variables]
    if folder:
        homes = [path for path in homes if path == folder.strip("/")]
    if len(homes) > 1 and homes[0]:
        raise _choice(groups[""], [f"{path}/{short}" for path in homes])
    return homes[0] if homes else None


def _choice(source: Source, names: Sequence[str]) -> InputError:
    return InputError(
        f"{source.name} holds variables in several groups ({', '.join(names)}); choose with "
        f'var="{names[0]}" (--var {names[0]}).'
    )


def _view(path: str, groups: Mapping[str, Source]) -> Source:
    """The nearest variable of each name, as CF searches, and those that attributes point to."""
    lineage = [each for each in sorted(groups) if f"{path}/".startswith(f"{each}/") or not each]
    variables: dict[str, Variable] = {}
    sizes: dict[str, int] = {}
    for home in reversed(lineage):
        for name, each in groups[home].variables.items():
            own = each.sizes
            fits = home == path or all(sizes.get(dim, size) == size for dim, size in own.items())
            if name not in variables and fits:
                sizes = own | sizes
                variables |= _with_links(each, home, groups, variables)
    attrs = {key: value for home in lineage for key, value in groups[home].attrs.items()}
    return replace(groups[""], variables=variables, attrs=attrs)


def _with_links(
    variable: Variable, home: str, groups: Mapping[str, Source], known: Mapping[str, Variable]
) -> dict[str, Variable]:
    """The variable, with short names for paths in its attributes, and what those point to."""
    found, attrs = {}, dict(variable.attrs)
    for link in LINKS:
        for target in (word for word in variable.linked(link) if "/" in word):
            folder, short = posixpath.split(posixpath.normpath(posixpath.join("/", home, target)))
            group = groups.get(folder.strip("/"))
            if group and short in group.variables:
                attrs[link] = str(attrs[link]).replace(target, short)
                if short not in known:
                    found[short] = group.variables[short]
    return {variable.name: replace(variable, attrs=attrs), **found}
