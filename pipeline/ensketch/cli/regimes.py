"""`ensketch regimes`."""

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Switch, Words
from ensketch.cli.mode_table import mode_table

_FACTS = (
    "n_regimes",
    "supported",
    "p_multimodal",
    "p_gaussian",
    "n_outliers",
    "share",
    "persistence",
    "transition",
)


def regimes(
    store: str,
    *,
    n_regimes: int | None = None,
    max_regimes: int = 12,
    n_axes: int = 64,
    alpha: float = 0.05,
    independent: Switch = False,
    patterns: bool = True,
    source: Words = None,
    seed: int = 0,
    computing: Computing = DEFAULTS,
) -> None:
    """Test for regimes, and save the labels and composite maps in the store.

    Example: `ensketch regimes tas.zarr`

    Parameters
    ----------
    store
        A sketch, or raw data.
    n_regimes
        Return this many, and say whether the data support them.
    max_regimes
        Otherwise, stop at this many.
    n_axes
        Search within at most this many leading principal axes.
    alpha
        The level of each test.
    independent
        The samples are independent draws, and their order means nothing.
    patterns
        Make composite maps, which takes one pass over the source.
    source
        The sketch's source, if it has moved.
    seed
        For the neurons' starts and the choice of held-out members.
    """
    from ensketch.analyses.regimes import regimes as analyse

    with computing.session():
        result = analyse(
            store,
            n_regimes,
            max_regimes=max_regimes,
            n_axes=n_axes,
            alpha=alpha,
            independent=independent,
            patterns=patterns,
            source=source,
            seed=seed,
        )
    columns = {
        "mode": ("regime", "d"),
        "share": ("share", ".1%"),
        "persistence": (f"mean stay (× {result.attrs['time_step']})", ".1f"),
    }
    table = mode_table(result.rename(regime="mode"), columns)
    facts = {name: result[name].values for name in _FACTS} | result.attrs
    computing.show(facts, table if result["n_regimes"] > 1 else result.attrs["summary"])
