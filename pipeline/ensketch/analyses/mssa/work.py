"""Multichannel singular spectrum analysis: oscillations, their periods, maps and significance."""

import numpy as np
import xarray as xr

from ensketch.analyses.mssa.channels import channels_of, corrected, impartial, most_channels
from ensketch.analyses.mssa.lagged import Windows, decompose, filtered
from ensketch.analyses.mssa.options import MssaOptions
from ensketch.analyses.mssa.oscillations import LaggedModes, phases
from ensketch.analyses.mssa.peaks import MonteCarlo
from ensketch.analyses.mssa.verdict import summary, tested, verdict
from ensketch.array_types import Array
from ensketch.engine.memory import Need
from ensketch.engine.rows import rows_need, selected
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job
from ensketch.framework.labelling import Variables, labelled, with_maps
from ensketch.linalg.eigen import signs
from ensketch.linalg.principal import principal_need, scores_need
from ensketch.linalg.refining import reading_need
from ensketch.projection.plan import moment_terms
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

_LONGEST_DEFAULT = 60  # window
_PHASES = np.arange(0, 360, 45)


def need(shape: Shape, options: MssaOptions) -> Need:
    window, modes, refine = options.window or _LONGEST_DEFAULT, options.n_modes, options.refine
    n, k, source = shape.n, shape.k, shape.source
    window, modes, channels = min(window, n), min(modes, n), most_channels(n, k)
    series = 8 * n * channels
    mixtures = 8 * n * min(channels, 128)
    choosing = scores_need(n, k, shape.itemsize, min(channels, 128))
    choosing |= rows_need(n, k, shape.itemsize) + Need(series + 2 * mixtures + 12 * 128 * k)
    if source and refine and not shape.exact:
        correcting = principal_need(n, channels, 8, 8) | Need(series)
        correcting |= reading_need(source.matrix, 8, moment_terms(source))
        choosing |= correcting + Need(2 * series + mixtures)
    lagged = 8 * window * (n + 2 * window)
    dense = 4 * 8 * n**2 if n <= min(2500, window * channels) else 0
    finding = Need(1.5 * series + lagged + dense + 8 * n * max(20, 3 * modes))
    maps = 4 * modes if source else 0  # eight phases of each pair
    testing = Need(2 * series + 2 * lagged + 300 * n + 8 * maps * shape.cells)
    mapping = shape.maps_need(maps) + Need(24 * maps * n + 2 * lagged)
    found = Need(2 * series + 32 * modes * n + 16 * modes * window * channels)
    return choosing | found + (finding | testing | mapping | shape.result_need(3 * modes, 0, maps))


def compute(job: Job, options: MssaOptions) -> xr.Dataset:
    sketch, level = job.sketch, options.level
    used, windows = _windows(sketch, options.window)
    reader = job.reader() if options.refine and not sketch.exact else None
    matrix = sketch.matrix if used.all() else selected(sketch.matrix, used)
    channels = channels_of(matrix, used, job.axes)
    mixtures = impartial(channels, matrix) if options.surrogates else None
    del matrix  # before the reads, for which other analyses may keep this one waiting
    channels = corrected(channels, reader, used) if reader else channels
    series, total = channels.series, channels.window_variance(windows)
    variances, vectors = decompose(series, windows, options.n_modes)
    modes = LaggedModes(series, windows, vectors * signs(vectors))
    pairs = np.array(modes.pairs(variances), int).reshape(-1, 2)
    variables = _variables(modes, variances, total, pairs, sketch, used)
    result = _dataset(variables, sketch)
    if options.maps and job.source and len(pairs):  # first, as others may wait for this read
        result = _with_composites(result, modes, used, job)
    if mixtures is not None:
        test = MonteCarlo(options.surrogates, level, options.seed)
        result = tested(result, mixtures, modes, sketch, used, test)
    result.attrs = {
        "summary": summary(result, level, int((~used).sum())),
        "verdict": verdict(result),
        "window": windows.length,
        "windows": len(windows.starts),
        "channels": series.shape[1],
        "surrogates": options.surrogates,
        "level": level,
        "refined": int(reader is not None),
        "seed": options.seed,
        "period_units": result["period"].units,
    }
    return result


