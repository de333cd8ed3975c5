"""Whitening on the leading principal axes, and outlier screens, from a bounded sample of rows."""

import numpy as np

from ensketch.graphs.principal import principal_axes
from ensketch.graphs.rows import Rows, gathered, selected, stacked, thinned
from ensketch.kernels.eigen import Array
from ensketch.kernels.screening import Screen, distance_limit, is_wide_crowd, with_crowds
from ensketch.kernels.whitening import Whitening
from ensketch_storage.errors import InputError

SAMPLE_ROWS = 12_000

_PROBE_ROWS, _PROBE_VALUES = 400, 10_000_000


def fit_whitening(sample: Rows, axes: int, rows: Array | None = None) -> Whitening:
    principal = principal_axes(sample, axes, rows)
    # Axes that hold only round-off would be blown up to look like data.
    magnitude = principal.total + principal.mean @ principal.mean / len(principal.mean)
    real = principal.variances > 100 * np.finfo(sample.dtype).eps ** 2 * magnitude
    if not real.any():
        raise InputError("The samples do not vary, so there is nothing to analyse.")
    return Whitening(principal.mean, principal.axes[:, real] / np.sqrt(principal.variances[real]))


def fit_screen(sample: Rows, rng: np.random.Generator) -> tuple[Screen, Array]:
    """A screen for rows like these, and their squared distances from its nearest centre."""
    count, width = sample.shape
    probes = int(np.clip(_PROBE_VALUES // width, 15, _PROBE_ROWS))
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
