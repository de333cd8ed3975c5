"""A bank of saturating BCM neurons that search whitened rows for directions with a gap.

A neuron answers c = S·u with u = logistic(gain·(w·z − t)), ‖w‖ = 1 and S = 2/(3p). Its BCM
risk is −S²/9 times the index J = 2·E[u³]/p − (E[u²]/p)². J reaches its bound of 1 when the
neuron answers fully to a share p of the rows and not at all to the rest.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import ndtri

from ensketch.array_types import Array

_SHARES = (0.5, 0.3, 0.15, 0.06)
_AXES = (8, 16, 32, 64)  # a neuron sees only this many leading axes: fewer fit less noise
_STARTS = 6
_SEARCH_ROWS = 8_000
_TILE_VALUES = 320_000  # with smaller tiles, threads mostly wait for each other's Python


@dataclass(frozen=True)
class Bank:
    weights: Array  # neuron × axis, unit rows
    thresholds: Array
    shares: Array
    axes: Array  # how many leading axes each neuron sees

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, chosen: Array | slice) -> "Bank":
        return Bank(
            self.weights[chosen], self.thresholds[chosen], self.shares[chosen], self.axes[chosen]
        )

    def __add__(self, other: "Bank") -> "Bank":
        return Bank(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    def distinct(self, cosine: float) -> "Bank":
        return self[distinct(self.weights, cosine)]


def distinct(directions: Array, cosine: float) -> Array:
    """False for each unit row that repeats an earlier one, up to its sign."""
    alike = np.abs(directions @ directions.T) >= cosine
    kept = np.ones(len(directions), bool)
    for row in range(len(directions)):
        if kept[row]:
            kept[row + 1 :] &= ~alike[row, row + 1 :]
    return kept


def index(second: Array, third: Array, shares: Array | float) -> Array:
    """The neuron's index J, from E[u²] and E[u³]."""
    return np.asarray(2 * third / shares - (second / shares) ** 2)


def search(z: Array, hints: Array, rng: np.random.Generator) -> Bank:
    """Start neurons all over the sphere and let them climb while their gain rises."""
    if len(z) > _SEARCH_ROWS:
        z = z[rng.choice(len(z), _SEARCH_ROWS, replace=False)]
    width = z.shape[1]
    bank = climb(z, _starts(z, rng), 1.0, 8).distinct(0.99)
    # A neuron with half of the axes may have caught the edge of something in the other half.
    half = bank[(bank.axes < width) & (bank.axes >= width / 2)].distinct(0.9)
    bank += replace(half, axes=np.full(len(half), width))
    if len(hints):  # these are close already, and a low gain would lead them off
        ones = np.ones(len(hints), int)
        bank += settle(z, Bank(_unit(hints), 0 * ones, ones / 2, width * ones).distinct(0.95), 3)
    return climb(z, climb(z, bank, 2.0, 12).distinct(0.99), 4.0, 6)


def _starts(z: Array, rng: np.random.Generator) -> Bank:
    """Neurons aimed at single rows, at the side where far rows gather, and at k-means centres."""
    width = z.shape[1]
    rungs = sorted({min(axes, width) for axes in _AXES} | {width})
    plan = [(axes, share) for axes in rungs for share in _SHARES for _ in range(_STARTS)]
    aims = [z[rng.integers(len(z), size=len(plan))]]
    for axes in rungs:
        aims.append((np.vecdot(z[:, :axes], z[:, :axes]) @ z)[None])
        plan.append((axes, _SHARES[-1]))
    for axes in rungs[-2:]:
        for count in (4, 8):
            members = rough_groups(z[:, :axes], count, rng)
            aims.append(members @ z)
            plan += [(axes, share) for share in members.mean(axis=1).clip(0.03, 0.5)]
    seen, shares = np.array(plan).T
    weights = np.vstack(aims) + 1e-3 * rng.standard_normal((len(plan), width))
    weights *= np.arange(width) < seen[:, None]
    return Bank(_unit(weights), ndtri(1 - shares), shares, seen.astype(int))


