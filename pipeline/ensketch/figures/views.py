"""The sphere on a page: a longitude–latitude view, or discs around the poles."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array
from ensketch.figures.sheet import GREY

_POLAR_FROM = 15  # degrees: data that circles a pole and stays beyond this gets a disc
_DISC_SPACING = 2.1


@dataclass(frozen=True)
class Plate:
    """Longitude against latitude, true to shape at its middle latitude."""

    extent: tuple[float, float, float, float]

    @property
    def stretch(self) -> float:
        return float(1 / np.cos(np.radians(np.clip(np.mean(self.extent[2:]), -70, 70))))

    def to_page(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        west = np.mean(self.extent[:2]) - 180
        return (lon - west) % 360 + west, lat

    def to_sphere(self, x: Array, y: Array) -> tuple[Array, Array]:
        return x, y

    def lines(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        """Lines between 180°W and 180°E, repeated for each turn of the Earth that is in view."""
        first, last = (int((edge + 180) // 360) for edge in self.extent[:2])
        turns = range(first, last + 1)
        return np.concatenate([lon + 360 * turn for turn in turns]), np.tile(lat, len(turns))

    def frame(self, axes: Axes) -> None:
        west, east, south, north = self.extent
        for axis, span, wide in ((axes.xaxis, east - west, 90), (axes.yaxis, north - south, 60)):
            steps = [1, 3, 4.5, 6, 9, 10] if span > wide else [1, 2, 5, 10]
            axis.set_major_locator(MaxNLocator(4 + (span <= wide), steps=steps, min_n_ticks=3))
        axes.xaxis.set_major_formatter(lambda x, _: _degrees((x + 180) % 360 - 180, "EW"))
        axes.yaxis.set_major_formatter(lambda y, _: _degrees(y, "NS"))
        axes.tick_params(labelsize=8, length=2)


@dataclass(frozen=True)
class Discs:
    """Azimuthal equidistant, from each of `poles` (1 north, −1 south) out to `reach` degrees."""

    poles: tuple[int, ...]
    reach: float
    stretch = 1.0

    @property
    def extent(self) -> tuple[float, float, float, float]:
        return -1.01, 1.01 + _DISC_SPACING * (len(self.poles) - 1), -1.01, 1.01

    def to_page(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        number = (lat < 0) * (len(self.poles) - 1)
        pole = np.array(self.poles)[number]
        radius = (90 - pole * lat) / self.reach
        radius = np.where(radius <= 1, radius, np.nan)
        angle = np.radians(lon)
        return _DISC_SPACING * number + radius * np.sin(angle), -pole * radius * np.cos(angle)

    def to_sphere(self, x: Array, y: Array) -> tuple[Array, Array]:
        number = (x > _DISC_SPACING / 2) * (len(self.poles) - 1)
        pole, x = np.array(self.poles)[number], x - _DISC_SPACING * number
        radius = np.hypot(x, y)
        lat = np.where(radius <= 1, pole * (90 - self.reach * radius), np.nan)
        return np.degrees(np.arctan2(x, -pole * y)), lat

    def lines(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        return self.to_page(lon, lat)

    def frame(self, axes: Axes) -> None:
        axes.set_axis_off()
        around = np.linspace(0, 360, 181)
        for pole in self.poles:
            rim = pole * (90 - self.reach * (1 - 1e-9))
            axes.plot(*self.to_page(around, np.full_like(around, rim)), color="black", lw=0.8)
            for lat in (pole * lat for lat in (30, 60, 80) if lat > 95 - self.reach):
                ring = self.to_page(around, np.full_like(around, lat))
                axes.plot(*ring, color=GREY, lw=0.4, ls=":")
            x, y = self.to_page(np.array([0.0, 180.0]), np.full(2, rim))
            axes.text(x[0] - 1, 1, _degrees(90 - self.reach, "NS"[::pole]), fontsize=7, va="top")
            edge = "bottom" if pole > 0 else "top"
            axes.text(x[0], 0.98 * y[0], "0°", fontsize=7, ha="center", va=edge)


View = Plate | Discs


def choose_view(lon: Array, lat: Array, active: Array) -> View:
    """For cells at these places, of which the `active` ones have something to show."""
    latitudes, sectors = lat[active], np.unique(lon[active] % 360 // 45)
    poles = tuple(pole for pole in (1, -1) if (pole * latitudes > 0).any())
    if len(sectors) == 8 and np.abs(lat).max() > 70:
        nearest = float(np.abs(latitudes).min())
        if nearest >= _POLAR_FROM * len(poles):
            return Discs(poles, 90 - 5 * (nearest // 5))
    around = np.unique(lon % 360)
    gaps = np.diff(around, append=around[0] + 360)
    if gaps.max() < 20:
        return Plate((0, 360, lat.min(), lat.max()))
    west = (around[(gaps.argmax() + 1) % len(around)] + 180) % 360 - 180
    return Plate((west, west + 360 - gaps.max(), lat.min(), lat.max()))


def finish_map(axes: Axes, view: View) -> None:
    axes.plot(*view.lines(*coastlines().T), color="#1A1A1A", lw=0.6, gid="coasts")
    view.frame(axes)
    axes.set(xlim=view.extent[:2], ylim=view.extent[2:], aspect=view.stretch)


@cache
def coastlines() -> Array:
    """Natural Earth's points (lon, lat), with NaN between lines. None crosses the date line."""
    rows = files(__package__).joinpath("coasts.txt").read_text().splitlines()
    numbers = " nan nan ".join(row for row in rows if not row.startswith("#")).split()
    return np.asarray(np.array([*numbers, "nan", "nan"], float).reshape(-1, 2) / 100)


def _degrees(value: float, sides: str) -> str:
    value = round(value, 6)
    return f"{abs(value):g}°{'' if value % 180 == 0 else sides[int(value < 0)]}"
