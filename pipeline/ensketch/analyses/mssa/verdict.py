"""The test of an MSSA result's modes, and what it comes to in words."""

from dataclasses import astuple

import numpy as np
import xarray as xr

from ensketch.analyses.mssa.attribution import SHORTEST, findings
from ensketch.analyses.mssa.oscillations import LaggedModes
from ensketch.analyses.mssa.peaks import MonteCarlo
from ensketch.analyses.mssa.periodogram import equal_pieces
from ensketch.analyses.mssa.seasons import Seasons
from ensketch.array_types import Array
from ensketch.framework.labelling import Variables, labelled
from ensketch.framework.wording import counted
from ensketch.sketch.model import Sketch

_METHOD = (
    "Multichannel singular spectrum analysis (MSSA) looks for patterns that recur with a period"
)
_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366}


def tested(
    result: xr.Dataset,
    series: Array,
    modes: LaggedModes,
    sketch: Sketch,
    used: Array,
    test: MonteCarlo,
) -> xr.Dataset:
    """The result with the variables of the test. Both modes of a pair get the pair's outcome."""
    pair, shares = result["pair"].values, result["explained_variance_ratio"].values
    pairs = [np.flatnonzero(pair == number).tolist() for number in result["oscillation"].values]
    groups = pairs + [[mode] for mode in np.flatnonzero(pair == 0).tolist()]
    step = sketch.time_step[0] if sketch.time_step else 1
    periods = result["period"].values[[group[0] for group in groups]] / step
    pieces = equal_pieces(sketch.segments[used])
    found = findings(series, modes, groups, periods, pieces, _seasons(sketch, len(pieces)), test)
    by_mode = np.empty((len(pair), 4))
    for group, finding in zip(groups, found, strict=True):
        by_mode[group] = astuple(finding)
    chance, low, high, seasonal = by_mode.T
    removed = {"month", "dayofyear", "harmonics"} & set(sketch.recipe.options.anomaly)
    significant = (chance <= test.level) & ~((seasonal > 0) & bool(removed))
    outcomes = {
        "tested": (~np.isnan(chance), "has a period that the record can test"),
        "p_value": (chance, "chance that noise has any such peak; NaN if not tested"),
        "significant": (significant, "stands above noise, and is no seasonal remnant"),
        "seasonal": (seasonal > 0, "stands above noise at the period of a seasonal harmonic"),
    }
    variables: Variables = {
        "red_noise_low": ("mode", low * shares, "share of the variance that noise exceeds"),
        "red_noise_high": ("mode", high * shares, "share of the variance needed for significance"),
    }
    for name, (values, meaning) in outcomes.items():
        variables[name] = "mode", values, meaning
        variables[f"oscillation_{name}"] = "oscillation", values[[p[0] for p in pairs]], meaning
    result = result.assign(labelled(variables).data_vars)
    result["tested"].attrs["steps"] = len(pieces)
    return result


def _seasons(sketch: Sketch, length: int) -> Seasons:
    """Those of a record of so many steps, if it has two years and more than two steps in each."""
    step, units = sketch.time_step or (1, "")
    calendars = (getattr(each.values[0], "calendar", "") for each in sketch.coords.values())
    days = next((_DAYS[name] for name in calendars if name in _DAYS), 365.2425)
    years = length * step / {"months": 12, "days": days, "hours": 24 * days}.get(units, np.inf)
    return Seasons(years if 2 <= years < length / 2 else 0)


def verdict(result: xr.Dataset) -> str:
    if "tested" not in result:
        return "not tested"
    if result["tested"].attrs["steps"] < SHORTEST:
        return "too short"
    return "oscillations" if result["oscillation_significant"].any() else "no oscillation"


def summary(result: xr.Dataset, level: float, skipped: int) -> str:
    """`skipped` counts the samples left out."""
    paired = result["pair"].values > 0
    if (said := verdict(result)) == "not tested":
        parts = [
            f"Possible oscillations, not tested: {_listed(result, paired) or 'none'}.",
            f"{_METHOD}. Set surrogates to test them.",
        ]
    elif said == "too short":
        parts = [
            f"No verdict: runs of {result['tested'].attrs['steps']} steps are too short to tell an "
            f"oscillation from noise, which takes {SHORTEST}.",
            f"{_METHOD}. Use a longer record, or shorter time steps.",
        ]
    else:
        parts = _outcomes(result, paired, level)
    if skipped:
        parts.append(f"Left out: {counted(skipped, 'sample')} in runs shorter than the window.")
    return " ".join(parts)


def _outcomes(result: xr.Dataset, paired: Array, level: float) -> list[str]:
    above, seasonal = result["significant"].values, result["seasonal"].values
    real = above & paired & ~seasonal
    if count := int(real.sum()) // 2:
        found = "oscillation was found, with a period", "oscillations were found, with periods"
        answer = f"{counted(count, *found)} of {_listed(result, real)}."
    elif (above & paired).any():
        answer = "No oscillation was found but the seasonal cycle."
    else:
        answer = "No oscillation was found."
    kinds = {
        "The seasonal cycle, or a remnant of it, stands above noise": above & seasonal,
        "A remnant of the seasonal cycle, not counted as an oscillation": seasonal & ~above,
        "Above noise, but single modes with no partner, so not counted": above
        & ~paired
        & ~seasonal,
        "Pairs too slow or too fast for this record to test": paired & ~result["tested"].values,
    }
    parts = [answer, f"{_METHOD}, and tests each against noise at the {100 * level:g}% level."]
    parts += [f"{kind}: {_listed(result, modes)}." for kind, modes in kinds.items() if modes.any()]
    if (above & seasonal).any():
        parts.append('Remove the cycle with anomaly="month" to see what lies beneath.')
    elif not count:
        if (failed := paired & result["tested"].values & ~seasonal).any():
            strongest = result["pair"].values == result["pair"].values[failed][0]
            parts.append(
                f"The strongest pair, at {_listed(result, strongest)}, does not stand above noise; "
                "irregular variability with a broad spectrum is not ruled out."
            )
        parts.append("Try a region, or a window about as long as the period that you expect.")
    return parts


def _listed(result: xr.Dataset, chosen: Array) -> str:
    """The period, its range and the variance of each pair or single mode among those chosen."""
    pair, shares = result["pair"].values, result["explained_variance_ratio"].values
    group = np.where(pair > 0, pair, -result["mode"].values)
    items = []
    for number in dict.fromkeys(group[chosen]):
        period, low, high = (
            f"{float(f'{result[name].values[group == number][0]:.3g}'):g}"
            for name in ("period", "period_low", "period_high")
        )
        share = f"{shares[group == number].sum():.1%} of the variance"
        items.append(f"{period} {result['period'].attrs['units']} (range {low} to {high}; {share})")
    return ", ".join(items)
