"""UGRID meshes: faces that list their nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.conventions import plain_values, role_of
from ensketch.ensemble.geometry.sphere import Floats, polygons, radians
from ensketch_storage.errors import InputError
from ensketch_storage.source import Source, Variable


@dataclass(frozen=True, eq=False)
class Mesh:
    name: str
    face_dim: str
    table: Variable
    """Each face's nodes."""
    north: Variable
    east: Variable
    on_sphere: bool

    @cached_property
    def _nodes(self) -> NDArray[np.intp]:
        """Faces × corners, counted from 0, and −1 where a face has fewer."""
        table = plain_values(self.table).astype(np.float64)
        table = table if self.table.dims[0] == self.face_dim else table.T
        count = self.north.shape[0]
        table -= float(self.table.attrs.get("start_index", (table == count).any()))
        nodes = np.where((table >= 0) & (table < count), table, -1).astype(np.intp)
        if (nodes[:, :3] < 0).any():
            raise InputError(
                f"{self.table.name} names nodes that {self.name} lacks, so its areas are unknown; "
                "pass them as weights, or weights=None (--weights none)."
            )
        return nodes

    @cached_property
    def faces(self) -> tuple[Floats, Floats]:
        """The faces' areas, and their middles as unit vectors."""
        return polygons(*self.corners())

    def corners(self) -> tuple[Floats, Floats]:
        """The latitudes and longitudes of each face's nodes, padded with NaN."""
        if self.on_sphere:
            y, x = (radians(plain_values(v), v.text("units")) for v in (self.north, self.east))
        else:  # a plane is a small enough piece of a sphere
            plane = np.array([plain_values(self.north), plain_values(self.east)], np.float64)
            plane -= np.nanmean(plane, axis=1, keepdims=True)
            y, x = 1e-3 * plane / np.nanmax(np.abs(plane))
        return np.append(y, np.nan)[self._nodes], np.append(x, np.nan)[self._nodes]

    def areas(self, dim: str) -> Floats:
        """Of the faces, or of the nodes, each of which has an equal part of each of its faces."""
        if dim == self.face_dim:
            return self.faces[0]
        real = self._nodes >= 0
        corners = real.sum(axis=1)
        parts = np.repeat(self.faces[0] / corners, corners)
        return np.bincount(self._nodes[real], parts, self.north.shape[0]).astype(np.float64)


def mesh_on(source: Source, dims: tuple[str, ...]) -> tuple[Mesh, str] | None:
    """The mesh whose faces or nodes lie along one of `dims`, and that dimension."""
    variables = source.variables
    for each in variables.values():
        table = variables.get(each.text("face_node_connectivity"))
        axes = [variables[name] for name in each.linked("node_coordinates") if name in variables]
        if table is None or len(table.dims) != 2 or len(axes) < 2:
            continue
        roles = {role_of(axis.name, source): axis for axis in axes}
        north, east = roles.get("lat", axes[1]), roles.get("lon", axes[0])
        on_sphere = "lat" in roles or north.text("units").startswith("deg")
        face_dim = each.text("face_dimension") or table.dims[0]
        for dim in (face_dim, *north.dims):
            if dim in dims:
                return Mesh(each.name, face_dim, table, north, east, on_sphere), dim
    return None
