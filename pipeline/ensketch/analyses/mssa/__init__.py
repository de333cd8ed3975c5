"""Multichannel singular spectrum analysis."""

from typing import TYPE_CHECKING

from ensketch.analyses.mssa.options import MssaOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

if TYPE_CHECKING:
    import xarray as xr

    from ensketch.sketch.model import Sketch


def _rebuild(
    result: "xr.Dataset", sketch: "Sketch", modes: list[int] | None, source: object
) -> "xr.Dataset":
    from ensketch.analyses.mssa.reconstruction import mssa_reconstruction

    return mssa_reconstruction(result, sketch, modes, source=source)


def _found(result: "xr.Dataset") -> bool:
    return bool(result.get("oscillation_significant", result["oscillation"]).any())


ANALYSIS = Analysis(
    name="mssa",
    command="mssa",
    options=MssaOptions,
    rebuild=_rebuild,
    example="--window 60",
    table=Table(
        "mode",
        {
            "explained_variance_ratio": ("variance", ".2%"),
            "red_noise_high": ("needed", ".2%"),
            "p_value": ("p", ".2f"),
            "period": ("period ({period_units})", ".4g"),
            "period_low": ("from", ".4g"),
            "period_high": ("to", ".4g"),
            "pair": ("pair", "d"),
        },
        footer="Needed: the variance at which a mode would be significant. From, to: the periods "
        "with 90% of its power. Pair 0: no partner. A dash: not tested, or too slow to measure.",
        further_dims=("oscillation",),
    ),
    title="Oscillations",
    guide="Each dot is a mode: a pattern in space and time. An oscillation is a pair of modes with "
    "one period, and counts only if the spectrum has a peak there that noise would seldom give. "
    "Modes too slow for the record, such as a trend, are not tested. Any maps follow the strongest "
    "oscillation through half a cycle; the other half has the opposite signs.",
    found=_found,
)
mssa = public_function(ANALYSIS, MssaOptions, __name__)
