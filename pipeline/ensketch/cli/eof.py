"""`ensketch eof`."""

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Words
from ensketch.cli.mode_table import by_mode, mode_table

_COLUMNS = {
    "explained_variance_ratio": ("variance", ".2%"),
    "north_error": ("± North", ".2%"),
    "separated": ("separated", ""),
}


def eof(
    store: str,
    *,
    n_modes: int = 10,
    refine: bool = True,
    tolerance: float = 5e-4,
    max_reads: int = 12,
    source: Words = None,
    computing: Computing = DEFAULTS,
) -> None:
    """Find the leading EOFs, and save their maps and scores in the store.

    Example: `ensketch eof tas.zarr --n-modes 5`

    Parameters
    ----------
    store
        A sketch, or raw data.
    n_modes
        Modes to find.
    refine
        Refine against the source. Without, scores come from the sketch, and maps from one read.
    tolerance
        Stop once each variance's relative error and each map's 1 − correlation are below this.
    max_reads
        Read the source at most this many times.
    source
        The sketch's source, if it has moved.
    """
    from ensketch.analyses.eof import eof as analyse

    with computing.session():
        result = analyse(
            store, n_modes, refine=refine, tolerance=tolerance, max_reads=max_reads, source=source
        )
    computing.show(by_mode(result), mode_table(result, _COLUMNS))
