"""Regimes: their maps, what separates them, when they occur, and what follows what."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from ensketch.array_types import Array
from ensketch.figures import histograms
from ensketch.figures.maps import MOST_PANELS, Gallery, pattern_sets
from ensketch.figures.sheet import (
    BAND,
    BLUE,
    GREY,
    ORANGE,
    caption,
    heading,
    legend,
    literal,
    require,
    sheet,
)
from ensketch.figures.timeline import Timeline
from ensketch.framework.wording import counted

_COLUMNS = 1600  # of the timeline: more than a slide has pixels for
_MOST_ANNOTATED = 8
_ON_CUT = 0.25  # standard deviations
_OVERLAPPING = {
    "significant": "Regimes from k-means",
    "reproducible": "Reproducible regimes, without a confirmed valley",
}


def plot_regimes(result: xr.Dataset) -> Figure:
    """Draw the regimes' maps, the evidence for them, their timeline and their transitions.

    With a single regime there are only the histograms, of the most promising direction.
    Groups from k-means have their test and their reproducibility in place of the histograms.

    Parameters
    ----------
    result
        What `regimes` returned.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((600, 2))
    >>> x[::3, 0] += 8
    >>> es.plot_regimes(es.regimes(x, independent=True)).axes[-1].get_title("left")
    'Transitions (%)'
    """
    require(result, "transition", "regimes")
    if result.sizes["regime"] == 1:
        figure, (band,) = sheet(1.2 * histograms.HEIGHT)
        _evidence(band, result)
        return figure

    shown = result.isel(regime=slice(MOST_PANELS))
    names = [f"Regime {n}: {share:.0%}" for n, share in enumerate(shown["share"].values)]
    what = "Regime anomalies" if result["supported"] else "Groups as asked for, not confirmed"
    if result.attrs.get("evidence") in _OVERLAPPING:
        what = _OVERLAPPING[result.attrs["evidence"]]
    galleries = [Gallery.of(each, names, what, True) for each in pattern_sets(shown, "patterns")]
    figure, (*bands, middle, last) = sheet(*(g.height for g in galleries), histograms.HEIGHT, 3.3)
    for gallery, band in zip(galleries, bands, strict=True):
        gallery.draw(band)
    _evidence(middle, result)
    if result["transition_count"].any():
        left, right = last.subplots(1, 2, width_ratios=(2.8, 1))
        _timeline(left, result)
        _transitions(right, result)
    else:  # no sample follows another
        _timeline(last.subplots(), result)
    return figure


def _evidence(band: SubFigure, result: xr.Dataset) -> None:
    if result.sizes.get("n_groups"):
        heading(band, f"k-means on {counted(int(result['n_eofs']), 'EOF')}")
        left, right = band.subplots(1, 2)
        _surrogates(left, result)
        _agreement(right, result)
        return
    split = "Split" if result.sizes["regime"] > 1 else "Best candidate"
    valleys = result["p_valley"].values[: histograms.MOST_NEURONS]
    titles = [
        split + f" {n}" * (len(valleys) > 1) + f": p = {p:.1g}" * bool(np.isfinite(p))
        for n, p in enumerate(valleys, 1)
    ]
    responses = result["response"].values[:, : len(titles)]
    met = _met_by_splits(responses, result["label"].values)
    result = result.isel(direction=slice(len(titles)))
    result = result.assign(response=result["response"].where(met))
    what = "Samples along the directions that part the regimes"
    if result.sizes["regime"] == 1:
        what = "No valley was confirmed: samples along the most promising direction"
    histograms.draw_histograms(band, result, titles, "standard deviations from the cut", what)


def _met_by_splits(responses: Array, labels: Array) -> Array:
    """Sample × split: whether the sample is in the group that the split divides.

    Results do not record that group. It is the one with regimes on both sides of the cut and the
    fewest samples on it.
    """
    met, groups = np.ones(responses.shape, bool), [np.unique(labels[labels >= 0])]
    for number, response in enumerate(responses.T):
        side = {n: np.median(response[labels == n]) > 0 for n in np.concatenate(groups)}
        on_cut = {
            at: np.mean(np.abs(response[np.isin(labels, group)]) < _ON_CUT)
            for at, group in enumerate(groups)
            if len({side[n] for n in group}) == 2
        }
        if on_cut:
            group = groups.pop(min(on_cut, key=on_cut.__getitem__))
            met[:, number] = np.isin(labels, group)
            beyond = np.array([side[n] for n in group])
            groups += [group[beyond], group[~beyond]]
    return met


def _surrogates(axes: Axes, result: xr.Dataset) -> None:
    counts, noise = result["n_groups"].values, 100 * result["surrogate_explained"].values
    usual = noise.mean(axis=0)
    lowest = noise.min(axis=0) - usual
    axes.bar(counts, np.ptp(noise, axis=0), 0.5, lowest, color=BAND, label="range in noise")
    axes.plot(counts, 100 * result["explained"].values - usual, "o", color=BLUE, label="data")
    axes.axhline(0, color=GREY, lw=0.8)
    axes.use_sticky_edges = False
    axes.set(xticks=counts, xlim=(counts[0] - 1 - len(counts) / 2, counts[-1] + 1))
    title = "Variance explained, beyond noise of the same spectrum"
    caption(axes, title, "number of groups", "percentage points")
    axes.margins(y=0.35)
    legend(axes, "lower left")


def _agreement(axes: Axes, result: xr.Dataset) -> None:
    counts = result["n_groups"].values
    axes.plot(counts, result["start_agreement"], "o-", color=BLUE, label="between starts")
    axes.plot(counts, result["half_agreement"], "s-", color=ORANGE, label="between halves")
    axes.set(xticks=counts, xlim=(counts[0] - 1, counts[-1] + 1), ylim=(-0.1, 1.1))
    caption(axes, "Reproducibility", "number of groups", "agreement")
    legend(axes)


def _timeline(axes: Axes, result: xr.Dataset) -> None:
    timeline, labels, count = Timeline.of(result), result["label"].values, result.sizes["regime"]
    times, half = timeline.times[: timeline.runs[-1].stop], timeline.step / 2 or 0.5
    edges = np.linspace(times.min() - half, times.max() + half, _COLUMNS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    image = np.full((len(timeline.runs), _COLUMNS), np.nan)
    for row, run in zip(image, timeline.runs, strict=True):
        own = times[run]
        nearest = np.searchsorted((own[1:] + own[:-1]) / 2, centres)
        near = np.abs(own[nearest] - centres) <= 1.2 * half
        row[near] = labels[run][nearest[near]]
    colours = ["#DDDDDD", *histograms.regime_colours(count)]
    axes.imshow(
        image,
        ListedColormap(colours),
        vmin=-1.5,
        vmax=count - 0.5,
        aspect="auto",
        interpolation="nearest",
        extent=(edges[0], edges[-1], len(image) - 0.5, -0.5),
    )
    axes.hlines(np.arange(1, len(image)) - 0.5, edges[0], edges[-1], "white", lw=1)
    rows = range(0, len(image), -(-len(image) // 14)) if len(image) > 1 else []
    axes.set_yticks(rows, [timeline.names[row] for row in rows], fontsize=8)
    timeline.mark(axes)
    caption(axes, "Regime of each sample", timeline.label, timeline.run_label)
    names = ["outlier", *map(str, range(count))]
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours, names, strict=True)]
    axes.legend(
        handles=keys[int(labels.min() >= 0) :],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=13,
        frameon=False,
        fontsize=9,
        borderaxespad=0,
        handlelength=0.9,
        handletextpad=0.3,
        columnspacing=0.7,
    )


def _transitions(axes: Axes, result: xr.Dataset) -> None:
    percent = 100 * result["transition"].values
    image = axes.imshow(percent, "Blues", vmin=0, vmax=100)
    if len(percent) <= _MOST_ANNOTATED:
        axes.set(xticks=range(len(percent)), yticks=range(len(percent)))
        for row, column in np.argwhere(np.isfinite(percent)).tolist():
            value = percent[row, column]
            colour = "white" if value > 55 else "black"
            axes.text(column, row, f"{value:.0f}", c=colour, size=9, ha="center", va="center")
    else:
        axes.figure.colorbar(image, ax=axes, shrink=0.7)
    step = literal(result.attrs["time_step"])
    step = step.removesuffix("s") if step.startswith("1 ") else step
    caption(axes, "Transitions (%)", f"regime {step} later", "regime")
