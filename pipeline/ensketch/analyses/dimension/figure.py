"""The correlation sum and its local slope."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ensketch.figures.sheet import (
    BAND,
    BLUE,
    GREY,
    ORANGE,
    caption,
    legend,
    plain_logarithms,
    powers_of_ten,
    require,
    sheet,
)


def plot_dimension(result: xr.Dataset, raw: xr.Dataset | None = None) -> Figure:
    """Draw the correlation sum and its local slope against the radius.

    Parameters
    ----------
    result
        What `correlation_dimension` returned.
    raw
        Its result for the unprojected data, whose curves are then drawn too.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> figure = es.plot_dimension(es.correlation_dimension(es.lorenz63(200)))
    >>> figure.axes[1].get_ylabel()
    'local slope'
    """
    for each in (result, result if raw is None else raw):
        require(each, "correlation_sum", "correlation_dimension")
    figure, (band,) = sheet(3.8)
    sums, slopes = band.subplots(1, 2, sharex=True)
    dimension, limit = float(result["dimension"]), float(result["dimension_limit"])
    curves = [(result, BLUE, 1.6, "measured" if raw is None else "projected")]
    curves[:0] = [] if raw is None else [(raw, "#F0B27A", 4.5, "raw")]
    for each, colour, width, label in curves:
        each = each.isel(radius=(each["correlation_sum"] > 0).values)
        for axes, name in ((sums, "correlation_sum"), (slopes, "local_slope")):
            axes.plot(each["radius"], each[name], color=colour, lw=width, label=label)
    if np.isfinite(dimension):
        fitted = float(result["fit_min_radius"]), float(result["fit_max_radius"])
        for axes in (sums, slopes):
            axes.axvspan(*fitted, color=BAND, zorder=0, label="scaling range")
        slopes.axhline(dimension, color=ORANGE, lw=1, ls="--", label="dimension")
        slopes.set_ylim(0, 2 * dimension + 1)
        title = f"The dimension is {dimension:.2f}"
    else:
        slopes.axhline(
            limit, color=GREY, lw=1, ls="--", label="no dimension above this can be shown"
        )
        slopes.set_ylim(bottom=0)
        sloped = result["local_slope"].notnull().any()
        title = "No dimension can be given" if sloped else "Too few pairs for a slope"
    sums.set(xscale="log", yscale="log")
    plain_logarithms(sums.xaxis)
    powers_of_ten(sums.yaxis)
    caption(sums, "Correlation sum", "radius", "share of pairs within the radius")
    caption(slopes, title, "radius", "local slope")
    legend(slopes)
    return figure
