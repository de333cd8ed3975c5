"""The options of `bcm`."""

from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Real
from typing import Annotated, Literal

from ensketch import checks
from ensketch.framework.options import PYTHON_ONLY, Count, Seed, SourceOptions
from ensketch_storage.errors import InputError

Sigma = Literal["linear", "tanh", "relu"]
Optimizer = Literal["lbfgs", "gradient", "stochastic"]

LEVEL = 0.05
"""A neuron counts if its p-value is below this."""


def checked_eta(eta: object, neurons: int) -> float:
    if not (isinstance(eta, Real) and 0 <= float(eta) < inf):
        raise InputError(f"eta must be a number of at least 0, not {eta!r}.")
    if abs(float(eta) * (neurons - 1) - 1) < 1e-6:
        raise InputError(
            f"eta={eta:g} is 1/(N−1) for {neurons} neurons, which makes the inhibition singular."
        )
    return float(eta)


@dataclass(frozen=True)
class BcmOptions(SourceOptions):
    """Train BCM neurons with lateral inhibition.

    Each neuron's index E[c̃³]/E[c̃²]^1.5 is given for the training samples, for held-out ones and
    for a Gaussian. Only the gap between the last two is evidence: noise fits the first too.

    Returns
    -------
    xarray.Dataset
        `theta`, `third_moment`, `risk`, `p_value`, `response` and `patterns`, by neuron.

    Examples
    --------
    >>> es.bcm(es.lorenz63(2000), n_neurons=1)["response"].shape
    (2000, 1)
    """

    data: object
    """A sketch or its path, or unprojected data: anything that `open_ensemble` takes."""
    n_neurons: Annotated[int, checks.whole(1, 1024)] = 3
    """Train this many. Of those that end up alike only the best is returned, unless `raw`."""
    _: KW_ONLY
    eta: float = 0.0
    """The strength of the inhibition between neurons."""
    sigma: Sigma | None = None
    """The response. By default "tanh", which is 5·tanh(a/5)."""
    bias: bool = False
    """Give each neuron a constant input too."""
    optimizer: Optimizer = "lbfgs"
    """L-BFGS, batch gradient descent, or the stochastic rule with a sliding threshold."""
    n_axes: Count = 64
    """Whiten to this many leading principal axes, or to one per 20 training samples if fewer."""
    raw: bool = False
    """The textbook neuron: input as it is, and by default linear and with nothing held out."""
    holdout: bool | None = None
    """Keep 30% of the members, or of each run, from training."""
    independent: bool = False
    """The samples are independent draws, and their order means nothing."""
    initial: Annotated[object, PYTHON_ONLY] = None
    """Starting weights, input × neuron: the axes or raw components, and then the bias."""
    tolerance: Annotated[float | None, checks.positive] = None
    """Stop when no neuron's gradient exceeds this times its Θ. By default 1e-6, or 0.01 where the
    stochastic rule or the kink of "relu" leaves noise in the gradient."""
    max_passes: Count = 1000
    """Stop after this many passes over the sketch even so."""
    rate: Annotated[float | None, checks.positive] = None
    """The first step size of a descent, for inputs of unit size."""
    batch_size: Count = 32
    """Samples in one stochastic step."""
    patterns: bool = True
    """Regress the source on each response, which takes one pass over it."""
    seed: Seed = 0
    """Draws the starting weights and the held-out members."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "eta", checked_eta(self.eta, self.n_neurons))

    def reads_source(self, exact: bool) -> bool:
        return self.patterns

    def idle(self) -> dict[str, str]:
        rules = {
            "eta": ("n_neurons", self.n_neurons == 1),
            "n_axes": ("raw", self.raw),
            "independent": ("holdout", self.raw if self.holdout is None else not self.holdout),
            "batch_size": ("optimizer", self.optimizer != "stochastic"),
            "source": ("patterns", not self.patterns),
        }
        return {name: other for name, (other, holds) in rules.items() if holds}
