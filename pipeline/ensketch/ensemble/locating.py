"""Where the cells lie, in a file that marks no latitude and longitude for them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ensketch.ensemble.conventions import plain_values, role_of
from ensketch.ensemble.geometry import healpix
from ensketch.ensemble.geometry.sphere import Floats, angles
from ensketch.ensemble.measures import is_healpix
from ensketch.ensemble.mesh import mesh_on
from ensketch_storage.errors import InputError
from ensketch_storage.objects import from_array
from ensketch_storage.source import Source, Variable

_STEMS = ("latitude", "longitude"), ("lat", "lon"), ("lat", "long"), ("gphi", "glam")
_MPAS = re.compile(r"(lat|lon)(Cell|Vertex|Edge)")  # in radians, often without saying so
_MARKS = ("latitude", "degrees_north"), ("longitude", "degrees_east")


def located(source: Source, variable: Variable, dims: Sequence[str]) -> Source:
    """The source with a latitude and a longitude on `dims` marked or added, if it has the means."""
    pair = (
        _by_name(source, variable, dims)
        or _of_mesh(source, dims)
        or _gathered(source, variable, dims)
        or _of_healpix(source, variable, dims)
    )
    marked = {}
    for each, (name, units) in zip(pair, _MARKS, strict=False):
        own = {"units": "radians" if _MPAS.fullmatch(each.name) else units, **each.attrs}
        marked[each.name] = replace(each, attrs=own | {"standard_name": name})
    return replace(source, variables={**source.variables, **marked})


def _by_name(source: Source, variable: Variable, dims: Sequence[str]) -> list[Variable]:
    """Two angles whose names differ as "lat" does from "lon"."""
    angles = {
        name.lower(): each
        for name, each in source.variables.items()
        if each is not variable
        and each.dims
        and set(each.dims) <= set(dims)
        and each.dtype.kind == "f"
        and each.text("units").lower()[:3] in ("", "deg", "rad")
        and not each.text("standard_name")
        and not name.startswith("rl")  # about a rotated pole
    }
    for name, each in angles.items():
        for north, east in _STEMS:
            if north in name and (other := angles.get(name.replace(north, east))):
                return [each, other]
    return []


def _along(dim: str, lat: Floats, lon: Floats) -> list[Variable]:
    return [
        replace(from_array(values, name).variables["data"], name=f"{dim}_{name}", dims=(dim,))
        for name, values in (("lat", lat), ("lon", lon))
    ]


def _of_mesh(source: Source, dims: Sequence[str]) -> list[Variable]:
    found = mesh_on(source, tuple(dims))
    if found is None or not found[0].on_sphere:
        return []
    mesh, dim = found
    if dim != mesh.face_dim:
        return [mesh.north, mesh.east]
    try:
        middles = mesh.faces[1]
    except InputError:  # which stops the run only if the areas are wanted
        return []
    return _along(dim, *map(np.degrees, angles(middles)))


def _gathered(source: Source, variable: Variable, dims: Sequence[str]) -> list[Variable]:
    """For a list that CF's `compress` draws from a grid, or CDO's form of a reduced grid."""
    variables = source.variables
    for dim in dims:
        full = variables[dim].text("compress").split() if dim in variables else []
        axes = {role_of(name, source): variables[name] for name in full if name in variables}
        if len(full) == 2 and axes.keys() == {"lat", "lon"}:
            cells = plain_values(variables[dim]).astype(np.intp)
            at = dict(zip(full, np.divmod(cells, variables[full[1]].shape[0]), strict=True))
            pair = axes["lat"], axes["lon"]
            return _along(dim, *(plain_values(v).take(at[v.name], mode="clip") for v in pair))
    rings = variables.get(variable.text("CDI_grid_latitudes"))
    points = variables.get(variable.text("CDI_grid_reduced_points"))
    if rings and points and variable.dims[-1] in dims and points.values.sum() == variable.shape[-1]:
        lon = np.concatenate([np.arange(count) * 360 / count for count in points.values])
        return _along(variable.dims[-1], np.repeat(plain_values(rings), points.values), lon)
    return []


def _of_healpix(source: Source, variable: Variable, dims: Sequence[str]) -> list[Variable]:
    """From a grid mapping as CF writes it, or as the DKRZ's catalogues do."""
    if (mapping := next(filter(is_healpix, source.variables.values()), None)) is None:
        return []
    attrs = mapping.attrs
    side = int(attrs.get("healpix_nside", 2 ** int(attrs.get("refinement_level", 0))))
    order = mapping.text("indexing_scheme") or mapping.text("healpix_order")
    if order not in ("nest", "nested", "ring"):
        return []
    for dim in reversed(dims):
        numbers = [
            each
            for each in source.variables.values()
            if each.dims == (dim,)
            and (each.text("standard_name") == "healpix_index" or each.name in ("cell", "cells"))
        ]
        cells = plain_values(numbers[0]).astype(np.int64) if numbers else None
        size, count = variable.sizes[dim], 12 * side**2
        if size == count and (cells is None or (cells[1:] > cells[:-1]).all()):
            return _along(dim, *_all_centres(side, order != "ring"))
        if cells is not None and cells.min() >= 0 and cells.max() < count:
            return _along(dim, *healpix.centres(cells, side, order != "ring"))
    return []


@lru_cache(1)
def _all_centres(side: int, nested: bool) -> tuple[Floats, Floats]:
    """All latitudes and longitudes. Cached, since each file of a run asks again."""
    return healpix.centres(np.arange(12 * side**2), side, nested)
