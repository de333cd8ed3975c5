"""The forced response: its patterns, their series, and their skill on held-out members."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensketch.figures.maps import Gallery, first_modes, pattern_sets
from ensketch.figures.sheet import BLUE, GREY, ORANGE, PALETTE, caption, legend, require, sheet
from ensketch.figures.timeline import as_numbers, whole_ticks


def plot_forced_response(result: xr.Dataset, n_modes: int = 3) -> Figure:
    """Draw the leading forced patterns, their series, and the skill that chose their number.

    Parameters
    ----------
    result
        What `forced_response` returned.
    n_modes
        The most patterns to show.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import xarray as xr
    >>> noise = np.random.default_rng(0).standard_normal((3, 40, 8))
    >>> runs = xr.DataArray(noise + np.arange(40)[:, None] / 9, dims=("member", "time", "x"))
    >>> figure = es.plot_forced_response(es.forced_response(runs))
    """
    require(result, "forced_share", "forced_response")
    shown = first_modes(result, n_modes)
    shares = zip(shown["mode"].values, shown["signal_fraction"].values, strict=True)
    titles = [f"Pattern {mode}: {share:.0%} signal" for mode, share in shares]
    what = "Forced patterns, per standard deviation of the series"
    sets = pattern_sets(shown, "patterns") if titles else []
    galleries = [Gallery.of(each, titles, what, shared=False) for each in sets]
    figure, (*bands, last) = sheet(*(each.height for each in galleries), 3.4)
    for gallery, band in zip(galleries, bands, strict=True):
        gallery.draw(band)
    left, right = last.subplots(1, 2, width_ratios=(1.9, 1))
    _series(left, shown)
    _skill(right, result)
    return figure


def _series(axes: Axes, shown: xr.Dataset) -> None:
    times, label = as_numbers(shown["time"])
    caption(axes, "Series of the forced response", label, "standard deviations")
    if not shown.sizes["mode"]:
        axes.text(0.5, 0.5, "none found", ha="center", color=GREY, transform=axes.transAxes)
        axes.set(xlim=(times.min(), times.max()), yticks=[])
        return
    axes.axhline(0, color="black", lw=0.5)
    for number, series in enumerate(shown["scores"].values.T):
        colour, width = PALETTE[number % len(PALETTE)], 1.0 if number else 2.0
        axes.plot(times, series, color=colour, lw=width, label=f"pattern {number + 1}")
    whole_ticks(axes)
    legend(axes)


def _skill(axes: Axes, result: xr.Dataset) -> None:
    count = result.sizes["mode"]
    skill = 100 * result["held_out_skill"][: max(8, 2 * count)]
    axes.axhline(100 * float(result["forced_share"]), color=GREY, ls="--", label="forced share")
    axes.plot(skill["n_patterns"], skill, ".-", color=BLUE)
    axes.plot(count, skill[count], "o", color=ORANGE, label="kept")
    caption(axes, "Skill on held-out members", "patterns", "variance predicted (%)")
    whole_ticks(axes)
    legend(axes)
