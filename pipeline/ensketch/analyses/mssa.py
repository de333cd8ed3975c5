"""Multichannel singular spectrum analysis: oscillations, their periods, maps and significance."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ensketch.analyses.arguments import analysing, whole_number
from ensketch.analyses.labelling import Variables, labelled, with_maps
from ensketch.analyses.saving import identity, save_result
from ensketch.analyses.source import source_reader
from ensketch.graphs.budget import Memory
from ensketch.graphs.channels import channels_of, corrected, require_memory
from ensketch.graphs.red_noise import Trial, trial
from ensketch.graphs.rows import add_up, held
from ensketch.kernels.bounds import check_fraction
from ensketch.kernels.eigen import Array, signs
from ensketch.kernels.lagged import Windows, decompose, filtered
from ensketch.kernels.oscillations import LaggedModes, phases
from ensketch.kernels.red_noise import p_values, pair_p_values
from ensketch.projecting import as_sketch
from ensketch.sketch import Sketch
from ensketch_storage.errors import InputError

_PHASES = np.arange(0, 360, 45)


def mssa(
    data: Any,
    window: int | None = None,
    n_modes: int = 20,
    *,
    surrogates: int = 100,
    level: float = 0.05,
    seed: int = 0,
    refine: bool = True,
    maps: bool = True,
    source: Any = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """The leading space-time modes of lagged windows, and the oscillations among them.

    A window never crosses from one member to the next, or over a gap in time.

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes.
    window
        Time steps in a window; about the longest period sought. By default a third of the longest
        run, and at most 60.
    surrogates
        Red-noise series for the Monte Carlo test, drawn from `seed`. 0 skips the test.
    level
        The share of the modes of red noise that the test should flag.
    refine
        Read the source once, to correct the sketch's leading components. Without, the modes come
        from the sketch alone, as in Seitola, Silén and Järvinen (2015).
    maps
        Read the source once, for maps of each oscillation through its cycle.
    source
        Where the sketch's source is now, if it has moved.
    """
    n_modes, seed = whole_number("n_modes", n_modes, 1), whole_number("seed", seed, 0)
    surrogates = whole_number("surrogates", surrogates, 0)
    level = check_fraction("level", level)
    if surrogates and level * (surrogates + 1) < 1:
        least = int(np.ceil(1 / level)) - 1
        raise InputError(f"level={level} needs at least {least} surrogates, not {surrogates}.")
    with analysing(workers, memory):
        sketch = as_sketch(data)
        used, windows = _windows(sketch, window)
        require_memory(windows, min(n_modes, len(windows.starts)), sketch.k)
        refine = refine and not sketch.exact
        reader = source_reader(sketch, source) if maps or refine else None
        gone = (maps or refine) and reader is None
        matrix = held(sketch.matrix if used.all() else sketch.matrix[used])
        rough = channels_of(matrix)
        channels = corrected(rough, reader, used) if refine and reader else rough
        series, total = channels.series, channels.window_variance(windows)
        variances, vectors = decompose(series, windows, n_modes, 1e-8, partial(add_up, "mssa"))
        modes = LaggedModes(series, windows, vectors * signs(vectors))
        pairs = np.array(modes.pairs(variances), int).reshape(-1, 2)
        variables = _variables(modes, variances, total, pairs, sketch, used)
        if surrogates:
            test = trial(
                matrix, rough.series, windows, sketch.segments[used], vectors, surrogates, seed
            )
            variables |= _test_variables(test, variances / total, pairs, level)
        result = _dataset(variables, sketch)
        if maps and not gone and len(pairs):
            result = _with_composites(result, modes, sketch, used, source)
        result.attrs = {
            "summary": _verdict(result, level, int((~used).sum()), gone),
            "window": windows.length,
            "windows": len(windows.starts),
            "channels": series.shape[1],
            "surrogates": surrogates,
            "level": level,
            "refined": int(channels is not rough),
            "seed": seed,
            "training": identity(sketch),
        }
        save_result(sketch, "mssa", result, gone)
    return result


def _windows(sketch: Sketch, window: int | None) -> tuple[Array, Windows]:
    """Which samples lie in a run that holds a window, and the windows over those samples."""
    _, run, lengths = np.unique(sketch.segments, return_inverse=True, return_counts=True)
    longest = int(lengths.max())
    length = whole_number("window", max(2, min(60, longest // 3)) if window is None else window, 2)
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

    def by_sample(columns: list[Array], rows: Any = slice(None)) -> Array:
        values = np.full((len(used), len(columns)), np.nan)
        for number, column in enumerate(columns):
            values[np.flatnonzero(used)[rows], number] = column
        return values

    belongs = np.zeros(count, int)
    belongs[pairs] = 1 + np.arange(len(pairs))[:, None]
    pair_periods = np.array([modes.period(pair) for pair in pairs], float)
    periods = np.array([modes.period([mode]) for mode in range(count)])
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
        "period": ("mode", step * periods, "period; NaN if longer than a run"),
        "pair": ("mode", belongs, "the oscillation that the mode belongs to, or 0"),
        "scores": (("sample", "mode"), scores, "score of the window that starts at the sample"),
        "reconstructed": (("sample", "mode"), singles, "reconstruction along its main pattern"),
        "oscillation_period": ("oscillation", step * pair_periods, "period"),
        "oscillation_variance_ratio": (
            "oscillation",
            shares[pairs].sum(1),
            "share of the variance",
        ),
        "oscillation_index": (cycle, by_sample(indexes), "reconstruction along its main pattern"),
        "oscillation_phase": (cycle, angles, "phase in degrees, 0 where the index peaks"),
    }


def _test_variables(test: Trial, shares: Array, pairs: Array, level: float) -> Variables:
    observed, surrogates = test.observed[test.rank], test.surrogates[:, test.rank]
    trend = test.rank < 0
    chance = np.where(trend, 1.0, p_values(observed, surrogates))
    joint = pair_p_values(test.observed, test.surrogates, test.rank[pairs])
    joint[trend[pairs].any(axis=1)] = 1
    scale = shares / np.where((observed > 0) & ~trend, observed, np.nan)
    noise = np.sort(surrogates, axis=0) * scale
    tail = int(level * (len(noise) + 1) + 1e-9)
    return {
        "p_value": ("mode", chance, "chance that red noise does as well at this rank"),
        "significant": ("mode", chance <= level, "stands above red noise"),
        "red_noise_low": ("mode", noise[tail - 1], "share of the variance that red noise exceeds"),
        "red_noise_high": ("mode", noise[-tail], "share of the variance needed for significance"),
        "oscillation_p_value": ("oscillation", joint, "chance that red noise has any such pair"),
        "oscillation_significant": ("oscillation", joint <= level, "stands above red noise"),
    }


def _dataset(variables: Variables, sketch: Sketch) -> xr.Dataset:
    result = labelled(variables, sketch.coords)
    for name in ("period", "oscillation_period"):
        result[name].attrs["units"] = sketch.time_step[1] if sketch.time_step else "steps"
    return result.assign_coords(
        {dim: 1 + np.arange(result.sizes[dim]) for dim in ("mode", "oscillation")}
    )


def _with_composites(
    result: xr.Dataset, modes: LaggedModes, sketch: Sketch, used: Array, source: Any
) -> xr.Dataset:
    """Add each oscillation's reconstruction on the grid, averaged around each of eight phases."""
    columns = []
    for number, angles in enumerate(result["oscillation_phase"].values[used].T, 1):
        near = np.maximum(45 - np.abs((angles[:, None] - _PHASES + 180) % 360 - 180), 0)
        vectors = modes.vectors[:, result["pair"].values == number]
        means = near / np.maximum(near.sum(axis=0), 1e-30)
        columns.append(filtered(means, modes.windows, vectors, transposed=True))
    flat = sketch.maps(centred_on(np.hstack(columns), used), "patterns", "map", source=source)
    shape = {"oscillation": len(columns), "phase": len(_PHASES)}
    result = with_maps(result.assign_coords(phase=("phase", _PHASES, {"units": "degree"})), flat)
    return result.assign(
        {name: result[name].variable.unstack(map=shape).transpose(*shape, ...) for name in flat}
    )


def centred_on(coefficients: Array, used: Array) -> Array:
    """Coefficients for every sample, which take no part of the mean into a map."""
    full = np.zeros((len(used), coefficients.shape[1]))
    full[used] = coefficients - coefficients.mean(axis=0)
    return full


def _verdict(result: xr.Dataset, level: float, skipped: int, gone: bool) -> str:
    tested = "oscillation_significant" in result
    found = result[["oscillation_period", "oscillation_variance_ratio"]]
    found = found.isel(oscillation=result["oscillation_significant"].values) if tested else found
    units = result["period"].attrs["units"]
    listed = ", ".join(
        f"{period:.3g} {units} ({share:.1%} of the variance)"
        for period, share in zip(*(each.values for each in found.values()), strict=True)
    )
    against = f"red noise at the {100 * level:g}% level"
    if tested:
        text = (
            f"Oscillations above {against}: {listed}."
            if listed
            else f"No oscillation stands above {against}."
        )
    else:
        text = f"Oscillatory pairs, not tested against noise: {listed or 'none'}."
    if skipped:
        text += f" {skipped:,} samples in runs shorter than the window were left out."
    return text + (
        " The source is missing: this is from the sketch alone, with no maps." if gone else ""
    )
