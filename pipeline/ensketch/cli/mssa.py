"""`ensketch mssa`."""

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Words
from ensketch.cli.mode_table import by_mode, mode_table

_COLUMNS = {
    "explained_variance_ratio": ("variance", ".2%"),
    "red_noise_high": ("needed", ".2%"),
    "p_value": ("p", ".2f"),
    "period": ("period", ".4g"),
    "period_low": ("from", ".4g"),
    "period_high": ("to", ".4g"),
    "pair": ("pair", "d"),
}


def mssa(
    store: str,
    *,
    window: int | None = None,
    n_modes: int = 20,
    surrogates: int = 100,
    level: float = 0.05,
    seed: int = 0,
    refine: bool = True,
    maps: bool = True,
    source: Words = None,
    computing: Computing = DEFAULTS,
) -> None:
    """Find oscillations by multichannel singular spectrum analysis, and save them in the store.

    Example: `ensketch mssa tas.zarr --window 60`

    Parameters
    ----------
    store
        A sketch, or raw data for the exact analysis.
    window
        Time steps in a window; about the longest period sought. Default: a third of the longest
        run, and at most 60.
    n_modes
        Modes to find. An oscillation takes two.
    surrogates
        Spectra of noise for the Monte Carlo test; 0 skips it.
    level
        The chance that noise without a spectral peak yields any significant mode.
    seed
        Seed of the surrogates.
    refine
        Read the source once, to correct the sketch's leading components.
    maps
        Read the source once, for maps of each oscillation.
    source
        The sketch's source, if it has moved.
    """
    from ensketch.analyses.mssa import mssa as analyse

    with computing.session():
        result = analyse(
            store,
            window,
            n_modes,
            surrogates=surrogates,
            level=level,
            seed=seed,
            refine=refine,
            maps=maps,
            source=source,
        )
    cycles = {
        str(name): each.values for name, each in result.items() if each.dims == ("oscillation",)
    }
    facts = by_mode(result) | cycles | {"period_units": result["period"].units}
    computing.show(facts, mode_table(result, _COLUMNS))
