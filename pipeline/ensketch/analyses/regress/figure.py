"""Regression maps, stippled where they are significant."""

import xarray as xr
from matplotlib.figure import Figure

from ensketch.figures.maps import Gallery, first_modes, pattern_sets
from ensketch.figures.sheet import literal, require, sheet


def plot_regression(result: xr.Dataset, n_modes: int = 6) -> Figure:
    """Draw the change that goes with one standard deviation of each score.

    Parameters
    ----------
    result
        What `regress` returned.
    n_modes
        The most maps to show.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> field = np.random.default_rng(0).standard_normal((100, 20))
    >>> figure = es.plot_regression(es.regress(field[:, 0], field))
    """
    require(result, "significant_area", "regress")
    shown = first_modes(result, n_modes)
    for name in (each.name for each in pattern_sets(shown, "slope")):
        shown[name] = shown[name].copy(data=(shown[name] * shown["score_std"]).values)
    areas = zip(shown["mode"].values, shown["significant_area"].values, strict=True)
    titles = [f"Mode {literal(mode)}: {area:.0%} significant" for mode, area in areas]
    what = "Regression, per standard deviation of the score"
    galleries = [Gallery.of(x, titles, what, shared=False) for x in pattern_sets(shown, "slope")]
    figure, bands = sheet(*(each.height for each in galleries))
    for gallery, band in zip(galleries, bands, strict=True):
        gallery.draw(band)
    return figure
