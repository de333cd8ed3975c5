"""Trajectories on the Lorenz attractors, as test data of known dimension."""

import numpy as np
from scipy.integrate import odeint

from ensketch import checks
from ensketch.array_types import Array

_SPIN_UP = 30.0  # time units, many Lyapunov times for either system


def lorenz63(
    n: int,
    d: int = 3,
    *,
    dt: float = 0.25,
    sigma: float = 10.0,
    rho: float = 28.0,
    beta: float = 8 / 3,
    seed: int = 0,
) -> Array:
    """Sample the Lorenz (1963) attractor, whose dimension is about 2.06.

    Parameters
    ----------
    n
        The number of states.
    d
        Above 3, the attractor is turned into a random subspace, which keeps every distance.
    dt
        The time between states.
    sigma, rho, beta
        The system's parameters.
    seed
        Draws the start, from which the system first settles on its attractor.

    Returns
    -------
    numpy.ndarray
        The states in time order, n × d.

    Examples
    --------
    >>> es.lorenz63(20, d=50).shape
    (20, 50)
    """
    d = checks.whole_number("d", d, 3)

    def tendency(state: Array, _: float) -> tuple[float, float, float]:
        x, y, z = state.tolist()
        return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

    rng = np.random.default_rng(seed)
    states = _sample(tendency, 1 + rng.standard_normal(3), n, dt)
    return states if d == 3 else states @ np.linalg.qr(rng.standard_normal((d, 3)))[0].T


def lorenz96(
    n: int, d: int = 40, *, dt: float = 0.25, forcing: float = 8.0, seed: int = 0
) -> Array:
    """Sample the Lorenz (1996) system, a ring of variables with chaos of many dimensions.

    Parameters
    ----------
    n
        The number of states.
    d
        The number of variables, at least 4.
    dt
        The time between states.
    forcing
        The constant forcing. The default gives chaos.
    seed
        Draws the start, from which the system first settles on its attractor.

    Returns
    -------
    numpy.ndarray
        The states in time order, n × d.

    Examples
    --------
    >>> es.lorenz96(20, d=8).shape
    (20, 8)
    """
    d = checks.whole_number("d", d, 4)
    around = np.arange(-2, d + 1) % d

    def tendency(state: Array, _: float) -> Array:
        ring = state[around]
        return np.asarray((ring[3:] - ring[:-3]) * ring[1:-2] - state + forcing)

    return _sample(tendency, forcing + np.random.default_rng(seed).standard_normal(d), n, dt)


def _sample(tendency: object, start: Array, n: int, dt: float) -> Array:
    n, dt = checks.whole_number("n", n, 1), checks.positive("dt", dt)
    times = np.r_[0, _SPIN_UP + dt * np.arange(n)]
    return np.asarray(odeint(tendency, start, times, rtol=1e-7, atol=1e-7, mxstep=10**8)[1:])
