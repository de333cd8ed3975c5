"""Ensembles with known regimes that hide beneath much stronger noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idctn

from ensketch import checks
from ensketch.array_types import Array

Noise = Literal["gaussian", "skewed", "heavy"]

_SKEWED_MODES = 5


@dataclass(frozen=True)
class Planted:
    values: NDArray[np.float32]  # member, time, *grid
    labels: NDArray[np.int64]  # member, time; -1 for an outlier
    maps: NDArray[np.float32]  # regime, *grid: each regime's departure from the long-run mean


def planted(
    shares: Sequence[float] = (0.4, 0.3, 0.2, 0.1),
    *,
    members: int = 20,
    steps: int = 500,
    grid: tuple[int, ...] = (24, 48),
    separation: float = 8.0,
    ring: bool = False,
    stay: float = 0.8,
    memory: float = 0.5,
    modes: int = 100,
    noise: Noise = "gaussian",
    outliers: float = 0.0,
    seed: int = 0,
) -> Planted:
    """Generate an ensemble with known regimes, which its leading EOFs do not show.

    It is a Markov chain over the regimes, plus red noise in smooth patterns, plus white noise.

    Parameters
    ----------
    shares
        How often each regime occurs. `[1]` plants no regimes.
    members, steps
        The number of members, and of time steps in each.
    grid
        The shape of a field.
    separation
        The distance between the regimes' centres, in standard deviations.
    ring
        Put the centres on a ring, on which only neighbours are `separation` apart.
    stay
        The chance that a step keeps its regime. Otherwise it draws one by `shares`.
    memory
        The lag-1 correlation of the noise.
    modes
        The number of noise patterns, whose standard deviations fall from 30.
    noise
        "gaussian", "skewed" (log-normal in five patterns) or "heavy" (Student's t).
    outliers
        The share of samples that are spoiled by large errors.
    seed
        Draws everything.

    Returns
    -------
    Planted
        `values` (member × time × grid), `labels` (member × time; −1 for an outlier) and `maps`
        (regime × grid), each regime's departure from the long-run mean.

    Examples
    --------
    >>> made = es.planted([0.6, 0.4], members=2, steps=50, grid=(6, 8))
    >>> made.values.shape, made.maps.shape
    ((2, 50, 6, 8), (2, 6, 8))
    """
    checks.one_of("noise", noise, get_args(Noise))
    members = checks.whole_number("members", members, 1)
    steps = checks.whole_number("steps", steps, 1)
    rng = np.random.default_rng(seed)
    weights = np.asarray(shares, float) / np.sum(shares)
    centres = _centres(len(weights), separation, ring)
    centres -= weights @ centres
    axes = centres.shape[1]
    cells = int(np.prod(grid))
    modes = min(modes, cells - axes)

    labels = rng.choice(len(weights), (members, steps), p=weights)
    kept = rng.random((members, steps)) < stay
    state = rng.standard_normal((members, steps, axes + modes), dtype=np.float32)
    for step in range(1, steps):
        labels[:, step] = np.where(kept[:, step], labels[:, step - 1], labels[:, step])
        state[:, step] = memory * state[:, step - 1] + (1 - memory**2) ** 0.5 * state[:, step]
    if noise == "skewed":  # log-normal, standardised
        leading = state[..., axes : axes + _SKEWED_MODES]
        leading[:] = (np.exp(0.6 * leading - 0.18) - 1) / np.sqrt(np.expm1(0.36))
    if noise == "heavy":  # Student's t with 3 degrees of freedom
        state *= np.sqrt(3 / rng.chisquare(3, (members, steps, 1)))
    state[..., axes:] *= 30 / np.arange(1, modes + 1) ** 0.8
    state[..., :axes] += centres[labels]

    patterns = _smooth_patterns(grid, axes + modes, rng)
    values = state.reshape(members * steps, -1) @ patterns
    for member in np.split(values, members):
        member += 0.5 * rng.standard_normal(member.shape, dtype=np.float32)
    spoiled = rng.choice(len(values), round(outliers * len(values)), replace=False)
    values[spoiled] += 10 * values[:1000].std() * rng.standard_normal((len(spoiled), cells))
    labels.flat[spoiled] = -1
    maps = (centres @ patterns[:axes]).astype(np.float32)
    return Planted(values.reshape(members, steps, *grid), labels, maps.reshape(-1, *grid))


def _centres(count: int, separation: float, ring: bool) -> Array:
    if not ring:
        return np.asarray(np.eye(count) * separation / np.sqrt(2))
    points = np.exp(2j * np.pi * np.arange(count) / count)
    points *= separation / abs(points[1] - points[0])
    return np.column_stack([points.real, points.imag])


def _smooth_patterns(grid: tuple[int, ...], count: int, rng: np.random.Generator) -> Array:
    """Orthonormal rows: random mixtures of the grid's longest waves."""
    wave_numbers = (np.indices(grid) ** 2).sum(axis=0).ravel()
    longest = np.argsort(wave_numbers, kind="stable")[:count]
    spectra = np.zeros((count, wave_numbers.size))
    spectra[:, longest] = np.linalg.qr(rng.standard_normal((count, count)))[0]
    fields = idctn(spectra.reshape(count, *grid), axes=range(1, len(grid) + 1), norm="ortho")
    return np.asarray(fields.reshape(count, -1), np.float32)
