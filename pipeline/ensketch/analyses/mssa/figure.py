"""The MSSA spectrum, and the strongest oscillation through its cycle."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array
from ensketch.figures.maps import Gallery, pattern_sets
from ensketch.figures.sheet import (
    BLUE,
    GREY,
    ORANGE,
    caption,
    legend,
    literal,
    plain_logarithms,
    require,
    sheet,
)
from ensketch.figures.timeline import Timeline
from ensketch_storage.errors import InputError

_PHASES = [0, 45, 90, 135]  # the other half of a cycle mirrors these


def plot_mssa(result: xr.Dataset, oscillation: int | None = None) -> Figure:
    """Draw the MSSA spectrum with its band of noise, and one oscillation's index and maps.

    Parameters
    ----------
    result
        What `mssa` returned.
    oscillation
        Its number, from 1. By default the strongest that stands above noise, if any does.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> wave = np.sin(np.arange(120)[:, None] * np.pi / 10 + np.arange(4))
    >>> result = es.mssa(wave, 20, 2, surrogates=0)
    >>> es.plot_mssa(result).axes[0].get_title("left")
    'MSSA spectrum, with a window of 20 steps'
    """
    require(result, "oscillation_period", "mssa")
    numbers = result["oscillation"].values
    if oscillation is not None and oscillation not in numbers:
        raise InputError(f"There is no oscillation {oscillation!r}: the result has {len(numbers)}.")
    if "oscillation_significant" in result:
        numbers = numbers[result["oscillation_significant"].values]
    if oscillation is None and not len(numbers):
        figure, (top,) = sheet(3.8)
        _spectrum(top.subplots(), result)
        return figure

    chosen = result.sel(oscillation=oscillation or numbers[0])
    what = f"The {_period(chosen)} oscillation"
    titles = [f"phase {phase}°" for phase in _PHASES]
    galleries = [
        Gallery.of(each.sel(phase=_PHASES), titles, f"{what} through half a cycle", shared=True)
        for each in pattern_sets(chosen, "patterns")
    ]
    figure, (top, middle, *rest) = sheet(3.6, 2.0, *(each.height for each in galleries))
    _spectrum(top.subplots(), result)
    axes, timeline = middle.subplots(), Timeline.of(result)
    index = chosen["oscillation_index"].values
    timeline.draw(axes, index / np.nanstd(index))
    caption(axes, timeline.title(what), timeline.label, "standardised index")
    for gallery, band in zip(galleries, rest, strict=True):
        gallery.draw(band)
    return figure


def _period(oscillation: xr.Dataset) -> str:
    period = oscillation["oscillation_period"]
    return f"{float(period):.3g}-{literal(period.attrs['units']).removesuffix('s')}"


def _outcomes(result: xr.Dataset) -> list[tuple[str, Array, str, str]]:
    """For each outcome of the test: its label, the modes that have it, and its two colours."""
    none = xr.zeros_like(result["pair"], bool)
    above, seasonal = (result.get(name, none).values for name in ("significant", "seasonal"))
    tested = (result["red_noise_high"].notnull() if "significant" in result else none).values
    paired = result["pair"].values > 0
    return [
        ("oscillation above noise", above & paired & ~seasonal, ORANGE, ORANGE),
        ("single mode above noise", above & ~paired & ~seasonal, ORANGE, "white"),
        ("seasonal cycle, or its remnant", seasonal, BLUE, BLUE),
        ("not significant", tested & ~above & ~seasonal, GREY, GREY),
        ("not tested against noise", ~tested, GREY, "white"),
    ]


def _spectrum(axes: Axes, result: xr.Dataset) -> None:
    modes, shares = result["mode"].values, 100 * result["explained_variance_ratio"].values
    if "significant" in result:
        low, high = (100 * result[name].values for name in ("red_noise_low", "red_noise_high"))
        label = f"noise, at the {100 * result.attrs['level']:g}% level"
        if np.isfinite(high).any():
            axes.bar(modes, high - low, 1, low, color="#CCD4DB", label=label)
    for label, some, colour, inside in _outcomes(result):
        if some.any():
            axes.plot(modes[some], shares[some], "o", label=label, color=colour, mfc=inside)
    for number in result["oscillation"].values:
        pair, each = result["pair"].values == number, result.sel(oscillation=number)
        seasonal = each.get("oscillation_seasonal", False)
        if seasonal or each.get("oscillation_significant", True):
            axes.plot(modes[pair], shares[pair], color=BLUE if seasonal else ORANGE, lw=1.2)
            top = modes[pair].mean(), shares[pair].max()
            axes.annotate(_period(each), top, (0, 7), textcoords="offset points", ha="center")
    axes.set_yscale("log")
    axes.use_sticky_edges = False
    axes.margins(x=0.02, y=0.15)
    plain_logarithms(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlim(0.4, np.max(modes) + 0.6)
    title = f"MSSA spectrum, with a window of {result.attrs['window']} steps"
    caption(axes, title, "mode", "share of the variance (%)")
    legend(axes, "upper right")
