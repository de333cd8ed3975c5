"""Random projection and analysis of climate ensembles that do not fit in memory."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `ensketch --help` and worker start-up stay quick.
_HOMES = {
    "Ensemble": "ensketch.ensemble.model",
    "InputError": "ensketch_storage.errors",
    "Plan": "ensketch.planning",
    "Sketch": "ensketch.sketch",
    "apply_bcm": "ensketch.analyses.bcm",
    "apply_regimes": "ensketch.analyses.regimes",
    "audit": "ensketch.analyses.audit",
    "bcm": "ensketch.analyses.bcm",
    "bcm_statistics": "ensketch.analyses.bcm_statistics",
    "connect": "ensketch_clusters",
    "correlation_dimension": "ensketch.analyses.dimension",
    "eof": "ensketch.analyses.eof",
    "eof_reconstruction": "ensketch.analyses.reconstruction",
    "eof_scores": "ensketch.analyses.reconstruction",
    "lorenz63": "ensketch.kernels.lorenz",
    "lorenz96": "ensketch.kernels.lorenz",
    "min_dim": "ensketch.kernels.bounds",
    "mssa": "ensketch.analyses.mssa",
    "mssa_reconstruction": "ensketch.analyses.reconstruction",
    "open_ensemble": "ensketch.ensemble.opening",
    "open_sketch": "ensketch.stored",
    "plan": "ensketch.planning",
    "plot_audit": "ensketch.report.audit",
    "plot_bcm": "ensketch.report.bcm",
    "plot_dimension": "ensketch.report.dimension",
    "plot_eof": "ensketch.report.eof",
    "plot_maps": "ensketch.report.maps",
    "plot_mssa": "ensketch.report.mssa",
    "plot_regimes": "ensketch.report.regimes",
    "project": "ensketch.projecting",
    "regimes": "ensketch.analyses.regimes",
    "report": "ensketch.report",
    "write_example": "ensketch.example",
    "stone_sample_size": "ensketch.kernels.stone",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ensketch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
