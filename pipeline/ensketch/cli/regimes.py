"""`ensketch regimes`."""

from typing import Literal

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
    "agreement",
    "n_groups",
    "p_surrogates",
    "start_agreement",
    "half_agreement",
)


def regimes(
    store: str,
    *,
    n_regimes: int | None = None,
    method: Literal["auto", "bcm", "kmeans"] = "auto",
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
    method
        bcm searches for valleys, and kmeans clusters the leading EOFs. auto is bcm, unless
        --n-regimes is given and the search cannot back that many.
    max_regimes
        Without --n-regimes, stop at this many. kmeans tests every number up to it.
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
        For the starts, the surrogates and the choice of held-out members.
    """
    from ensketch.analyses.regimes import regimes as analyse

    with computing.session():
        result = analyse(
            store,
            n_regimes,
            method=method,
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
    facts = {name: result[name].values for name in _FACTS if name in result} | result.attrs
    computing.show(facts, table if result["n_regimes"] > 1 else result.attrs["summary"])
