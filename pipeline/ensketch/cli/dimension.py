"""`ensketch dimension`."""

from ensketch.cli.computing import DEFAULTS, Computing


def dimension(
    store: str,
    *,
    theiler: int | None = None,
    pairs: int = 5_000_000_000,
    seed: int = 0,
    computing: Computing = DEFAULTS,
) -> None:
    """Estimate the correlation dimension, and save the correlation sum in the store.

    Example: `ensketch dimension tas.zarr --theiler 12`

    Parameters
    ----------
    store
        A sketch, or raw data for the exact sum.
    theiler
        Leave out pairs from one member that are at most this many steps apart. Default: twice the
        decorrelation time.
    pairs
        If there are more pairs than this, draw about this many at random.
    seed
        Seed of that draw.
    """
    from ensketch.analyses.dimension import correlation_dimension

    with computing.session():
        result = correlation_dimension(store, theiler=theiler, pairs=pairs, seed=seed)
    facts = {str(name): each.values for name, each in result.items() if not each.dims}
    counted = f"Counted {int(result['pairs']):,} pairs, with a Theiler window of {result.theiler}."
    computing.show(facts | result.attrs, f"{result.summary}\n{counted}")
