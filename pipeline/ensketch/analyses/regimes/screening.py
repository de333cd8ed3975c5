"""Telling outliers from the samples of a small, distant regime."""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.rows import Rows, gathered, selected, stacked, thinned

_CUT = 4.0  # robust standard deviations of the log squared distance
_CROWD = 0.015  # a share of the samples that, lying together, is not a set of outliers
_ONE_SIDED = 0.8
_PROBE_ROWS, _PROBE_VALUES = 400, 10_000_000


@dataclass(frozen=True)
class Screen:
    """An outlier's squared distance from every centre is above the limit."""

    centres: Array
    limit: float

    def distances(self, rows: Array) -> Array:
        """Squared, to the nearest centre."""
        shifted = (rows - centre for centre in self.centres)
        with np.errstate(over="ignore"):
            return np.asarray(np.min([np.vecdot(each, each) for each in shifted], axis=0))

    def passes(self, rows: Array) -> Array:
        passed = Screen(self.centres[:1], self.limit).distances(rows) <= self.limit
        passed[~passed] = self.distances(rows[~passed]) <= self.limit
        return passed

    def around(self, centres: Array) -> "Screen":
        return Screen(np.vstack([self.centres, centres]).astype(self.centres.dtype), self.limit)


def distance_limit(distances: Array) -> np.float64:
    """The squared distance that makes an outlier; infinite if half of the rows are equally far."""
    logs = np.log(distances.astype("f8").clip(1e-300, 1e300))
    middle = np.median(logs)
    spread = 1.4826 * np.median(np.abs(logs - middle))
    # However alike the distances are, twice the usual one squared is no outlier.
    reach = min(middle + max(_CUT * spread, np.log(2)), 700)
    return np.float64(np.exp(reach) if spread > 1e-6 else np.inf)


def with_crowds(screen: Screen, far: Array, far_share: float) -> Screen:
    """Add a centre for each crowd among `far`, a sample of the rows that failed the screen."""
    shifted = far.astype("f8") - screen.centres[0]
    norms = np.vecdot(shifted, shifted)
    near = norms[:, None] + norms - 2 * shifted @ shifted.T < 2 * screen.limit
    centres = list(screen.centres)
    while near.sum(axis=1).max() >= max(5, _CROWD / far_share * len(far)):
        crowd = near[near.sum(axis=1).argmax()].copy()
        centres.append(far[crowd].mean(axis=0))
        near[crowd] = near[:, crowd] = False
    return Screen(np.array(centres), screen.limit)


def is_wide_crowd(shifted: Array, far_share: float) -> bool:
    """Whether far rows, less the centre, are many and lie to one side. Outliers lie all around."""
    if far_share < _CROWD or len(shifted) < 10:
        return False
    rays = shifted / np.abs(shifted).max(axis=1, keepdims=True)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    with_the_others = np.vecdot(rays, rays.sum(axis=0) - rays) > 0
    return bool(with_the_others.mean() > _ONE_SIDED)


def probe_rows(width: int) -> int:
    """How many rows of this width `fit_screen` gathers at a time."""
    return int(np.clip(_PROBE_VALUES // width, 15, _PROBE_ROWS))


def fit_screen(sample: Rows, rng: np.random.Generator) -> tuple[Screen, Array]:
    """A screen for rows like these, and their squared distances from its nearest centre."""
    count, probes = sample.shape[0], probe_rows(sample.shape[1])
    centre = np.median(gathered(sample, thinned(np.ones(count, bool), probes, rng)), axis=0)
    distances = stacked("screen", Screen(centre[None], np.inf).distances, sample)
    screen = Screen(centre[None], distance_limit(distances))
    far = distances > screen.limit
    if far.any():
        screen = with_crowds(screen, gathered(sample, thinned(far, probes, rng)), far.mean())
        distances[far] = stacked("screen", screen.distances, selected(sample, far))
        far = distances > screen.limit
    # A regime broader than the rest does not fit within the limit, even around its own centre.
    if far.any() and is_wide_crowd(
        gathered(sample, thinned(far, probes, rng)) - centre, far.mean()
    ):
        screen = Screen(screen.centres, distance_limit(distances[far]))
    return screen, distances
