"""`ensketch bcm`."""

from typing import Literal

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Switch, Words
from ensketch.cli.mode_table import by_mode, mode_table

_COLUMNS = {
    "mode": ("neuron", "d"),
    "risk": ("risk", ".4g"),
    "training_index": ("training index", ".2f"),
    "held_out_index": ("held out", ".2f"),
    "gaussian_index": ("if Gaussian", ".2f"),
    "p_value": ("p", ".2g"),
}


def bcm(
    store: str,
    *,
    n_neurons: int = 3,
    eta: float = 0.0,
    sigma: Literal["tanh", "linear", "relu"] | None = None,
    bias: Switch = False,
    optimizer: Literal["lbfgs", "gradient", "stochastic"] = "lbfgs",
    n_axes: int = 64,
    raw: Switch = False,
    holdout: bool | None = None,
    independent: Switch = False,
    tolerance: float | None = None,
    max_passes: int = 1000,
    rate: float | None = None,
    batch_size: int = 32,
    patterns: bool = True,
    source: Words = None,
    seed: int = 0,
    computing: Computing = DEFAULTS,
) -> None:
    """Train BCM neurons, and save their responses and maps in the store.

    Example: `ensketch bcm tas.zarr --n-neurons 3 --eta 0.1`

    Parameters
    ----------
    store
        A sketch, or raw data.
    n_neurons
        Neurons to train. Of those that end up alike only the best is kept, unless --raw.
    eta
        The strength of the inhibition between them.
    sigma
        The response. Default: tanh, which saturates at 5.
    bias
        Give each neuron a constant input too.
    optimizer
        L-BFGS, batch gradient descent, or the stochastic rule with a sliding threshold.
    n_axes
        Whiten to at most this many leading principal axes.
    raw
        The textbook neuron: input as it is, and by default linear and with nothing held out.
    holdout
        Keep 30% of the members, or of each run, from training.
    independent
        The samples are independent draws, and their order means nothing.
    tolerance
        Stop when no neuron's gradient exceeds this times its threshold.
    max_passes
        Or after this many passes over the sketch.
    rate
        The first step size of the gradient and stochastic optimizers.
    batch_size
        Samples in one stochastic step.
    patterns
        Make maps, which takes one pass over the source.
    source
        The sketch's source, if it has moved.
    seed
        For the starting weights and the choice of held-out members.
    """
    from ensketch.analyses.bcm import bcm as analyse

    with computing.session():
        result = analyse(
            store,
            n_neurons,
            eta=eta,
            sigma=sigma,
            bias=bias,
            optimizer=optimizer,
            n_axes=n_axes,
            raw=raw,
            holdout=holdout,
            independent=independent,
            tolerance=tolerance,
            max_passes=max_passes,
            rate=rate,
            batch_size=batch_size,
            patterns=patterns,
            source=source,
            seed=seed,
        )
    neurons = result.rename(neuron="mode")
    facts = by_mode(neurons) | {"converged": result["converged"].values}
    computing.show(facts, mode_table(neurons, _COLUMNS))
