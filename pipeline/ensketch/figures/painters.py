"""How one pattern is drawn, which depends on its grid."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from ensketch.array_types import Array
from ensketch.ensemble.geometry.sphere import in_radians
from ensketch.figures.overlays import Lattice, dots
from ensketch.figures.raster import cells_under_pixels, pixels_of
from ensketch.figures.sheet import BLUE, GREY, caption, literal
from ensketch.figures.timeline import as_numbers
from ensketch.figures.views import Discs, Plate, View, choose_view, finish_map

NO_DATA = "#C9C9C9"
COLOURS = colormaps["RdBu_r"].with_extremes(bad=NO_DATA)

_MOST_STATIONS = 1000
_MOST_BARS = 24


@dataclass(frozen=True)
class Painter:
    paint: Callable[[Axes, Array, Normalize], None]
    stipple: Callable[[Axes, Array], None]
    """Marks the cells that are true."""
    shape: float
    """Height over width."""
    coloured: bool = True
    title_height: float | None = None
    """None has matplotlib seek one that clears the axes' offsets, which is slow."""


def position(patterns: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The cells' longitude and latitude, if they vary in both."""
    found = {each.attrs.get("standard_name"): each for each in patterns.coords.values()}
    lon, lat = found.get("longitude"), found.get("latitude")
    if lon is None or lat is None or not (lon.ndim and lat.ndim):
        return None
    lon, lat = _in_degrees(lon), _in_degrees(lat)
    return (lon, lat) if (np.abs(lat) <= 90).any() and (np.abs(lon) <= 720).any() else None


def _in_degrees(angle: xr.DataArray) -> xr.DataArray:
    units = angle.attrs.get("units", "")
    return angle.copy(data=np.degrees(angle.values)) if in_radians(units) else angle


def painter_for(patterns: xr.DataArray) -> Painter:
    """`patterns` has one dimension of panels, then at most two of cells."""
    grid = patterns[0]
    if place := position(grid):
        return _on_sphere(patterns, *place)
    return _on_plane(grid) if grid.ndim == 2 else _on_line(grid)


def _on_sphere(patterns: xr.DataArray, east: xr.DataArray, north: xr.DataArray) -> Painter:
    lon, lat = (each.variable.set_dims(patterns[0].sizes).values for each in (east, north))
    known = (np.abs(lat) <= 90.01) & (np.abs(lon) <= 720)
    lon, lat = (np.where(known, each.astype(float), np.nan) for each in (lon, lat))
    active = (np.abs(patterns.values) > 0).any(axis=0)
    view = choose_view(lon[known], lat[known], active[known])
    rectilinear = lon.ndim == 2 and east.ndim == north.ndim == 1 and known.all()

    lattice = None
    if isinstance(view, Plate) and rectilinear:
        given = east.values.astype(float)
        x = np.unwrap(given, period=360)
        if not _ordered(x):
            x, _ = view.to_page(given, north.values)
        columns, rows = np.argsort(x), np.argsort(north.values)
        columns = columns[x[columns] - x.min() < 360 - 1e-4]  # a meridian that comes round again
        across, up = _edges(x[columns]), _edges(north.values[rows]).clip(-90, 90)
        view = Plate((across[0], across[-1], up[0], up[-1]))
        numbers = np.arange(lon.size).reshape(lon.shape)
        under = (numbers.T if patterns.dims[1] == east.dims[0] else numbers)[np.ix_(rows, columns)]
        lattice = Lattice(x[columns], north.values[rows], under)

        def cells(axes: Axes, values: Array, norm: Normalize) -> None:
            axes.pcolorfast(across, up, values.ravel()[under], cmap=COLOURS, norm=norm)

    elif lon.ndim == 1 and len(lon) <= _MOST_STATIONS:
        view = _padded(view, 0.06)

        def cells(axes: Axes, values: Array, norm: Normalize) -> None:
            size = np.clip(6000 / len(values), 10, 60)
            style: dict[str, Any] = {"edgecolors": GREY, "linewidths": 0.4, "plotnonfinite": True}
            axes.scatter(*view.to_page(lon, lat), size, values, cmap=COLOURS, norm=norm, **style)

    else:
        view = _padded(view, 0.5 / lon.size**0.5)
        under = cells_under_pixels(lon, lat, view, np.isnan(patterns.values).all(axis=0))
        page_x, page_y = pixels_of(view)
        lattice = Lattice(page_x[0], page_y[:, 0], under)

        def cells(axes: Axes, values: Array, norm: Normalize) -> None:
            image = COLOURS(norm(np.ma.masked_invalid(values.ravel()[under])), bytes=True)
            image[under < 0] = 255
            if isinstance(view, Discs):  # an ocean grid ends at Antarctica's coast
                image[under == -1] = COLOURS(np.nan, bytes=True)
            axes.imshow(image, origin="lower", extent=view.extent)

    def paint(axes: Axes, values: Array, norm: Normalize) -> None:
        cells(axes, values, norm)
        if lattice:
            lattice.contour(axes, values, norm)
        finish_map(axes, view)

    left, right, bottom, top = view.extent
    shape = (top - bottom) * view.stretch / (right - left)

    def stipple(axes: Axes, significant: Array) -> None:
        if lattice:
            lattice.stipple(axes, significant, shape)
        else:
            dots(axes, *view.to_page(lon[significant], lat[significant]), size=2.5)

    return Painter(paint, stipple, shape, title_height=1)


def _padded(view: View, share: float) -> View:
    """The view, widened to show the outer halves of the outermost cells."""
    if not isinstance(view, Plate):
        return view
    west, east, south, north = view.extent
    margin = share * max(east - west, north - south) or 1
    side = min(margin, (360 - (east - west)) / 2)
    return Plate((west - side, east + side, max(south - margin, -90), min(north + margin, 90)))


def _ordered(values: Array) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def _edges(centres: Array) -> Array:
    middles = (centres[1:] + centres[:-1]) / 2
    return np.asarray(np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]])


