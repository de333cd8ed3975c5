"""The few items that leave all others nearest to one of them."""

from itertools import combinations
from math import comb

import numpy as np

from ensketch.array_types import Array

_MOST_LOOKUPS = 20_000_000
_STARTS = 10


def costs(distances: Array, picks: Array) -> Array:
    """For each row of `picks`: the mean distance from an item to the nearest of them."""
    batches = np.array_split(picks, 1 + picks.size * len(distances) // 1_000_000)
    return np.concatenate([distances[each].min(axis=1).mean(axis=1) for each in batches])


def tries_all(count: int, n: int) -> bool:
    """Whether `medoids` tries every choice of n among so many."""
    return comb(count, n) * n * count <= _MOST_LOOKUPS


def random_picks(count: int, n: int, how_many: int) -> Array:
    return np.random.default_rng(0).random((how_many, count)).argsort(axis=1)[:, :n]


def medoids(distances: Array, n: int) -> Array:
    """The best of all choices or, if they are too many, of those that no one exchange improves."""
    count = len(distances)
    if tries_all(count, n):
        picks = np.array(list(combinations(range(count), n)))
    else:
        greedy: list[int] = []
        for _ in range(n):
            greedy.append(_best_addition(distances, greedy)[0])
        starts = [greedy, *random_picks(count, n, _STARTS).tolist()]
        picks = np.array([_exchanged(distances, start) for start in starts])
    return np.asarray(np.sort(picks[costs(distances, picks).argmin()]))


def _best_addition(distances: Array, chosen: list[int]) -> tuple[int, float]:
    means = np.minimum(distances, distances[chosen].min(axis=0, initial=np.inf)).mean(axis=1)
    means[chosen] = np.inf
    return int(means.argmin()), float(means.min())


def _exchanged(distances: Array, chosen: list[int]) -> list[int]:
    """Replace each in turn by the best there is, until a whole round gains nothing."""
    least, idle = np.inf, 0
    while idle < len(chosen):
        new, cost = _best_addition(distances, chosen[1:])
        chosen, idle, least = [*chosen[1:], new], 0 if cost < least else idle + 1, min(cost, least)
    return chosen
