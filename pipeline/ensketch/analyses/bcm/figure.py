"""BCM neurons: their training, their evidence, their responses and their patterns."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensketch.analyses.bcm.options import LEVEL
from ensketch.figures import histograms
from ensketch.figures.maps import Gallery, pattern_sets
from ensketch.figures.sheet import BLUE, PALETTE, caption, legend, require, sheet
from ensketch.figures.timeline import whole_ticks


def plot_bcm(result: xr.Dataset) -> Figure:
    """Draw the training, the held-out evidence, the responses and the patterns of BCM neurons.

    Of many neurons, the four with the best evidence are shown.

    Parameters
    ----------
    result
        What `bcm` returned.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> figure = es.plot_bcm(es.bcm(es.lorenz63(200), n_neurons=1))
    >>> figure.axes[0].get_ylabel()
    'cost (BCM risk)'
    """
    require(result, "history", "bcm")
    best = np.lexsort((result["risk"].values, result["p_value"].values))
    shown = result.isel(neuron=np.sort(best[: histograms.MOST_NEURONS]))
    titles = [f"Neuron {number}" for number in shown["neuron"].values]
    p = shown["p_value"].values
    outcomes = np.select([p < LEVEL, np.isnan(p)], ["lopsided", "not tested"], "may be noise")
    named = [f"{title}: {outcome}" for title, outcome in zip(titles, outcomes, strict=True)]
    galleries = [
        Gallery.of(each, named, "Patterns, per standard deviation of the response", shared=False)
        for each in pattern_sets(shown, "patterns")
    ]
    figure, (top, middle, *rest) = sheet(3, histograms.HEIGHT, *(g.height for g in galleries))
    left, right = top.subplots(1, 2)
    _training(left, shown)
    _evidence(right, shown)
    histograms.draw_histograms(
        middle, shown, titles, "response", "Samples along the neurons' directions"
    )
    for gallery, band in zip(galleries, rest, strict=True):
        gallery.draw(band)
    return figure


def _training(axes: Axes, result: xr.Dataset) -> None:
    passes = 1 + np.arange(result.sizes["step"])
    for risk, colour in zip(result["history"].T, PALETTE, strict=False):
        axes.plot(passes, risk, color=colour, label=f"neuron {int(risk['neuron'])}")
    whole_ticks(axes)
    outcome = "converged" if result["converged"] else "did not converge"
    caption(axes, f"Training {outcome}", "pass", "cost (BCM risk)")
    legend(axes, "upper right")


def _evidence(axes: Axes, result: xr.Dataset) -> None:
    places = np.arange(result.sizes["neuron"])
    axes.bar(places - 0.18, result["training_index"], 0.34, color="#B9C2CA", label="training")
    title = "Nothing was held out, so this may be fitted noise"
    if result["held_out"].any():
        title = "Only held-out samples are evidence"
        axes.bar(places + 0.18, result["held_out_index"], 0.34, color=BLUE, label="held out")
    axes.hlines(result["gaussian_index"], places - 0.42, places + 0.42, "k", label="Gaussian noise")
    chances = [
        "\nnot tested" if np.isnan(p) else f"\np = {p:.2g}" for p in result["p_value"].values
    ]
    names = [f"neuron {n}{p}" for n, p in zip(result["neuron"].values, chances, strict=True)]
    axes.set_xticks(places, names)
    axes.margins(y=0.25)
    caption(axes, title, y="lopsidedness of the response")
    axes.legend(loc="upper right", ncols=3, frameon=False, fontsize=9)
