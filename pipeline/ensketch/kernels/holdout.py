"""Which samples are held out, and how to cut them into nearly independent blocks."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from ensketch.array_types import Array

FEWEST_BLOCKS = 5

_MOST_BLOCKS = 64
_BLOCK_TIMES = 3  # a block lasts at least this many integrated autocorrelation times
_FEWEST_MEMBERS = 10  # to hold out whole ones
SPLIT_BYTES = 80  # for each sample, to hold some out and to count visits


@dataclass(frozen=True)
class Holdout:
    held_out: Array  # per sample
    unit: Array  # per sample: samples of different units are independent
    description: str


def hold_out(series: Array, independent: bool, rng: np.random.Generator) -> Holdout:
    """Set 30% aside: whole members if there are enough, else three stretches of each run."""
    units = np.arange(len(series)) if independent else np.unique(series, return_inverse=True)[1]
    sizes = np.bincount(units)
    if independent or (len(sizes) >= _FEWEST_MEMBERS and sizes.max() <= len(series) / 3):
        chosen = rng.permutation(len(sizes)) < round(0.3 * len(sizes))
        noun = "samples" if independent else "members"
        return Holdout(chosen[units], units, f"{chosen.sum()} of {len(sizes)} {noun}")
    order = np.argsort(units, kind="stable")
    position = np.empty(len(units), int)
    position[order] = np.arange(len(units)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    tenth = 10 * position // sizes[units]
    return Holdout(np.isin(tenth, (1, 5, 9)), units, "three tenths of each run")


def correlation_time(values: Array) -> float:
    """Samples per independent one: the autocorrelation summed up to its first zero."""
    values = np.clip(values, *np.quantile(values, (0.01, 0.99)))  # spikes would hide the memory
    length = next_fast_len(2 * len(values), real=True)
    covariance = irfft(np.abs(rfft(values - values.mean(), length)) ** 2, length)[: len(values)]
    if covariance[0] <= 0:
        return 1.0
    return max(1.0, float(2 * covariance[: np.argmax(covariance <= 0)].sum() / covariance[0] - 1))


def blocks(values: Array, unit: Array) -> Array:
    """A block number for each of `values`, which are in time order within a unit."""
    if len(values) < FEWEST_BLOCKS:
        return np.zeros(len(values), int)
    in_time = min(_MOST_BLOCKS, int(len(values) / (_BLOCK_TIMES * correlation_time(values))))
    numbers = np.unique(unit, return_inverse=True)[1]
    if numbers.max() + 1 >= in_time:
        return np.asarray(numbers % _MOST_BLOCKS)
    return np.arange(len(values)) * in_time // len(values)
