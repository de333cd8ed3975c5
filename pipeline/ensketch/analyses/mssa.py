"""Multichannel singular spectrum analysis: oscillations, their periods, maps and significance."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ensketch.analyses.admission import admitted
from ensketch.analyses.arguments import analysing, whole_number
from ensketch.analyses.labelling import Variables, labelled, with_maps
from ensketch.analyses.mssa_verdict import summary, tested, verdict
from ensketch.analyses.needs import mssa_need
from ensketch.analyses.saving import identity, save_result
from ensketch.analyses.source import source_reader
from ensketch.graphs.budget import Memory
from ensketch.graphs.channels import channels_of, corrected, impartial
from ensketch.graphs.rows import add_up, held
from ensketch.kernels.bounds import check_fraction
from ensketch.kernels.eigen import Array, signs
from ensketch.kernels.lagged import Windows, decompose, filtered
from ensketch.kernels.oscillations import LaggedModes, phases
from ensketch.kernels.peaks import MonteCarlo
from ensketch.sketch import Sketch
from ensketch_storage.errors import InputError

_LONGEST_DEFAULT = 60  # window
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

    A window never crosses from one member to the next, or over a gap in time. `attrs["verdict"]` is
    "oscillations", "no oscillation", "too short" (to be tested) or "not tested".

    Parameters
    ----------
    data
        A sketch, or anything that `open_ensemble` takes.
    window
        Time steps in a window; about the longest period sought. By default a third of the longest
        run, and at most 60.
    surrogates
        Spectra of noise for the Monte Carlo test, drawn from `seed`. 0 skips the test.
    level
        The chance that noise without a spectral peak yields any significant mode.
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
    length = _LONGEST_DEFAULT if window is None else whole_number("window", window, 2)
    need = partial(mssa_need, window=length, modes=n_modes, refine=refine)
    with analysing(workers, memory):
        what = f"Finding {n_modes} lagged modes"
        sketch, ensemble = admitted(data, what, need, source, maps or refine)
        used, windows = _windows(sketch, window)
        refine = refine and not sketch.exact
        reader = source_reader(sketch, ensemble) if ensemble and refine else None
        gone = (maps or refine) and ensemble is None
        matrix = held(sketch.matrix if used.all() else sketch.matrix[used])
        rough = channels_of(matrix)
        channels = corrected(rough, reader, used) if refine and reader else rough
        series, total = channels.series, channels.window_variance(windows)
        variances, vectors = decompose(series, windows, n_modes, 1e-8, partial(add_up, "mssa"))
        modes = LaggedModes(series, windows, vectors * signs(vectors))
        pairs = np.array(modes.pairs(variances), int).reshape(-1, 2)
        variables = _variables(modes, variances, total, pairs, sketch, used)
        result = _dataset(variables, sketch)
        if surrogates:
            test = MonteCarlo(surrogates, level, seed)
            result = tested(result, impartial(rough, matrix), modes, sketch, used, test)
        if maps and not gone and len(pairs):
            result = _with_composites(result, modes, sketch, used, ensemble)
        result.attrs = {
            "summary": summary(result, level, int((~used).sum()), gone),
            "verdict": verdict(result),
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
    length = whole_number(
        "window", max(2, min(_LONGEST_DEFAULT, longest // 3)) if window is None else window, 2
    )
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
    result = labelled(variables, sketch.coords)
    for name in (name for name in variables if "period" in name):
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