def rough_groups(z: Array, count: int, rng: np.random.Generator) -> Array:
    """Membership, cluster × row, after a few of Lloyd's steps: only a start is needed."""
    centres = z[rng.integers(len(z), size=count)]
    for _ in range(10):
        nearest = (z @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = (nearest == np.arange(count)[:, None]).astype(z.dtype)
        centres = members @ z / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return np.asarray(members)


def climb(z: Array, bank: Bank, gain: float, passes: int) -> Bank:
    """Newton steps on the sphere. A step that lowers J is taken back, and the next is shorter."""
    rows = np.ones((len(z), z.shape[1] + 1), "f4")  # the ones carry the threshold
    rows[:, :-1] = z
    seen = np.arange(z.shape[1]) < bank.axes[:, None]
    weights, thresholds = bank.weights.copy(), bank.thresholds.copy()
    state = _measure(rows, bank, gain)
    step = np.ones(len(bank))
    for _ in range(passes - 1):
        gradient, (_, slope, curvature, threshold_curvature) = state[:, :-4], state[:, -4:].T
        radial = (gradient * weights).sum(axis=1)
        tangent = (gradient - radial[:, None] * weights) * seen
        length = np.linalg.norm(tangent, axis=1) + 1e-12
        turn = step * length / np.maximum(np.abs(curvature - radial), length)
        shift = step * np.clip(slope / (np.abs(threshold_curvature) + 1e-12), -0.3, 0.3)
        moving = np.flatnonzero(np.maximum(turn, np.abs(shift)) > 3e-3)
        if not len(moving):
            break
        turned = _unit(weights + (turn / length)[:, None] * tangent)
        trial = replace(bank, weights=turned, thresholds=thresholds + shift)[moving]
        outcome = _measure(rows, trial, gain)
        better = outcome[:, -4] >= state[moving, -4]
        improved = moving[better]
        weights[improved], thresholds[improved] = trial.weights[better], trial.thresholds[better]
        state[improved] = outcome[better]
        step[moving] = np.where(better, np.minimum(1, 1.5 * step[moving]), step[moving] / 2)
    return replace(bank, weights=weights, thresholds=thresholds)


def settle(z: Array, bank: Bank, passes: int) -> Bank:
    """Turn each neuron towards the mean of the rows it answers to: EM for two groups.

    This uses every row, not just those near the threshold, and so fits much less noise.
    """
    seen = np.arange(z.shape[1]) < bank.axes[:, None]
    odds = 8 * (bank.weights.astype("f4") @ z.T - bank.thresholds[:, None].astype("f4"))
    for _ in range(passes):
        answers = 0.5 + 0.5 * np.tanh(odds / 2)
        shares = answers.mean(axis=1).clip(1e-3, 1 - 1e-3)
        balance = shares * (1 - shares)
        apart = answers @ z * seen / (len(z) * balance[:, None]) + 1e-9 * bank.weights
        distance = np.linalg.norm(apart, axis=1)
        gain = distance / np.maximum(1 - balance * distance**2, 1e-3)
        thresholds = (0.5 - shares) * distance + np.log(1 / shares - 1) / gain
        weights = _unit(apart).astype("f4")
        odds = gain[:, None].astype("f4") * (weights @ z.T - thresholds[:, None].astype("f4"))
    return replace(bank, weights=weights, thresholds=thresholds, shares=shares)


def _measure(rows: Array, bank: Bank, gain: float) -> Array:
    """Per neuron: ∂J/∂w, then J, ∂J/∂t, and J's curvature across w and along t."""
    count, p = len(bank), bank.shares
    affine = (np.column_stack([bank.weights, -bank.thresholds]) * gain / 2).astype("f4")
    sums = np.zeros((2 * count, rows.shape[1]))  # of u²(1−u)·z, then of u³(1−u)·z
    second, fifth = np.zeros((2, count))
    tile = max(256, _TILE_VALUES // count)
    for start in range(0, len(rows), tile):
        block = rows[start : start + tile]
        u = affine @ block.T
        np.tanh(u, out=u)
        u *= 0.5
        u += 0.5
        slopes = np.empty((2, *u.shape), "f4")
        second += np.vecdot(u, u)
        np.multiply(u, u, out=slopes[0])
        np.multiply(slopes[0], u, out=slopes[1])
        slopes[0] -= slopes[1]
        np.multiply(slopes[0], u, out=slopes[1])
        fifth += np.vecdot(slopes[1], u)
        sums += slopes.reshape(2 * count, -1) @ block
    low, high = np.split(sums / len(rows), 2)
    second, fifth = second / len(rows), fifth / len(rows)
    a, b = low[:, -1], high[:, -1]
    pull, push = 6 / p, 4 * second / p**2
    gradient = gain * (pull[:, None] * high - push[:, None] * low)
    curvature = gain**2 * (pull * (3 * b - 4 * fifth) - push * (2 * a - 3 * b))
    along = curvature - 8 * (gain * a / p) ** 2
    value = index(second, second - a, p)
    return np.column_stack([gradient[:, :-1], value, -gradient[:, -1], curvature, along])


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
