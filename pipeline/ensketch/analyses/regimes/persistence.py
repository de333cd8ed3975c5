"""How often regimes occur, how long they last, and what follows what."""

import numpy as np

from ensketch.array_types import Array


def table(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """Counts of each pair, leaving out those with a negative member."""
    both = (rows >= 0) & (columns >= 0)
    flat = rows[both].astype(np.intp) * shape[1] + columns[both]
    return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)


def row_shares(counts: Array) -> Array:
    """Each count over the total of its row; NaN for an empty row."""
    totals = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))


def transition_counts(labels: Array, segments: Array, count: int) -> Array:
    """Steps from each regime to each, never across members, gaps in time or outliers."""
    joined = segments[1:] == segments[:-1]
    return table(labels[:-1][joined], labels[1:][joined], (count, count))


def mean_stay(counts: Array) -> Array:
    """Steps spent per exit seen, so that a stay cut short by the record's end is not too short."""
    exits = counts.sum(axis=1) - counts.diagonal()
    return np.asarray(counts.sum(axis=1) / np.where(exits > 0, exits, np.nan))


def foretold(labels: Array, known: Array) -> float:
    """The share of wrong guesses at `labels` that `known` saves: Goodman and Kruskal's lambda."""
    counts = table(known, labels, (known.max() + 1, labels.max() + 1))
    commonest = counts.sum(axis=0).max()
    return float((counts.max(axis=1).sum() - commonest) / max(1, counts.sum() - commonest))
