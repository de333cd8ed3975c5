"""A package for each analysis. Commands and the report know only its `ANALYSIS`."""

from importlib import import_module

from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions

_PACKAGES = (
    "audit",
    "eof",
    "mssa",
    "dimension",
    "bcm",
    "regimes",
    "forced",
    "regress",
    "analogues",
    "distances",
    "representatives",
)


def catalogue() -> list[Analysis[AnalysisOptions]]:
    """Every analysis, in the order in which they are run and shown."""
    return [import_module(f"{__name__}.{name}").ANALYSIS for name in _PACKAGES]
