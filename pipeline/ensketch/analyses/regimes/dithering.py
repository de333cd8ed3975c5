"""Noise that fills the gaps between the levels of counts and rounded values."""

import numpy as np

from ensketch.array_types import Array

_FEWEST_LEVELS = 4  # fewer are states rather than a scale


def level_steps(rows: Array) -> Array:
    """For each column that keeps repeating its values, the least step between them; else 0."""
    gaps = np.diff(np.sort(rows, axis=0).astype("f8"), axis=0)
    levels = 1 + np.count_nonzero(gaps, axis=0)
    discrete = (levels >= _FEWEST_LEVELS) & (levels <= len(rows) / 2)
    return np.where(discrete, gaps.min(axis=0, where=gaps > 0, initial=np.inf), 0)


def dither(steps: Array, count: int, rng: np.random.Generator) -> Array:
    """Uniform over one step, which turns a column into its histogram, with the same modes."""
    return np.asarray(steps * rng.uniform(-0.5, 0.5, (count, len(steps))))
