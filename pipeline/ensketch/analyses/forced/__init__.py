"""The forced response of an ensemble, apart from its internal variability."""

from ensketch.analyses.forced.options import ForcedOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="forced_response",
    command="forced-response",
    options=ForcedOptions,
    example="--alpha 0.05",
    table=Table(
        "mode",
        {"signal_fraction": ("forced", ".1%"), "explained_variance_ratio": ("variance", ".2%")},
    ),
    title="Forced response",
    guide="The patterns are those in which the members agree most, compared with their spread "
    "(signal-to-noise maximising patterns). Each map times its series, summed, is the response. "
    "The last panel shows how well each number of patterns predicts members that were left out.",
    found=lambda result: result.sizes["mode"] > 0,
    by_default=False,
    guiding_k=lambda options: 1024,
)
forced_response = public_function(ANALYSIS, ForcedOptions, __name__)
