"""The groups on a plane, each joined to its representative."""

from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ensketch.array_types import Array
from ensketch.figures.sheet import PALETTE, caption, literal, require, sheet


def plot_representatives(result: xr.Dataset) -> Figure:
    """Draw the groups by classical scaling of their distances, and the representatives' weights.

    Parameters
    ----------
    result
        What `representatives` returned.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> picked = es.representatives(es.lorenz63(200), 2, by=np.arange(200) // 40)
    >>> es.plot_representatives(picked).axes[1].get_xlabel()
    'share of the groups (%)'
    """
    require(result, "held_out_skill", "representatives")
    places, share = _on_a_plane(result["distance"].values)
    figure, (band,) = sheet(4.6)
    plane, bars = band.subplots(1, 2, width_ratios=(1.7, 1))
    names = [literal(name) for name in result["chosen"].values]
    picks = zip(result["chosen"].values, names, cycle(PALETTE), strict=False)
    for rank, (label, name, colour) in enumerate(picks):
        (centre,) = places[result["group"].values == label]
        for place in places[result["representative"].values == label]:
            plane.plot(*np.c_[centre, place], "o-", color=colour, lw=0.6, ms=4, alpha=0.7)
        plane.plot(*centre, "o", color=colour, ms=11, mec="black")
        text = name if max(map(len, names)) <= 8 else f"#{rank + 1}"  # long ones overlap
        plane.annotate(text, tuple(centre), (8, 6), textcoords="offset points", fontsize=9)
        bars.barh(rank, 100 * result["weight"].values[rank], color=colour)
    plane.set_aspect("equal", "datalim")
    plane.margins(0.12)
    bars.set_yticks(range(len(names)), [f"{x} (#{i + 1})" for i, x in enumerate(names)], fontsize=9)
    bars.invert_yaxis()
    units, noun = literal(result["distance"].attrs.get("units", "")), result.attrs["groups"]
    caption(plane, f"The {noun}, on a plane that holds {share:.0%} of their spread", units, units)
    caption(bars, "What each stands for", f"share of the {noun} (%)")
    return figure


def _on_a_plane(distances: Array) -> tuple[Array, float]:
    """Two coordinates for each group, and the share of the squared distances that they keep."""
    products = -(distances**2) / 2
    products -= products.mean(axis=0)
    values, vectors = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
    values = np.maximum(values, 0)
    share = values[-2:].sum() / values.sum() if values.any() else 1
    return (vectors * np.sqrt(values))[:, :-3:-1], float(share)
