"""Random projection and analysis of climate ensembles that do not fit in memory."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `ensketch --help` and worker start-up stay quick.
_HOMES = {
    "Ensemble": "ensketch.ensemble.model",
    "InputError": "ensketch_storage.errors",
    "Plan": "ensketch.planning",
    "Sketch": "ensketch.sketch",
    "audit": "ensketch.analyses.audit",
    "bcm": "ensketch.analyses.bcm",
    "bcm_statistics": "ensketch.analyses.bcm",
    "connect": "ensketch_clusters",
    "correlation_dimension": "ensketch.analyses.dimension",
    "eof": "ensketch.analyses.eof",
    "min_dim": "ensketch.kernels.bounds",
    "mssa": "ensketch.analyses.mssa",
    "open_ensemble": "ensketch.ensemble.opening",
    "open_sketch": "ensketch.stored",
    "plan": "ensketch.planning",
    "project": "ensketch.projecting",
    "regimes": "ensketch.analyses.regimes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ensketch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
