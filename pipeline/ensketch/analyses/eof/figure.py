"""EOFs: their maps, spectrum and scores."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ensketch.checks import whole_number
from ensketch.figures.maps import MOST_PANELS, Gallery, pattern_sets
from ensketch.figures.sheet import BLUE, GREY, caption, legend, plain_logarithms, require, sheet
from ensketch.figures.timeline import Timeline

_SCORES = 3


def plot_eof(result: xr.Dataset, n_modes: int = 6) -> Figure:
    """The leading modes' regression maps, the spectrum with North's error bars, and the scores."""
    require(result, "north_error_serial", "eof")
    shown = result.isel(mode=slice(min(whole_number("n_modes", n_modes, 1), MOST_PANELS)))
    shares = zip(shown["mode"].values, shown["explained_variance_ratio"].values, strict=True)
    titles = [f"EOF {mode}: {100 * share:.3g}%" for mode, share in shares]
    galleries = [
        Gallery.of(each, titles, "EOFs, per standard deviation of the score", shared=False)
        for each in pattern_sets(shown, "regression")
    ]
    figure, (*bands, last) = sheet(*(each.height for each in galleries), 3.8)
    for gallery, band in zip(galleries, bands, strict=True):
        gallery.draw(band)

    scores, timeline = shown["scores"][:, :_SCORES], Timeline.of(result)
    grid = last.add_gridspec(scores.shape[1], 2, width_ratios=(1, 1.9))
    _spectrum(last.add_subplot(grid[:, 0]), result)
    panels = [last.add_subplot(grid[row, 1]) for row in range(scores.shape[1])]
    for axes, score in zip(panels, scores.T, strict=True):
        timeline.draw(axes, score.values / (score.values.std() or 1))
        caption(axes, "", y=f"EOF {int(score['mode'])}")
        axes.tick_params(labelbottom=axes is panels[-1])
    panels[-1].set_xlabel(timeline.label)
    panels[0].set_title(timeline.title("Standardised scores"), loc="left", fontsize=11)
    return figure


def _spectrum(axes: Axes, result: xr.Dataset) -> None:
    for apart, colour, label in ((True, BLUE, "separated"), (False, GREY, "close to a neighbour")):
        some = result.isel(mode=result["separated"].values == apart)
        if some.sizes["mode"]:
            share, errors = (
                100 * some[x] for x in ("explained_variance_ratio", "north_error_serial")
            )
            axes.errorbar(some["mode"], share, errors, fmt="o", color=colour, ms=4, label=label)
    shares = result["explained_variance_ratio"].values
    if shares.max() > 100 * shares.min():
        axes.set_yscale("log")
        plain_logarithms(axes.yaxis)
    else:
        axes.set_ylim(0, min(102, axes.get_ylim()[1]))
    axes.set_xlim(int(result["mode"][0]) - 0.5, int(result["mode"][-1]) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    caption(axes, "Spectrum, with North's errors", "mode", "share of the variance (%)")
    legend(axes, "upper right")
