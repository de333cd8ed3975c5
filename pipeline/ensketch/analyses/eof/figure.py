"""EOFs: their maps, spectrum and scores."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from ensketch.figures.maps import Gallery, first_modes, pattern_sets
from ensketch.figures.sheet import BLUE, GREY, caption, legend, plain_logarithms, require, sheet
from ensketch.figures.timeline import Timeline

_SCORES = 3


def plot_eof(result: xr.Dataset, n_modes: int = 6) -> Figure:
    """Draw the leading modes' regression maps, their shares of the variance, and their scores.

    Parameters
    ----------
    result
        What `eof` returned. Unrotated modes get North's error bars, and members' modes a panel.
    n_modes
        The most modes to show as maps.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = es.plot_eof(es.eof(es.lorenz63(200, d=12), n_modes=2))
    """
    require(result, "score_mean", "eof")
    name = "Rotated EOF" if "rotation" in result.attrs else "EOF"
    shown = first_modes(result, n_modes)
    shares = zip(shown["mode"].values, shown["explained_variance_ratio"].values, strict=True)
    titles = [f"{name} {mode}: {100 * share:.3g}%" for mode, share in shares]
    galleries = [
        Gallery.of(each, titles, f"{name}s, per standard deviation of the score", shared=False)
        for each in pattern_sets(shown, "regression")
    ]
    by_member = "member_variance_ratio" in result
    figure, bands = sheet(*(each.height for each in galleries), *[2.8] * by_member, 3.8)
    last = bands.pop()
    if by_member:
        _members(bands.pop(), result)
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
    title = timeline.title("Standardised scores").replace("member_label", "member")
    panels[0].set_title(title, loc="left", fontsize=11)
    return figure


def _members(band: SubFigure, result: xr.Dataset) -> None:
    left, right = band.subplots(1, 2)
    places = result["mode"].values + np.linspace(-0.2, 0.2, result.sizes["member"])[:, None]
    left.plot(places.ravel(), 100 * result["member_variance_ratio"].values.ravel(), ".", color=GREY)
    pooled = 100 * result["explained_variance_ratio"]
    left.plot(result["mode"], pooled, "_", color=BLUE, ms=22, mew=2, label="all together")
    right.plot(places.ravel(), result["member_congruence"].values.ravel(), ".", color=GREY)
    right.set_ylim(0, 1.03)
    caption(left, "Each member's own modes", "mode", "share of the variance (%)")
    caption(right, "Their likeness to the pooled maps", "mode", "congruence")
    legend(left, "upper right")
    for axes in (left, right):
        _mode_axis(axes, result)


def _mode_axis(axes: Axes, result: xr.Dataset) -> None:
    axes.set_xlim(int(result["mode"][0]) - 0.5, int(result["mode"][-1]) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def _with_errors(axes: Axes, result: xr.Dataset) -> None:
    for apart, colour, label in ((True, BLUE, "separated"), (False, GREY, "close to a neighbour")):
        some = result.isel(mode=result["separated"].values == apart)
        if some.sizes["mode"]:
            share, errors = (
                100 * some[x] for x in ("explained_variance_ratio", "north_error_serial")
            )
            axes.errorbar(some["mode"], share, errors, fmt="o", color=colour, ms=4)
            axes.fill_between([], [], color=colour, label=label)  # a dot would pass for a mode
    legend(axes, "upper right")


def _spectrum(axes: Axes, result: xr.Dataset) -> None:
    rotated = "rotation" in result.attrs
    if rotated:
        axes.plot(result["mode"], 100 * result["explained_variance_ratio"], "o", color=BLUE, ms=4)
    else:
        _with_errors(axes, result)
    shares = result["explained_variance_ratio"].values
    if shares.max() > 100 * shares.min():
        axes.set_yscale("log")
        plain_logarithms(axes.yaxis)
    else:
        axes.set_ylim(0, min(102, axes.get_ylim()[1]))
    _mode_axis(axes, result)
    title = "After rotation" if rotated else "Spectrum, with sampling errors"
    caption(axes, title, "mode", "share of the variance (%)")