def _axis(grid: xr.DataArray, dim: Hashable) -> tuple[Array, str]:
    values, label = as_numbers(grid[dim])
    return (values, label) if _ordered(values) else (np.arange(len(values)), literal(dim))


def _downward(coordinate: xr.DataArray) -> bool:
    pressure = coordinate.attrs.get("units") in ("Pa", "hPa", "mb", "mbar", "millibar", "millibars")
    return pressure or coordinate.attrs.get("positive") == "down"


def _on_plane(grid: xr.DataArray) -> Painter:
    turned = _downward(grid[grid.dims[1]])
    vertical, horizontal = grid.dims[::-1] if turned else grid.dims
    (x, x_label), (y, y_label) = _axis(grid, horizontal), _axis(grid, vertical)

    def paint(axes: Axes, values: Array, norm: Normalize) -> None:
        values = values.T if turned else values
        axes.pcolormesh(x, y, values, cmap=COLOURS, norm=norm, rasterized=True)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.yaxis.set_inverted(_downward(grid[vertical]))

    def stipple(axes: Axes, significant: Array) -> None:
        numbers = np.arange(grid.size).reshape(grid.shape)
        cells = (numbers.T if turned else numbers)[np.ix_(np.argsort(y), np.argsort(x))]
        Lattice(np.sort(x), np.sort(y), cells).stipple(axes, significant, 0.7)

    return Painter(paint, stipple, 0.7)


def _on_line(grid: xr.DataArray) -> Painter:
    coordinate = grid[grid.dims[0]] if grid.ndim else xr.DataArray([""], name="")
    x, label = _axis(grid, grid.dims[0]) if grid.ndim else (np.zeros(1), "")
    named = coordinate.dtype.kind in "UST" and len(x) <= _MOST_BARS

    def paint(axes: Axes, values: Array, norm: Normalize) -> None:
        axes.axhline(0, color=GREY, lw=0.6)
        if named:
            axes.bar(x, values, color=BLUE)
            axes.set_xticks(x, list(map(literal, coordinate.values)), rotation=45, ha="right")
        else:
            axes.plot(x, values, color=BLUE, lw=1, marker="." if len(x) <= 60 else "")
        caption(axes, "", label, literal(grid.attrs.get("units", "")))

    def stipple(axes: Axes, significant: Array) -> None:
        marked = x[np.ravel(significant)]
        dots(axes, marked, np.zeros(len(marked)), size=3.5)

    return Painter(paint, stipple, 0.65, coloured=False)
