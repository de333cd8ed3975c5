"""Neurons' responses beside the leading principal components, where a second hump would show."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array
from ensketch.figures.sheet import BLUE, PALETTE, caption, heading

HEIGHT = 2.5
MOST_NEURONS = 4

_PRINCIPAL = "#A5A5A5"


def regime_colours(count: int) -> list[str]:
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(colour) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def draw_histograms(
    band: SubFigure, result: xr.Dataset, titles: Sequence[str], x: str, what: str
) -> None:
    """One for each title and each principal component, split by regime if there are several.

    A neuron finds a valley even in the noise that it was trained on, so until a test has confirmed
    one, only held-out samples are shown.
    """
    labels = result["label"].values if result.sizes.get("regime", 0) > 1 else None
    held_out = bool(result["held_out"].any()) and not (labels is not None and result["supported"])
    rows = result["held_out"].values if held_out else slice(None)
    labels = None if labels is None else labels[rows]
    scores: Array = result["scores"].values[rows].T if "scores" in result else np.empty((0, 0))
    responses = result["response"].values[rows].T[: len(titles)]
    panels = band.subplots(1, len(responses) + len(scores), squeeze=False)[0]
    for axes, values, title in zip(panels, responses, titles, strict=False):
        _histogram(axes, values, labels, BLUE)
        caption(axes, title, x)
    for number, (axes, values) in enumerate(zip(panels[len(titles) :], scores, strict=True), 1):
        _histogram(axes, values, labels, _PRINCIPAL)
        caption(
            axes,
            f"PC {number}, for comparison" if len(panels) < 5 else f"PC {number}",
            "standard deviations",
        )
    panels[0].set_ylabel("held-out samples" if held_out else "samples")
    heading(band, what if titles else "Principal components")


def _histogram(axes: Axes, values: Array, labels: Array | None, colour: str) -> None:
    kept = np.isfinite(values) & (True if labels is None else labels >= 0)
    if not kept.any():
        return
    low, high = np.quantile(values[kept], [0.0005, 0.9995], method="nearest")
    bins = np.histogram_bin_edges([], int(np.clip(kept.sum() ** 0.5, 5, 60)), (low, high)).tolist()
    if labels is None:
        axes.hist(values, bins, histtype="stepfilled", color=colour)
    else:
        groups = [values[kept & (labels == label)] for label in range(labels.max() + 1)]
        colours = regime_colours(len(groups))
        axes.hist(groups, bins, histtype="stepfilled", stacked=True, color=colours)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=8)
    axes.xaxis.label.set_fontsize(9)
