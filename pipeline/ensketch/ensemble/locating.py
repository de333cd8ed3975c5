"""Where the cells lie, in a file that marks no latitude and longitude for them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ensketch.ensemble.conventions import plain_values
from ensketch.ensemble.mesh import mesh_on
from ensketch.kernels import healpix
from ensketch.kernels.sphere import Floats
from ensketch_storage.objects import from_array
from ensketch_storage.source import Source, Variable

_STEMS = ("latitude", "longitude"), ("lat", "lon"), ("lat", "long"), ("gphi", "glam")
_MPAS = re.compile(r"(lat|lon)(Cell|Vertex|Edge)")  # in radians, often without saying so
_MARKS = ("latitude", "degrees_north"), ("longitude", "degrees_east")


def located(source: Source, variable: Variable, dims: Sequence[str]) -> Source:
    """The source with a latitude and a longitude on `dims` marked or added, if it has the means."""
    pair = _by_name(source, variable, dims) or _of_mesh(source, dims)
    marked = {}
    for each, (name, units) in zip(
        pair or _of_healpix(source, variable, dims), _MARKS, strict=False
    ):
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
    x, y, z = mesh.faces[1].T
    return _along(dim, np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)))


def _of_healpix(source: Source, variable: Variable, dims: Sequence[str]) -> list[Variable]:
    """From a grid mapping as CF writes it, or as the DKRZ's catalogues do."""
    maps = (v for v in source.variables.values() if v.text("grid_mapping_name") == "healpix")
    if (mapping := next(maps, None)) is None:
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
        if numbers:
            cells = plain_values(numbers[0]).astype(np.int64)
            if cells.min() >= 0 and cells.max() < 12 * side**2:
                return _along(dim, *healpix.centres(cells, side, order != "ring"))
        elif variable.shape[variable.dims.index(dim)] == 12 * side**2:
            return _along(dim, *_all_centres(side, order != "ring"))
    return []


@lru_cache(1)
def _all_centres(side: int, nested: bool) -> tuple[Floats, Floats]:
    """Kept, since each file of a run asks again."""
    return healpix.centres(np.arange(12 * side**2), side, nested)
