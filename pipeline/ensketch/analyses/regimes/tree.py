"""Split whitened samples at valleys that held-out samples confirm, and each part again."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from ensketch.analyses.regimes import mixture
from ensketch.analyses.regimes.node import Cut, Node, WhitenedRows
from ensketch.array_types import Array


@dataclass(frozen=True)
class Tree:
    labels: Array
    cuts: list[Cut]  # those made or, if none was, the best one found
    confirmed: int  # the number of groups that held-out valleys support
    parts: Array  # each row's group among those
    p_multimodal: float
    p_calendar: float  # for a valley that only the seasons make
    p_gaussian: float
    independent_samples: float  # held out


def grow(
    samples: WhitenedRows,
    alpha: float,
    fewest: int,
    most: int,
    rng: np.random.Generator,
    pool: Executor,
) -> Tree:
    """Split while a valley is confirmed, up to `most` groups; then, regardless, up to `fewest`."""
    labels = np.zeros(len(samples.z), int)
    root = Node(samples, np.arange(len(labels)), [], rng)
    p_gaussian, first = pool.submit(root.gaussian_p), root.cut()
    options, cuts, hints, confirmed, tidy = [first], list[Cut](), list[Array](), 1, True
    parts = labels.copy()

    def best_cut(label: int, stream: np.random.Generator) -> Cut | None:
        return Node(samples, np.flatnonzero(labels == label), hints, stream).cut()

    while len(options) < most:
        possible = {label: cut for label, cut in enumerate(options) if cut}
        ranked = sorted(possible, key=lambda label: -possible[label].score)
        supported = [label for label in ranked if possible[label].p < alpha]
        if not supported and not tidy:
            # A cut leaves slivers of one regime in another, and they hide further valleys.
            changed, tidy = _tidy(samples, labels, len(options)), True
        elif chosen := supported[: most - len(options)] or ranked[: int(len(options) < fewest)]:
            confirmed += len(chosen) if supported and confirmed == len(options) else 0
            changed, tidy = list(chosen), False
            for label in chosen:
                cut = possible[label]
                labels[cut.rows[cut.beyond]] = len(options)
                changed.append(len(options))
                options.append(None)
                cuts.append(cut)
                hints.extend(cut.runners_up)
            if confirmed == len(options):
                parts = labels.copy()
        else:
            break
        if len(options) < most:
            found = pool.map(best_cut, changed, rng.spawn(len(changed)))
            for label, option in zip(changed, found, strict=True):
                options[label] = option
    p_multimodal = first.p if first and (first.testable or first.p < alpha) else np.nan
    cuts = cuts or ([first] if first else [])
    p_values = p_multimodal, first.p_calendar if first else 1.0, p_gaussian.result()
    return Tree(labels, cuts, confirmed, parts, *p_values, root.independent())


def _tidy(samples: WhitenedRows, labels: Array, count: int) -> list[int]:
    """Relabel in place by a mixture fitted to training rows. Returns the groups that changed."""
    train = samples.inlier & ~samples.held_out
    used = np.unique(labels[train])
    fitted = mixture.fit(samples.z[train], labels[train], len(used))
    before = labels.copy()
    labels[:] = used[fitted.labels(samples.z)]
    moved = labels != before
    strays = np.bincount(np.concatenate([labels[moved], before[moved]]), minlength=count)
    return list(np.flatnonzero(strays > 0.01 * np.bincount(before, minlength=count)))
