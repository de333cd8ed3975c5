"""The least memory that each analysis needs, from shapes alone.

Stages that follow one another are joined by `|`, and what is held at the same time by `+`.
`benchmarks/memory.py` checks the sums against measured peaks.
"""

from ensketch.analyses.admission import Shape
from ensketch.graphs.channels import most_channels
from ensketch.graphs.memory import Need
from ensketch.graphs.pair_counts import pairs_need
from ensketch.graphs.principal import principal_need, rough_need, scores_need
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
    n, k, source = shape.n, shape.k, shape.source
    window, modes, channels = min(window, n), min(modes, n), most_channels(n, k)
    series = 8 * n * channels
    choosing = scores_need(n, k, shape.itemsize, min(channels, 128))
    if source and refine and not shape.exact:
        correcting = principal_need(n, channels, 8, 8) | Need(series)
        correcting |= reading_need(source.matrix, 8, moment_terms(source))
        choosing |= correcting + Need(2 * series)
    lagged = 8 * window * (n + 2 * window)
    dense = 4 * 8 * n**2 if n <= min(2500, window * channels) else 0
    finding = Need(series + lagged + dense + 8 * n * max(20, 3 * modes), lagged)
    testing = Need(2 * series + 2 * lagged + 300 * n + 8 * 128 * k * (n > 128))
    maps = 4 * modes if source else 0  # eight phases of each pair
    mapping = shape.maps_need(maps) + Need(24 * maps * n + 2 * lagged)
    found = Need(2 * series + 32 * modes * n + 16 * modes * window * channels)
    return choosing | found + (finding | testing | mapping | shape.result_need(3 * modes, 0, maps))


def bcm_need(shape: Shape, neurons: int, axes: int | None) -> Need:
    """`axes` is None for input that is not whitened."""
    n, k = shape.n, shape.k
    axes = axes and min(axes, k, max(2, n // 20))
    inputs = axes or k
    training = rows_need(n, k, shape.itemsize) + Need(8 * 40 * inputs * neurons)
    if axes:
        training |= principal_need(min(n, SAMPLE_ROWS), k, shape.itemsize, axes)
    scoring = rows_need(n, k, shape.itemsize) + Need(8 * n * (5 * neurons + 8))
    mapping = shape.maps_need(neurons) + Need(24 * n * neurons)
    need = training | scoring | mapping | shape.result_need(neurons + 2, neurons + 1, neurons)
    return need + Need(_SPLIT_BYTES * n + 8 * k * (axes or 0))


def regimes_need(shape: Shape, regimes: int, axes: int, k_means: bool) -> Need:
    """`k_means` says that it may come to k-means, which takes more axes of a short record."""
    n, k = shape.n, shape.k
    axes, drawn = min(axes, k, n if k_means else max(2, n // 8)), min(n, 2 * SAMPLE_ROWS)
    probes = 3 * shape.itemsize * min(n * k, 400 * k, max(_PROBE_VALUES, 15 * k))
    fitting = principal_need(drawn, k, shape.itemsize, axes) | Need(probes)
    fitting |= Need(32 * drawn * axes, 3000 * drawn)
    labelling = rows_need(n, k, shape.itemsize) + Need(8 * n * (2 * regimes + 3))
    mapping = shape.maps_need(regimes) + Need(8 * n * (2 * regimes + 2))
    need = fitting | labelling | mapping | shape.result_need(regimes + 2, axes + regimes, regimes)
    return need + Need(_SPLIT_BYTES * n + 16 * k * axes + k_means * _K_MEANS_BYTES)
