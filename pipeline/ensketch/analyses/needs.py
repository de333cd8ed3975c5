"""The least memory that each analysis needs, from shapes alone.

Stages that follow one another are joined by `|`, and what is held at the same time by `+`.
`benchmarks/memory.py` checks the sums against measured peaks.
"""

from ensketch.analyses.admission import Shape
from ensketch.graphs.memory import Need
from ensketch.graphs.pair_counts import pairs_need
from ensketch.graphs.principal import principal_need, rough_need
from ensketch.graphs.refining import reading_need, refining_need, thinnest_step
from ensketch.graphs.rows import rows_need
from ensketch.graphs.whitening import SAMPLE_ROWS
from ensketch.planning import moment_terms

_SPLIT_BYTES = 100  # for each sample, to hold some out and to count visits
_K_MEANS_BYTES = 40_000_000  # to import scikit-learn
_PROBE_VALUES = 10_000_000


def eof_need(shape: Shape, modes: int, refine: bool) -> Need:
    n, k, source = shape.n, shape.k, shape.source
    modes = min(modes, n, shape.cells or k)
    if source and refine:
        finding = refining_need(source.matrix, modes, moment_terms(source))
        finding |= rough_need(n, k, shape.itemsize, thinnest_step(source.matrix, modes))
    else:
        finding = principal_need(n, k, shape.itemsize, modes + 1)
        if source:
            finding |= reading_need(source.matrix, modes + 1, moment_terms(source))
    return finding | shape.result_need(2 * modes, modes, 3 * modes + 2)


def dimension_need(shape: Shape) -> Need:
    return pairs_need(shape.n, shape.k * shape.itemsize)


def mssa_need(shape: Shape, window: int, modes: int, refine: bool) -> Need:
    n, k = shape.n, shape.k
    window, modes = min(window, n), min(modes, n)
    channels = min(k, n) if n <= 2048 else k if n * k <= 16_000_000 else min(k, 128)
    lagged = 8 * (2 * window * (n + 2 * window) + 6 * modes * n)
    dense = 4 * 8 * min(n, 2500) ** 2 if n <= min(2500, window * channels) else 0
    finding = Need(8 * channels * (5 * n + 2 * modes * window), lagged + dense)
    finding |= principal_need(n, k, shape.itemsize, min(channels, 128))
    if shape.source and refine and not shape.exact:
        finding |= reading_need(shape.source.matrix, 8, moment_terms(shape.source))
    maps = 4 * modes  # eight phases of each pair
    mapping = shape.maps_need(maps) | shape.result_need(4 * modes, 0, maps)
    return finding | mapping + Need(8 * n * channels)


def bcm_need(shape: Shape, neurons: int, axes: int | None) -> Need:
    """`axes` is None for input that is not whitened."""
    n, k = shape.n, shape.k
    inputs = min(axes, k, n) if axes else k
    training = rows_need(n, k, shape.itemsize) + Need(8 * 40 * inputs * neurons)
    if axes:
        training |= principal_need(min(n, SAMPLE_ROWS), k, shape.itemsize, axes)
    scoring = rows_need(n, k, shape.itemsize) + Need(8 * n * (5 * neurons + 8))
    mapping = shape.maps_need(neurons) + Need(24 * n * neurons)
    need = training | scoring | mapping | shape.result_need(neurons + 2, neurons + 1, neurons)
    return need + Need(_SPLIT_BYTES * n + 8 * k * min(inputs, axes or 0))


def regimes_need(shape: Shape, regimes: int, axes: int) -> Need:
    n, k = shape.n, shape.k
    axes, drawn = min(axes, k, n), min(n, 2 * SAMPLE_ROWS)
    probes = 3 * shape.itemsize * min(n * k, 400 * k, max(_PROBE_VALUES, 15 * k))
    fitting = principal_need(drawn, k, shape.itemsize, axes) | Need(probes)
    fitting |= Need(32 * drawn * axes, 3000 * drawn)
    labelling = rows_need(n, k, shape.itemsize) + Need(8 * n * (2 * regimes + 3))
    mapping = shape.maps_need(regimes) + Need(8 * n * (2 * regimes + 2))
    need = fitting | labelling | mapping | shape.result_need(regimes + 2, axes + regimes, regimes)
    return need + Need(_SPLIT_BYTES * n + 16 * k * axes + _K_MEANS_BYTES)
