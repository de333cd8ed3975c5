"""Split whitened samples at valleys that held-out samples confirm, and each part again."""

from dataclasses import dataclass

import numpy as np

from ensketch.kernels import mixture
from ensketch.kernels.eigen import Array
from ensketch.kernels.regime_node import Cut, Node, Samples


@dataclass(frozen=True)
class Tree:
    labels: Array
    cuts: list[Cut]  # those made or, if none was, the best one found
    confirmed: int  # the number of groups that held-out valleys support
    p_multimodal: float
    p_gaussian: float
    independent_samples: float  # held out


def grow(samples: Samples, alpha: float, fewest: int, most: int, rng: np.random.Generator) -> Tree:
    """Split while a valley is confirmed, up to `most` groups; then, regardless, up to `fewest`."""
    labels = np.zeros(len(samples.z), int)
    root = Node(samples, np.arange(len(labels)), [], rng)
    first = root.cut()
    hints = list[Array]()
    options, cuts, confirmed = {0: first}, list[Cut](), 1
    tidy = True
    while len(cuts) + 1 < most:
        possible = {label: cut for label, cut in options.items() if cut}
        choices = {label: cut for label, cut in possible.items() if cut.p < alpha}
        changed = []
        if not choices and not tidy:
            # A cut leaves slivers of one regime in another, and they hide further valleys.
            before, labels, tidy = labels, _tidied(samples, labels), True
            moved = labels != before
            strays = np.bincount([*labels[moved], *before[moved]], minlength=len(options))
            changed = np.flatnonzero(
                strays > 0.01 * np.bincount(before, minlength=len(strays))
            ).tolist()
        elif choices or (possible and len(cuts) + 1 < fewest):
            confirmed += bool(choices) and confirmed == len(cuts) + 1
            label, cut = max((choices or possible).items(), key=lambda choice: choice[1].score)
            cuts.append(cut)
            hints.extend(cut.runners_up)
            labels[cut.rows[cut.beyond]] = len(cuts)
            changed, tidy = [label, len(cuts)], False
        else:
            break
        if len(cuts) + 1 < most:
            for label in changed:
                options[label] = Node(samples, np.flatnonzero(labels == label), hints, rng).cut()
    p_multimodal = first.p if first and (first.testable or first.p < alpha) else np.nan
    cuts = cuts or ([first] if first else [])
    return Tree(labels, cuts, confirmed, p_multimodal, root.gaussian_p(), root.independent())


def _tidied(samples: Samples, labels: Array) -> Array:
    train = samples.inlier & ~samples.held
    used = np.unique(labels[train])
    fitted = mixture.fit(samples.z[train], labels[train], len(used))
    return np.asarray(used[fitted.probabilities(samples.z).argmax(axis=0)])
