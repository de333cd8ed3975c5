"""Regimes, by BCM projection pursuit or k-means."""

from ensketch.analyses.regimes.options import RegimesOptions
from ensketch.framework.analysis import Analysis, Table
from ensketch.framework.function import public_function

ANALYSIS = Analysis(
    name="regimes",
    command="regimes",
    options=RegimesOptions,
    example="--n-regimes 4",
    table=Table(
        "regime",
        {"share": ("share", ".1%"), "persistence": ("mean stay (× {time_step})", ".1f")},
        further_dims=("next_regime", "n_groups"),
    ),
    title="Regimes",
    guide="Each regime, if any, has a map of its mean anomaly. A histogram shows the samples along "
    "one direction: "
    "regimes make two humps with a valley at 0, and one hump means none. PC 1 and 2 are the "
    "leading EOFs' time series, of either sign, for comparison. If k-means was asked for, its "
    "groups have no histograms, and are "
    "compared with surrogates: noise of the same spectrum.",
    found=lambda result: result.sizes["regime"] > 1,
)
regimes = public_function(ANALYSIS, RegimesOptions, __name__)
