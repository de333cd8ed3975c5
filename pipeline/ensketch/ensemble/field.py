"""One variable's part of the state vector: its grid, weights and mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.matrix import Columns
from ensketch.ensemble.grid import Grid
from ensketch.ensemble.outlines import Outlines

_OUTLINES = ["cell_north", "cell_east"]


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    grid: Grid
    attrs: Mapping[str, str]
    weights: NDArray[np.float64]
    """What multiplies each cell's values, scaling included. Broadcasts to the grid."""
    weighting: str
    used: NDArray[np.bool_]
    """Broadcasts to the grid."""
    fill: NDArray[np.float64] | None = None
    outlines: Outlines | None = None
    """Of the cells, if data is remapped to them."""

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.broadcast_to(self.used, self.grid.shape)

    @property
    def n_used(self) -> int:
        return int(self.used.sum()) * (self.grid.size // self.used.size)

    def columns(self, offset: int) -> Columns:
        return Columns(self.grid.shape, offset, np.where(self.used, self.weights, 0), self.fill)

    def to_dataset(self) -> xr.Dataset:
        arrays = {"cell_weight": self.weights, "cell_used": self.used, "cell_fill": self.fill}
        dims = np.array(self.grid.dims, object)
        variables = {
            key: xr.Variable(tuple(dims[np.greater(array.shape, 1)]), array.squeeze())
            for key, array in arrays.items()
            if array is not None
        }
        if self.outlines:
            variables |= zip(_OUTLINES, (self.outlines.north, self.outlines.east), strict=True)
        facts = {"name": self.name, "weighting": self.weighting, "origin": self.grid.origin}
        shape = {"dims": list(self.grid.dims), "shape": list(self.grid.shape)}
        return xr.Dataset(
            variables, self.grid.coords, {**facts, **shape, "attrs": dict(self.attrs)}
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        facts = dataset.attrs
        coords = {str(name): dataset.variables[name].to_base_variable() for name in dataset.coords}
        grid = Grid(tuple(facts["dims"]), tuple(facts["shape"]), coords, facts["origin"])
        stored = {name: dataset.variables[name] for name in dataset.data_vars}
        outlines = Outlines(*map(stored.pop, _OUTLINES)) if _OUTLINES[0] in stored else None
        arrays = {name: grid.spread(each) for name, each in stored.items()}
        weights, used, fill = arrays["cell_weight"], arrays["cell_used"], arrays.get("cell_fill")
        name, attrs, weighting = facts["name"], facts["attrs"], facts["weighting"]
        return cls(name, grid, attrs, weights, weighting, used, fill, outlines)


def split_cells(fields: Sequence[Field], values: Array) -> list[Array]:
    """(…, all cells) as (…, *grid) for each field."""
    spans = pairwise(accumulate((field.grid.size for field in fields), initial=0))
    return [
        values[..., low:high].reshape(*values.shape[:-1], *field.grid.shape)
        for field, (low, high) in zip(fields, spans, strict=True)
    ]


def flat_mask(fields: Sequence[Field]) -> NDArray[np.bool_]:
    return np.concatenate([field.mask.ravel() for field in fields])


def flat_weights(fields: Sequence[Field]) -> NDArray[np.float64]:
    """What multiplies each column of X; zero where a cell is not in use."""
    return np.concatenate([field.columns(0).weights_in(()) for field in fields])


def on_grids(
    fields: Sequence[Field], values: Array, name: str, dim: str, with_units: bool = True
) -> dict[str, xr.DataArray]:
    """Rows over all cells as maps, NaN where masked: `name`, or `name_<variable>` for several."""
    maps = {}
    clashing = _clashing_names(fields)
    for field, part in zip(fields, split_cells(fields, values), strict=True):
        attrs = {"long_name": field.attrs.get("long_name", field.name), "variable": field.name}
        if with_units and "units" in field.attrs:
            attrs["units"] = field.attrs["units"]
        own = {key: f"{key}_{field.name}" for key in (*clashing, dim, "sample")}
        dims = (dim, *(own.get(key, key) for key in field.grid.dims))
        coords = {
            own.get(key, key): xr.Variable(
                [own.get(str(d), d) for d in item.dims], item.data, item.attrs
            )
            for key, item in field.grid.coords.items()
        }
        key = name if len(fields) == 1 else f"{name}_{field.name}"
        maps[key] = xr.DataArray(np.where(field.used, part, np.nan), coords, dims, key, attrs)
    return maps


def _clashing_names(fields: Sequence[Field]) -> set[str]:
    """Names that mean different things on different variables' grids."""
    first: dict[str, tuple[int | None, xr.Variable]] = {}
    clashing = set()
    for grid in (field.grid for field in fields):
        sizes = grid.sizes
        for name in {*grid.dims, *grid.coords}:
            size, values = sizes.get(name), grid.coords.get(name, xr.Variable((), 0))
            known_size, known = first.setdefault(name, (size, values))
            if size != known_size or not values.equals(known):
                clashing.add(name)
    return clashing
