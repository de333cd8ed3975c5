"""Fit regimes on a bounded sample of rows, drawn in two passes however large the matrix is."""

import numpy as np

from ensketch.graphs.principal import Matrix, held
from ensketch.graphs.rows import selected, stacked, thinned
from ensketch.graphs.whitening import SAMPLE_ROWS, fit_screen, fit_whitening
from ensketch.kernels import mixture
from ensketch.kernels.holdout import Holdout
from ensketch.kernels.regime_model import RegimeModel, Screened
from ensketch.kernels.regime_node import Samples
from ensketch.kernels.regime_tree import Tree, grow
from ensketch_storage.errors import InputError

_HELD_OUT_ROWS = 30_000
_ROWS_PER_AXIS = 8


def fit_regimes(
    matrix: Matrix,
    holdout: Holdout,
    counts: tuple[int, int],
    n_axes: int,
    alpha: float,
    rng: np.random.Generator,
) -> tuple[RegimeModel, Tree]:
    """`counts` are the fewest and the most regimes to return."""
    train = thinned(~holdout.held, SAMPLE_ROWS, rng)
    n_axes = min(n_axes, max(2, int(train.sum()) // _ROWS_PER_AXIS))
    screened = _fit_screened(held(selected(matrix, train)), n_axes, rng)

    used = train | thinned(holdout.held, _HELD_OUT_ROWS, rng)
    rows = stacked("whiten", screened, selected(matrix, used))
    z, inlier = np.ascontiguousarray(rows[:, :-1]), rows[:, -1] > 0
    tree = grow(Samples(z, holdout.unit[used], holdout.held[used], inlier), alpha, *counts, rng)

    fewest = max(counts[0], min(tree.confirmed, 2))
    fitted = mixture.fit(z[inlier], tree.labels[inlier], fewest).commonest_first()
    if len(fitted.means) < counts[0]:
        raise InputError(f"These {len(used):,} samples cannot be cut into {counts[0]} regimes.")
    directions = np.reshape([cut.direction for cut in tree.cuts], (-1, z.shape[1]))
    valleys = np.array([cut.offset for cut in tree.cuts])
    return RegimeModel(screened.around(fitted.means), fitted, directions, valleys), tree


def _fit_screened(sample: Matrix, n_axes: int, rng: np.random.Generator) -> Screened:
    screen, passed = fit_screen(sample, rng)
    for again in (True, False):
        whitening = fit_whitening(sample, n_axes, passed)
        whitened_screen, kept = fit_screen(stacked("whiten", whitening, sample)[passed], rng)
        if not again or kept.mean() > 0.998:
            break
        passed[passed] = kept  # those outliers had a say in the axes
    return Screened(screen, whitening, whitened_screen)
