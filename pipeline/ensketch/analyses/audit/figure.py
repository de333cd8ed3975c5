"""The audit's figure: how much squared distances changed."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensketch.figures.sheet import BAND, BLUE, ORANGE, caption, legend, require, sheet

_MOST_POINTS = 8_000
_CHANGE = "change in squared distance"


def plot_audit(audit: xr.Dataset) -> Figure:
    """Draw the distortion of the audited pairs against the ε band, and against theory.

    Parameters
    ----------
    audit
        What `audit` returned, or a sketch's `audit`.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> sketch = es.project(es.lorenz63(50, d=400), k=64)
    >>> es.plot_audit(sketch.audit).savefig("audit.png")
    """
    require(audit, "expected_histogram", "audit")
    figure, (band,) = sheet(3.8)
    left, right = band.subplots(1, 2)
    _histogram(left, audit)
    _against_distance(right, audit)
    return figure


def _percent(share: float, _: object) -> str:
    return f"{100 * share:g}%".replace("-", "−")


def _histogram(axes: Axes, audit: xr.Dataset) -> None:
    eps, centres = float(audit["eps"]), audit["bin"].values
    asked = audit.attrs["eps_requested"]
    if asked:
        axes.axvspan(-eps, eps, color=BAND, label=f"tolerance, ε = {_percent(eps, None)}")
    colours = np.where(np.abs(centres) > eps, ORANGE, BLUE)
    axes.bar(centres, audit["histogram"], centres[1] - centres[0], color=colours)
    axes.fill_between([], [], color=BLUE, label="measured")
    if audit["expected_rms_error"]:
        axes.plot(centres, audit["expected_histogram"], "k", lw=1.3, label="theory (χ²)")
    axes.xaxis.set_major_formatter(_percent)
    axes.margins(x=0, y=0.15)
    title = f"{int(audit['violations']):,} of {int(audit['pairs']):,} pairs outside ε"
    title = title if asked else f"{int(audit['pairs']):,} pairs; no ε was asked for"
    caption(axes, title, _CHANGE, "pairs")
    legend(axes, "upper right")


def _against_distance(axes: Axes, audit: xr.Dataset) -> None:
    eps, error = float(audit["eps"]), audit["error"].values
    distance = np.sqrt(audit["true"].values)
    if audit.attrs["eps_requested"]:
        axes.axhspan(-eps, eps, color=BAND)
    rng = np.random.default_rng(0)
    for colour, which in ((BLUE, np.abs(error) <= eps), (ORANGE, np.abs(error) > eps)):
        shown = rng.permutation(np.flatnonzero(which))[:_MOST_POINTS]
        alpha = float(np.clip(1000 / max(1, len(shown)), 0.25, 1))
        size = 4 if len(shown) > 500 else 14
        axes.scatter(
            distance[shown], error[shown], size, colour, alpha=alpha, lw=0, rasterized=True
        )
    if distance.max() > 100 * distance[distance > 0].min(initial=np.inf):
        axes.set_xscale("log")
    axes.yaxis.set_major_formatter(_percent)
    title = f"The largest change is {float(audit['max_error']):.1%}"
    caption(axes, title, "true distance between the weighted samples", _CHANGE)
