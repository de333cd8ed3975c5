"""Trajectories on the Lorenz attractors, as test data of known dimension."""

import numpy as np
from scipy.integrate import odeint

from ensketch.array_types import Array
from ensketch_storage.errors import InputError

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
    """`n` states of the Lorenz (1963) system, `dt` apart, as an n × d array.

    With d > 3 the attractor is turned into a random subspace, which keeps every distance.
    """
    _check(n, d, 3, dt)

    def tendency(state: Array, _: float) -> tuple[float, float, float]:
        x, y, z = state.tolist()
        return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

    rng = np.random.default_rng(seed)
    states = _sample(tendency, 1 + rng.standard_normal(3), n, dt)
    return states if d == 3 else states @ np.linalg.qr(rng.standard_normal((d, 3)))[0].T


def lorenz96(
    n: int, d: int = 40, *, dt: float = 0.25, forcing: float = 8.0, seed: int = 0
) -> Array:
    """`n` states of the Lorenz (1996) system of `d` variables, `dt` apart, as an n × d array."""
    _check(n, d, 4, dt)
    around = np.arange(-2, d + 1) % d

    def tendency(state: Array, _: float) -> Array:
        ring = state[around]
        return np.asarray((ring[3:] - ring[:-3]) * ring[1:-2] - state + forcing)

    return _sample(tendency, forcing + np.random.default_rng(seed).standard_normal(d), n, dt)


def _check(n: int, d: int, least: int, dt: float) -> None:
    if n < 1 or d < least or not 0 < dt < np.inf:
        raise InputError(f"This system needs n ≥ 1, d ≥ {least} and dt > 0, not {n}, {d} and {dt}.")


def _sample(tendency: object, start: Array, n: int, dt: float) -> Array:
    times = np.r_[0, _SPIN_UP + dt * np.arange(n)]
    return np.asarray(odeint(tendency, start, times, rtol=1e-7, atol=1e-7, mxstep=10**8)[1:])
