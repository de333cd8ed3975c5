"""The forced response in words."""

import xarray as xr

from ensketch.analyses.forced.options import ForcedOptions
from ensketch.framework.seasons import keeps_cycle
from ensketch.framework.wording import counted
from ensketch.sketch.model import Sketch

_NONE = "No forced response stands out: none found."
_TRY = "A weak one takes more members, or means over seasons or years, to show."


def verdict(result: xr.Dataset, sketch: Sketch, options: ForcedOptions) -> str:
    count, members = result.sizes["mode"], result.attrs["n_members"]
    chance, share = float(result["p_value"]), float(result["forced_share"])
    unforced = f"The {members} members agree no more than unforced runs might (p = {chance:.2g})."
    if not count:
        weak = f"The members agree (p = {chance:.2g}), but no pattern predicts one left out."
        return f"{_NONE} {unforced if chance > options.alpha else weak} {_TRY}"
    patterns = counted(count, "pattern")
    if chance > options.alpha:
        return f"{_NONE} {unforced} Shown as asked: {patterns} of noise."
    worth = float(result["equivalent_members"])
    size = f"{share:.1%} of the variance" if share >= 5e-4 else "a share too small to measure"
    text = (
        f"The forced response is {size}. The rest is internal variability, which alone would "
        f"hardly make members agree so well (p ≤ {chance:.2g}). Filtered to {patterns}, the "
        f"{members} members are worth about {float(f'{worth:.2g}'):,g} in a plain ensemble mean."
    )
    if worth < result["member_count"].mean():
        text += " So the plain mean is the better estimate here."
    if result["offset_variance"] > result["internal_variance"]:
        text += " The members' mean states differ; that is left out of both shares."
    if "lead" in sketch.coords and not {"time", "valid_time"} & {*sketch.coords}:
        text += " Without dates, forecasts are lined up by lead: what they share is their drift."
    if keeps_cycle(sketch.time_step, sketch.recipe.options.anomaly):
        text += " Any seasonal cycle counts as forced, as no anomaly removed it."
    return text
