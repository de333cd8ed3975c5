"""How near the analogues are, and from when they come."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensketch.figures.sheet import BAND, BLUE, GREY, caption, described, legend, require, sheet
from ensketch.figures.timeline import as_numbers, whole_ticks

_MOST_POINTS = 20_000


def plot_analogues(result: xr.Dataset) -> Figure:
    """Draw the distance by rank, beside that of a random sample, and the analogues' times.

    Parameters
    ----------
    result
        What `analogues` returned, or some of its queries, as in `result.isel(query=[3])`.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> figure = es.plot_analogues(es.analogues(es.lorenz63(200), 7))
    >>> figure.axes[0].get_xlabel()
    'rank'
    """
    require(result, "typical_distance", "analogues")
    result = result if "query" in result.dims else result.expand_dims("query")
    figure, (band,) = sheet(3.8)
    ranks, times = band.subplots(1, 2, width_ratios=(1, 1.4))
    distances, label = result["distance"].values, described(result["distance"])
    low, middle, high = np.quantile(distances, [0.05, 0.5, 0.95], axis=0)
    if many := len(distances) > 1:
        ranks.fill_between(result["rank"], low, high, color=BAND, label="90% of queries")
    ranks.plot(result["rank"], middle, "o-", color=BLUE, ms=4, label="median" if many else None)
    ranks.axhline(result["typical_distance"].item(), color=GREY, ls="--", label="a random sample")
    ranks.set_ylim(0, 1.08 * ranks.get_ylim()[1])
    whole_ticks(ranks)
    caption(ranks, "Distance of the analogues", "rank", label)
    legend(ranks, "best")
    (_best_of_each if many else _all_of_one)(times, result)
    return figure


def _when(result: xr.Dataset, prefix: str = "") -> xr.DataArray | None:
    names = (prefix + name for name in ("valid_time", "time", "index"))
    return next((result[name] for name in names if name in result.variables), None)


def _places(times: xr.DataArray) -> tuple[np.ndarray, str]:
    return as_numbers(xr.DataArray(times.values.ravel(), name=times.name, attrs=times.attrs))


def _all_of_one(axes: Axes, result: xr.Dataset) -> None:
    times = _when(result)
    assert times is not None
    (places, label), distances = _places(times), result["distance"].values[0]
    axes.plot(places, distances, "o", color=BLUE, ms=5)
    for rank, *point in zip(result["rank"].values[:20], places, distances, strict=False):
        axes.annotate(rank, (point[0], point[1]), (4, 3), textcoords="offset points", fontsize=9)
    axes.ticklabel_format(useOffset=False)
    caption(axes, "When they occur, by rank", label, described(result["distance"]))


def _best_of_each(axes: Axes, result: xr.Dataset) -> None:
    best = result.isel(rank=0, query=slice(None, None, -(-result.sizes["query"] // _MOST_POINTS)))
    own, times = _when(best, "query_"), _when(best)
    assert times is not None
    (x, x_label), (y, y_label) = _places(best["query"] if own is None else own), _places(times)
    axes.plot(x, y, ".", color=BLUE, ms=6 if len(x) < 200 else 2.5)
    axes.ticklabel_format(useOffset=False)
    caption(axes, "When the best analogue occurs", f"query: {x_label}", f"analogue: {y_label}")
