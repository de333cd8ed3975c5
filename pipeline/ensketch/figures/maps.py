"""Patterns as rows of maps, on a colour scale centred on zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from ensketch.array_types import Array
from ensketch.checks import whole_number
from ensketch.figures.overlays import DOTS
from ensketch.figures.painters import COLOURS, Painter, painter_for, position
from ensketch.figures.sheet import WIDTH, heading, literal, sheet
from ensketch_storage.errors import InputError

MOST_PANELS = 24
_SHOWN_SHARE = 0.995  # of the cells lie within the colour scale: a few spikes do not wash it out


def plot_maps(
    patterns: xr.DataArray, shared_scale: bool = False, significant: xr.DataArray | None = None
) -> Figure:
    """Draw a map for each step along the first dimension of a result's patterns.

    Of several levels, the one with the strongest signal is shown and named.

    Parameters
    ----------
    patterns
        At most 24 maps. Select them first, as in `result["components"].sel(mode=[1, 4])`.
    shared_scale
        Give all maps one colour scale.
    significant
        True where the maps are to be stippled, with the dimensions of `patterns`.

    Returns
    -------
    matplotlib.figure.Figure
        It shows itself in a notebook, and `savefig` writes it to a file.

    Examples
    --------
    >>> modes = es.eof(np.random.default_rng(0).standard_normal((30, 8)), 2)
    >>> [axes.get_title("left") for axes in es.plot_maps(modes["components"]).axes]
    ['mode 1', 'mode 2']
    """
    if not isinstance(patterns, xr.DataArray) or not patterns.ndim or not patterns.size:
        raise InputError("plot_maps takes a DataArray of patterns, such as result.components.")
    if significant is not None:
        patterns = _marked(patterns, significant)
    first = patterns.dims[0]
    place = position(patterns)
    if (place and first in place[0].dims + place[1].dims) or patterns.ndim == 1:
        patterns, titles = patterns.expand_dims("panel"), [""]
    else:
        titles = [_value_in_words(value) for value in patterns[first]]
    if len(patterns) > MOST_PANELS:
        raise InputError(f"{len(patterns)} maps do not fit a figure; select at most {MOST_PANELS}.")
    gallery = Gallery.of(patterns, titles, "", shared_scale)
    figure, (band,) = sheet(gallery.height)
    gallery.draw(band)
    return figure


def first_modes(result: xr.Dataset, n_modes: int) -> xr.Dataset:
    """The result with its leading modes only, and no more than a figure holds."""
    return result.isel(mode=slice(min(whole_number("n_modes", n_modes, 1), MOST_PANELS)))


def pattern_sets(result: xr.Dataset, name: str) -> list[xr.DataArray]:
    """The maps called `name`: one set for each variable, and none if the source was missing.

    Where the result has maps called "significant" too, a Gallery of these stipples them.
    """
    tests = {each.attrs["variable"]: each for each in result.data_vars.values() if _is_test(each)}
    sets = []
    for key, each in result.data_vars.items():
        if "variable" in each.attrs and key in (name, f"{name}_{each.attrs['variable']}"):
            test = tests.get(each.attrs["variable"])
            fits = test is not None and test.sizes == each.sizes
            sets.append(_marked(each, test) if fits else each)
    return sets


def _is_test(maps: xr.DataArray) -> bool:
    return "variable" in maps.attrs and maps.name in (DOTS, f"{DOTS}_{maps.attrs['variable']}")


def _marked(patterns: xr.DataArray, significant: object) -> xr.DataArray:
    """The patterns with `significant` as a coordinate, which then follows every selection."""
    if not isinstance(significant, xr.DataArray) or set(significant.dims) != set(patterns.dims):
        raise InputError(f"significant must be a DataArray with the dimensions {patterns.dims}.")
    try:
        significant = significant.reindex_like(patterns)
    except ValueError as error:
        raise InputError(f"significant does not fit the patterns: {error}") from None
    return patterns.assign_coords({DOTS: (significant == 1).variable})


@dataclass(frozen=True)
class Gallery:
    patterns: xr.DataArray
    titles: Sequence[str]
    heading: str
    shared_scale: bool
    painter: Painter

    @classmethod
    def of(cls, patterns: xr.DataArray, titles: Sequence[str], what: str, shared: bool) -> Self:
        patterns = patterns.squeeze([dim for dim in patterns.dims[1:] if patterns.sizes[dim] == 1])
        patterns, levels = _one_level(patterns)
        name = literal(patterns.attrs.get("long_name", patterns.name or ""))
        text = ": ".join(filter(None, [what, ", ".join([name, *levels])]))
        text = f"{text} (dotted where significant)".lstrip() if DOTS in patterns.coords else text
        return cls(patterns, titles, text, shared, painter_for(patterns))

    @property
    def columns(self) -> int:
        count, shape = len(self.patterns), self.painter.shape
        fit_four = count == 8 or shape > (0.75 if count == 4 else 0.9)
        most = 4 if fit_four else 3 if shape > 0.35 else 2
        return ceil(count / ceil(count / most))  # the rows as even as can be

    @property
    def rows(self) -> int:
        return ceil(len(self.patterns) / self.columns)

    @property
    def height(self) -> float:
        bars = 1 if self.shared_scale else self.columns
        width = (WIDTH - 0.85 * bars) / self.columns - 0.4
        return 0.35 + self.rows * (min(3.2, width * self.painter.shape) + 0.55)

    def draw(self, band: SubFigure) -> None:
        heading(band, self.heading)
        cells = band.subplots(self.rows, self.columns, squeeze=False).ravel()
        used, values = cells[: len(self.patterns)], self.patterns.values
        for spare in cells[len(used) :]:
            spare.remove()
        common = _scale(values) if self.shared_scale else None
        for number, (axes, title) in enumerate(zip(used, self.titles, strict=True)):
            pattern = values[number]
            norm = common or _scale(pattern)
            self.painter.paint(axes, pattern, norm)
            if DOTS in self.patterns.coords:
                own = self.patterns[number]
                self.painter.stipple(axes, own[DOTS].transpose(*own.dims).values)
            axes.set_title(title, loc="left", fontsize=11, y=self.painter.title_height)
            if self.painter.coloured and not common:
                self._bar(band, pattern, norm, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
        if self.painter.coloured and common:
            self._bar(band, values, common, ax=used, shrink=0.75, pad=0.015)
        elif common:
            for axes in used[1:]:
                axes.sharey(used[0])
            used[0].autoscale()

    def _bar(self, band: SubFigure, values: Array, norm: Normalize, **place: Any) -> None:
        clipped = (np.abs(values) > norm.vmax).any()
        bar = band.colorbar(
            ScalarMappable(norm, COLOURS),
            extend="both" if clipped else "neither",
            ticks=MaxNLocator(5, symmetric=True, steps=[1, 2, 5, 10]),
            format="{x:g}",
            **place,
        )
        bar.set_label(literal(self.patterns.attrs.get("units", "")), fontsize=9, labelpad=1)
        bar.ax.tick_params(labelsize=8, length=2)


def _value_in_words(point: xr.DataArray) -> str:
    value = f"{point.item():g}" if point.dtype.kind == "f" else point.values
    return literal(f"{point.name} {value} {point.attrs.get('units', '')}")


def _scale(values: Array) -> Normalize:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    limit = float(np.quantile(sizes, _SHOWN_SHARE, method="higher")) if sizes.size else 1.0
    return Normalize(-limit, limit)


def _one_level(patterns: xr.DataArray) -> tuple[xr.DataArray, list[str]]:
    """The horizontal slice with the strongest signal, and words for where it lies."""
    place = position(patterns)
    horizontal = place[0].dims + place[1].dims if place else patterns.dims[1:][-2:]
    others = [dim for dim in patterns.dims[1:] if dim not in horizontal]
    if not others:
        return patterns, []
    strength = (patterns**2).sum([dim for dim in patterns.dims if dim not in others])
    best = dict(
        zip(others, np.unravel_index(strength.values.argmax(), strength.shape), strict=True)
    )
    where = [_value_in_words(patterns[dim][index]) for dim, index in best.items()]
    return patterns.isel(best), [*where, f"the strongest of {strength.size}"]
