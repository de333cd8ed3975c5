"""What lies over a map's colours: contours, and dots where the pattern is significant."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array

DOTS = "significant"
"""The name of the maps that say where to stipple, and the `gid` of the dots."""

_DOTS_A_MAP = 1800
_ROUGHEST = 0.35  # mean square step between neighbours, over the mean square; noise has 2
_FEWEST_CELLS = 100
_MOST_POINTS = 250  # along a side, for contours


@dataclass(frozen=True)
class Lattice:
    """Rows and columns of points on the page, which rise, and the cell that lies under each."""

    x: Array
    y: Array
    cells: Array
    """Flat cell numbers; negative where there is no cell."""

    def contour(self, axes: Axes, values: Array, norm: Normalize) -> None:
        """Lines at round values, dashed below zero. A rough field gets none: they would hide it."""
        every = tuple(slice(None, None, -(-size // _MOST_POINTS)) for size in self.cells.shape)
        cells = self.cells[every]
        field = np.where(cells >= 0, values.ravel()[cells], np.nan)
        known = np.isfinite(field)
        count = len(np.unique(cells[known]))
        if count < _FEWEST_CELLS or min(cells.shape) < 2 or not _smooth(field, cells):
            return
        if (points_a_cell := known.sum() / count) > 1:  # or the lines would follow cells' edges
            from scipy.ndimage import gaussian_filter

            width = 0.6 * points_a_cell**0.5
            total, weight = (gaussian_filter(a, width) for a in (np.nan_to_num(field), 1.0 * known))
            field = total / np.where(known, weight, np.nan)
        limit = float(norm.vmax or 1)
        levels = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(-limit, limit))
        levels = levels[(np.abs(levels) > 1e-6 * limit) & (np.abs(levels) <= limit)]
        axes.contour(
            self.x[every[1]],
            self.y[every[0]],
            field,
            levels,
            colors=["#7F1020" if level > 0 else "#0B3C70" for level in levels],
            linestyles=["solid" if level > 0 else "dashed" for level in levels],
            linewidths=0.45,
            alpha=0.7,
        )

    def stipple(self, axes: Axes, significant: Array, shape: float) -> None:
        """Evenly spaced dots, however fine the grid. `shape` is the map's height over its width."""
        x, columns = _spaced(self.x, (_DOTS_A_MAP / shape) ** 0.5)
        y, rows = _spaced(self.y, (_DOTS_A_MAP * shape) ** 0.5)
        cells = self.cells[np.ix_(rows, columns)]
        row, column = np.nonzero((cells >= 0) & significant.ravel()[cells])
        dots(axes, x[column], y[row])


def dots(axes: Axes, x: Array, y: Array, size: float = 1.6) -> None:
    axes.plot(x, y, "o", color="black", ms=size, mec="white", mew=0.15, gid=DOTS)


def _spaced(centres: Array, count: float) -> tuple[Array, Array]:
    """Evenly spaced places from the first centre to the last, and the centre nearest to each."""
    places = np.linspace(centres[0], centres[-1], max(2, round(count)))
    return places, np.searchsorted((centres[1:] + centres[:-1]) / 2, places)


def _smooth(field: Array, cells: Array) -> bool:
    steps = np.concatenate([np.diff(field, axis=a)[np.diff(cells, axis=a) != 0] for a in (0, 1)])
    steps = steps[np.isfinite(steps)]
    return bool(steps.size and np.mean(steps**2) < _ROUGHEST * np.nanmean(field**2))
