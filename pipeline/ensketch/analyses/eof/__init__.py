"""Empirical orthogonal functions."""

from typing import TYPE_CHECKING

from ensketch.analyses.eof.options import GUIDING_K, EofOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr

    from ensketch.sketch.model import Sketch


def _rebuild(
    result: "xr.Dataset", sketch: "Sketch", modes: list[int] | None, source: object
) -> "xr.Dataset":
    from ensketch.analyses.eof.reconstruction import eof_reconstruction

    return eof_reconstruction(result, modes)


ANALYSIS = Analysis(
    name="eof",
    command="eof",
    options=EofOptions,
    rebuild=_rebuild,
    example="--n-modes 5",
    table=Table(
        "mode",
        {
            "explained_variance_ratio": ("variance", ".2%"),
            "north_error_serial": ("± North", ".2%"),
            "p_separated": ("p", ".2f"),
            "separated": ("separated", ""),
            "robustness": ("robustness", ".2f"),
            "least_congruence": ("least congruence", ".2f"),
        },
        further_dims=("member",),
    ),
    title="EOFs",
    guide="EOFs (empirical orthogonal functions) are the patterns that carry most variance. A map "
    "is the anomaly that goes with one standard deviation of its score, the time series below. "
    "Error bars are one standard error, by North's rule. An EOF whose variance does not differ "
    "from a neighbour's at the 5% level, which takes a gap of about three bars or more, may be "
    "mixed with it.",
    guiding_k=lambda options: max(GUIDING_K, 4 * options.n_modes) if options.refine else None,
)
eof = public_function(ANALYSIS, EofOptions, __name__)
