"""Fit regimes on a bounded sample of rows, drawn in one pass however large the matrix is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ensketch.analyses.regimes import mixture
from ensketch.analyses.regimes.dithering import dither, level_steps
from ensketch.analyses.regimes.model import RegimeModel, Screened, bounded
from ensketch.analyses.regimes.node import ROWS_PER_AXIS, WhitenedRows
from ensketch.analyses.regimes.restarts import restarted
from ensketch.analyses.regimes.screening import fit_screen
from ensketch.analyses.regimes.tree import Tree, grow
from ensketch.array_types import Array
from ensketch.engine.rows import Rows, gathered, stacked, thinned
from ensketch.engine.threads import own_threads
from ensketch.framework.axes import LeadingAxes
from ensketch.kernels.holdout import Holdout
from ensketch.linalg.principal import Principal
from ensketch.linalg.whitening import SAMPLE_ROWS, whitening_along

_LEVEL_ROWS = 2000
_LEVEL_COLUMNS = 256  # with more, the axes blend too many columns for their levels to show


@dataclass(frozen=True)
class Search:
    """What the neurons found."""

    model: RegimeModel
    tree: Tree
    drawn: Array  # marks the rows that the tree labels
    filled: int  # the regimes that are the likeliest for some row
    agreement: float  # between starts; NaN where valleys confirm all the groups


def fit_regimes(
    matrix: Rows,
    axes: LeadingAxes,
    holdout: Holdout,
    season: Array,
    counts: tuple[int, int],
    n_axes: int,
    alpha: float,
    rng: np.random.Generator,
) -> Search:
    """The regimes that the neurons find: at least `counts[0]`, and at most `counts[1]`."""
    train = thinned(~holdout.held_out, SAMPLE_ROWS, rng)
    drawn = train | thinned(holdout.held_out, SAMPLE_ROWS, rng)
    n_axes = min(n_axes, max(2, int(train.sum()) // ROWS_PER_AXIS))
    sample, axes_of = axes.of_sample(matrix, drawn, n_axes)
    screened, z, inlier = fit_screened(sample, train[drawn], axes_of, rng)
    if sample.shape[1] <= _LEVEL_COLUMNS:  # the gap between two whole numbers is no valley
        spaced = np.arange(len(z)) % -(-len(z) // _LEVEL_ROWS) == 0
        steps = level_steps(gathered(sample, spaced))
        if steps.any():
            z += bounded(dither(steps, len(z), rng) @ screened.whitening.matrix)
    del sample, axes_of

    samples = WhitenedRows(z, holdout.unit[drawn], holdout.held_out[drawn], inlier, season[drawn])
    with own_threads() as pool:  # the products are too small for BLAS to share out
        tree = grow(samples, alpha, *counts, rng, pool)
        fewest = max(counts[0], min(tree.confirmed, 2))
        z, agreement = z[inlier], np.nan
        fitted = mixture.fit(z, tree.labels[inlier], fewest).commonest_first()
        if len(fitted.means) > tree.confirmed:
            fitted, agreement = restarted(z, fitted, rng)
    directions = np.reshape([cut.direction for cut in tree.cuts], (-1, z.shape[1]))
    valleys = np.array([cut.offset for cut in tree.cuts])
    model = RegimeModel(screened.around(fitted.means), fitted, directions, valleys)
    return Search(model, tree, drawn, len(np.unique(fitted.labels(z))), agreement)


def fit_screened(
    sample: Rows, train: Array, axes_of: Callable[[Array], Principal], rng: np.random.Generator
) -> tuple[Screened, Array, Array]:
    """The whitening with its screens, the whitened sample, and which of its rows are inliers.

    `axes_of` gives the axes of the rows that it is given marks for.
    The screens see held-out rows too, lest a member unlike the others be all outliers.
    """
    screen, distances = fit_screen(sample, rng)
    fitted = distances <= screen.limit
    for again in (True, False):
        whitening = whitening_along(axes_of(fitted & train), sample.dtype)
        z = bounded(stacked("whiten", whitening, sample))
        whitened_screen = fit_screen(z[fitted], rng)[0]
        kept = whitened_screen.passes(z)
        if not again or kept[fitted].mean() > 0.998:  # else those outliers had a say in the axes
            break
        fitted &= kept
    # Where one mode dominates, Gaussian rows fail the first screen too. None lies this far out.
    reach = np.sqrt(distances[fitted].mean(dtype="f8")) + 5 * whitening.deviations[0]
    screen = replace(screen, limit=max(screen.limit, reach**2))
    return Screened(screen, whitening, whitened_screen), z, kept & (distances <= screen.limit)
