"""All that it takes to give a regime to a row of a sketch, old or new."""

from dataclasses import dataclass

import numpy as np

from ensketch.analyses.regimes.mixture import Mixture
from ensketch.analyses.regimes.screening import Screen
from ensketch.array_types import Array
from ensketch.linalg.whitening import Whitening


def bounded(z: Array) -> Array:
    """Whitened rows as float32, in which even a wild outlier can be cubed."""
    return np.asarray(z.clip(-1e6, 1e6), "f4")


@dataclass(frozen=True)
class Screened:
    """Whitening, with a screen for outliers before it and another after."""

    screen: Screen
    whitening: Whitening
    whitened_screen: Screen

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """The whitened rows, and which are inliers."""
        z = bounded(self.whitening(rows))
        return z, self.screen.passes(rows) & self.whitened_screen.passes(z)

    def around(self, means: Array) -> "Screened":
        """A row near one of these whitened means is no outlier."""
        screen = self.screen.around(self.whitening.undone(means))
        return Screened(screen, self.whitening, self.whitened_screen.around(means))


@dataclass(frozen=True)
class RegimeModel:
    screened: Screened
    mixture: Mixture
    directions: Array  # direction × axis
    valleys: Array  # where each direction's valley lies

    def __call__(self, rows: Array) -> Array:
        """Per row: label, probabilities, distances past the valleys, and the two leading axes."""
        z, inlier = self.screened(rows)
        probabilities = self.mixture.probabilities(z)
        labels = np.where(inlier, probabilities.argmax(axis=0), -1)
        responses = z @ self.directions.T.astype("f4") - self.valleys.astype("f4")
        return np.column_stack([labels, probabilities.T, responses, z[:, :2]]).astype("f4")


@dataclass(frozen=True)
class Partitions:
    """The evidence for k-means partitions, with an entry for each number of groups."""

    counts: Array
    explained: Array  # the share of the variance that lies between the groups
    by_surrogates: Array  # surrogate × count: the same share
    p: Array
    between_starts: Array  # adjusted Rand indices
    between_halves: Array

    def enough(self, allowed: Array) -> int:
        """The first allowed count that the next does not clearly beat, or 1 if none is allowed.

        This is the rule of the gap statistic, with the surrogates as its reference.
        """
        noise = np.log1p(-self.by_surrogates[:, allowed])
        gaps = noise.mean(axis=0) - np.log1p(-self.explained[allowed])
        beaten = np.diff(gaps) > noise.std(axis=0)[1:]
        return int(self.counts[allowed][np.argmin([*beaten, False])]) if allowed.any() else 1