def _windows(sketch: Sketch, window: int | None) -> tuple[Array, Windows]:
    """Which samples lie in a run that holds a window, and the windows over those samples."""
    _, run, lengths = np.unique(sketch.segments, return_inverse=True, return_counts=True)
    longest = int(lengths.max())
    length = window or max(2, min(_LONGEST_DEFAULT, longest // 3))
    used = lengths[run] >= length
    if np.maximum(lengths - length + 1, 0).sum() < 2:
        raise InputError(
            f"window={length} leaves fewer than 2 windows: the longest run without a gap or a "
            f"change of member has {longest} samples."
        )
    return used, Windows.within(sketch.segments[used], length)


def _variables(
    modes: LaggedModes, variances: Array, total: float, pairs: Array, sketch: Sketch, used: Array
) -> Variables:
    count, windows = len(variances), modes.windows
    step = sketch.time_step[0] if sketch.time_step else 1

    def by_sample(columns: list[Array], rows: Array | slice = slice(None)) -> Array:
        values = np.full((len(used), len(columns)), np.nan)
        for number, column in enumerate(columns):
            values[np.flatnonzero(used)[rows], number] = column
        return values

    belongs = np.zeros(count, int)
    belongs[pairs] = 1 + np.arange(len(pairs))[:, None]
    pair_periods = step * np.array([modes.periods(pair) for pair in pairs]).reshape(-1, 3)
    periods = step * modes.own_periods
    periods[pairs] = pair_periods[:, None]
    scores = by_sample(
        list((modes.vectors * np.sqrt(variances * len(windows.starts))).T), windows.starts
    )
    singles = by_sample([modes.index([mode]) for mode in range(count)])
    indexes = [modes.index(pair) for pair in pairs]
    angles = by_sample([phases(index, sketch.segments[used]) for index in indexes])
    shares, cycle = variances / total, ("sample", "oscillation")
    return {
        "explained_variance": ("mode", variances / windows.length, "variance per time step"),
        "explained_variance_ratio": ("mode", shares, "share of the variance"),
        **_periods("period", "mode", periods),
        "pair": ("mode", belongs, "the oscillation that the mode belongs to, or 0"),
        "scores": (("sample", "mode"), scores, "score of the window that starts at the sample"),
        "reconstructed": (("sample", "mode"), singles, "reconstruction along its main pattern"),
        **_periods("oscillation_period", "oscillation", pair_periods),
        "oscillation_variance_ratio": (
            "oscillation",
            shares[pairs].sum(1),
            "share of the variance",
        ),
        "oscillation_index": (cycle, by_sample(indexes), "reconstruction along its main pattern"),
        "oscillation_phase": (cycle, angles, "phase in degrees, 0 where the index peaks"),
    }


def _periods(name: str, dim: str, periods: Array) -> Variables:
    return {
        name: (dim, periods[:, 0], "period; NaN if longer than a run"),
        f"{name}_low": (dim, periods[:, 1], "period with 5% of the power at shorter ones"),
        f"{name}_high": (dim, periods[:, 2], "period with 5% of the power at longer ones"),
    }


def _dataset(variables: Variables, sketch: Sketch) -> xr.Dataset:
    result = labelled(variables)
    for name in (name for name in variables if "period" in name):
        result[name].attrs["units"] = sketch.time_step[1] if sketch.time_step else "steps"
    return result.assign_coords(
        {dim: 1 + np.arange(result.sizes[dim]) for dim in ("mode", "oscillation")}
    )


def _with_composites(result: xr.Dataset, modes: LaggedModes, used: Array, job: Job) -> xr.Dataset:
    """Add each oscillation's reconstruction on the grid, averaged around each of eight phases."""
    columns = []
    for number, angles in enumerate(result["oscillation_phase"].values[used].T, 1):
        near = np.maximum(45 - np.abs((angles[:, None] - _PHASES + 180) % 360 - 180), 0)
        vectors = modes.vectors[:, result["pair"].values == number]
        means = near / np.maximum(near.sum(axis=0), 1e-30)
        columns.append(filtered(means, modes.windows, vectors, transposed=True))
    flat = job.maps(centred_on(np.hstack(columns), used), "patterns", "map")
    shape = {"oscillation": len(columns), "phase": len(_PHASES)}
    result = with_maps(
        result.assign_coords(phase=("phase", _PHASES, {"units": "degree"})), flat, "map"
    )
    return result.assign(
        {name: result[name].variable.unstack(map=shape).transpose(*shape, ...) for name in flat}
    )


def centred_on(coefficients: Array, used: Array) -> Array:
    """Coefficients for every sample, which take no part of the mean into a map."""
    full = np.zeros((len(used), coefficients.shape[1]))
    full[used] = coefficients - coefficients.mean(axis=0)
    return full
