"""Three ways down the BCM risk. Each sees the data only through whole passes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from ensketch.analyses.bcm.network import Statistics
from ensketch.array_types import Array

Epoch = Callable[[tuple[Array, Array], float], Array]
"""New weights from (weights, Θ) and a rate."""


class _Finished(Exception):
    pass


@dataclass
class Training:
    """The best weights so far, and the risk that they had after each pass."""

    measure: Callable[[Array], Statistics]
    weights: Array
    scale: float  # root mean square of an input
    tolerance: float
    max_passes: int
    history: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.best = self.measure(self.weights)
        self.history.append(self.best.risk)

    @property
    def residual(self) -> float:
        """The gradient relative to Θ, since near zero weights both vanish without an optimum."""
        lengths = np.linalg.norm(self.best.gradient, axis=0)
        return float((lengths / np.maximum(self.best.theta * self.scale, 1e-300)).max())

    @property
    def converged(self) -> bool:
        return self.residual <= self.tolerance

    @property
    def finished(self) -> bool:
        return self.converged or len(self.history) >= self.max_passes

    def keep(self, neurons: Array, weights: Array) -> None:
        """Once finished, keep only these columns of `weights`, and their history."""
        self.weights = weights[:, neurons]
        self.history = [risk[neurons] for risk in self.history]

    def attempt(self, weights: Array) -> Statistics:
        """One pass, whose weights are kept unless they are worse."""
        with np.errstate(over="ignore", invalid="ignore"):
            found = self.measure(weights)
            lowest = self.best.risk.sum()
            if found.risk.sum() <= lowest + 1e-15 * abs(lowest):
                self.weights, self.best = weights, found
        self.history.append(self.best.risk)
        return found

    def lbfgs(self) -> None:
        def risk(flat: Array) -> tuple[float, Array]:
            if self.finished:
                raise _Finished
            found = self.attempt(flat.reshape(self.weights.shape) / self.scale)
            return found.risk.sum(), found.gradient.ravel() / self.scale

        options = {"ftol": 0, "gtol": 0, "maxcor": 20}
        try:
            start = self.weights.ravel() * self.scale
            minimize(risk, start, jac=True, method="L-BFGS-B", options=options)
        except _Finished:
            return

    def descend(self, rate: float) -> None:
        """Batch gradient descent. The rate halves after a rise in risk, and grows otherwise."""
        rate /= self.scale**2
        while not self.finished:
            found = self.attempt(self.weights - rate * self.best.gradient)
            rate *= 1.3 if found is self.best else 0.5

    def stochastic(self, epoch: Epoch, rate: float) -> None:
        """Epochs of the sliding-threshold rule. One that raises the risk lowers the rate."""
        rate /= self.scale**2
        while not self.finished:
            found = self.attempt(epoch((self.weights, self.best.theta), rate))
            rate *= 1.25 if found is self.best else 0.7
