"""What all figures share: their size, colours and lettering."""

from io import BytesIO
from math import log10
from typing import Literal
from zlib import Z_RLE

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from ensketch_storage.errors import InputError

WIDTH = 11.0  # inches: fills a slide with its lettering still legible
BLUE, ORANGE, GREY, BAND = "#0072B2", "#D55E00", "#6B6B6B", "#E3E8EC"
# Okabe and Ito's, which readers who are colour-blind can tell apart.
PALETTE = (BLUE, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", ORANGE, "#F0E442", "#000000")

Corner = Literal["upper left", "upper right", "lower left", "lower right"]

_DPI = 130
_LONGEST_LABEL = 60
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Sheet(Figure):
    """A Figure that shows itself in a notebook. pyplot does not hold it, so it needs no closing."""

    def png(self) -> bytes:
        stream = BytesIO()
        # `savefig` would draw everything twice.
        canvas, quick = FigureCanvasAgg(self), {"compress_type": Z_RLE}  # and hardly larger
        canvas.print_png(stream, pil_kwargs=quick)  # type: ignore[no-untyped-call]
        return stream.getvalue()

    _repr_png_ = png


def sheet(*heights: float) -> tuple[Sheet, list[SubFigure]]:
    """A figure of bands, one below another, with these heights in inches."""
    figure = Sheet((WIDTH, sum(heights)), _DPI, facecolor="white")
    figure.set_layout_engine("constrained", h_pad=0.06, w_pad=0.06)
    bands = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)
    return figure, list(bands[:, 0])


def caption(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)


def heading(band: SubFigure, text: str) -> None:
    band.suptitle(text, x=0.006, ha="left", fontsize=12, fontweight="bold")


def legend(axes: Axes, place: Corner | Literal["best"] = "best") -> None:
    """In a box, or its markers would pass for data."""
    axes.legend(loc=place, edgecolor=GREY, facecolor="#F4F6F8", framealpha=0.9, fontsize=9)


def plain_logarithms(axis: Axis) -> None:
    """Label a finished log axis 0.5, 1, 2, and not 5 × 10⁻¹."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def powers_of_ten(axis: Axis) -> None:
    """Label a log axis as 10⁻³, without the typesetter, whose start takes longer than a figure."""

    def label(value: float, _: float) -> str:
        return "10" + str(round(log10(value))).translate(_RAISED)

    low, high = axis.get_view_interval()
    if high < 100 * low:
        plain_logarithms(axis)
    else:
        axis.set_major_formatter(label)
        axis.set_minor_locator(NullLocator())


def literal(text: object) -> str:
    """Text from a file as a label: one short line, with nothing that matplotlib would typeset."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    line = line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"
    return line.replace("$", r"\$")


def described(values: xr.DataArray) -> str:
    """An axis label: the long name and the units."""
    name = literal(values.attrs.get("long_name", values.name))
    units = values.attrs.get("units", values.attrs.get("source_units"))
    return f"{name} ({literal(units)})" if units else name


def require(result: object, variable: str, analysis: str) -> None:
    if not isinstance(result, xr.Dataset) or variable not in result:
        raise InputError(f"This figure takes the Dataset that es.{analysis} returns.")
