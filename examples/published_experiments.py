"""Reproduce the experiments behind random projection of climate data, and draw their figures.

python examples/published_experiments.py [--files 'TREFHT*.nc' --var TREFHT] [--out figures]

Without --files, the EOF experiment runs on generated fields.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import ensketch as es

GRID, STEPS, WINDOW = (32, 64), 600, 60
WAVES = {42.0: (0.5, 1), 17.3: (0.35, 3)}  # period: amplitude, zonal wavenumber
NOISES = {"independent cells": 0, "smooth in space": 2}


def red_noise(seed, smoothing):
    """Unit variance, and a correlation of 0.7 from one step to the next."""
    shocks = np.random.default_rng(seed).standard_normal((STEPS + 50, *GRID))
    shocks = gaussian_filter(shocks, (0, smoothing, smoothing), mode="wrap")
    values = lfilter([1], [1, -0.7], shocks, axis=0)[50:]
    return xr.DataArray(values / values.std(), dims=("time", "y", "x"), name="field")


def with_waves(noise):
    time, y, x = np.ogrid[:STEPS, : GRID[0], : GRID[1]]
    envelope = np.sin(np.pi * (y + 0.5) / GRID[0])
    return noise + sum(
        amplitude * envelope * np.cos(2 * np.pi * (number * x / GRID[1] - time / period))
        for period, (amplitude, number) in WAVES.items()
    )


def correlations(a, b):
    """Between matching rows."""
    return np.abs([np.corrcoef(x, y)[0, 1] for x, y in zip(a, b, strict=True)])


def eofs(ensemble, seeds):
    """Seitola et al. (2014): EOFs from 10% and 1% of the data, beside NumPy's SVD of all of it."""
    exact = es.project(ensemble, kind="exact", audit=False)
    z = exact.projection.values.astype("f8")
    u, s, vt = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
    shares, shown = s[:5] ** 2 / (s**2).sum(), {}
    print("EOFs 1 to 5, worst of all seeds: k, form, maps, scores, variance error, reads")
    for percent in (10, 1):
        k = round(z.shape[1] * percent / 100)
        sketches = [es.project(ensemble, k=k, seed=seed, audit=False) for seed in seeds]
        for refine, form in ((False, "unrefined"), (True, "default")):
            results = [es.eof(sketch, refine=refine).isel(mode=slice(5)) for sketch in sketches]
            found = [each.components.values.reshape(5, -1)[:, exact.mask] for each in results]
            maps = min(correlations(each, vt[:5]).min() for each in found)
            scores = min(correlations(each.scores.values.T, u.T[:5]).min() for each in results)
            error = max(
                np.abs(r.explained_variance_ratio.values / shares - 1).max() for r in results
            )
            reads = max(each.attrs["reads"] for each in results)
            print(f"  {k:4} {form:<10} {maps:.6f} {scores:.6f} {error:.1e} {reads}")
            shown[f"{percent}%, {form}"] = found[0]
    shown = {"exact": vt, **{key: maps for key, maps in shown.items() if key != "10%, default"}}

    figure = Figure((8, 5.2), layout="constrained")
    for row, (label, maps) in zip(figure.subplots(4, 3), shown.items(), strict=True):
        row[0].set_ylabel(label)
        for mode, axes in enumerate(row):
            cells, limit = np.full(len(exact.mask), np.nan), np.abs(vt[mode]).max()
            cells[exact.mask] = maps[mode] * np.sign(maps[mode] @ vt[mode])
            axes.pcolormesh(
                cells.reshape(-1, exact.fields[0].grid.shape[-1]),
                cmap="RdBu_r",
                clim=(-limit, limit),
            )
            agreement = correlations([maps[mode]], [vt[mode]])[0]
            title = (
                f"EOF {mode + 1}, {shares[mode]:.1%}"
                if label == "exact"
                else f"r = {agreement:.3f}"
            )
            axes.set(xticks=[], yticks=[], title=title)
    return figure


def nearest(result, period):
    """The oscillation closest to this period, and its pair of time series."""
    pair = int(abs(result.oscillation_period - period).idxmin())
    return result.sel(oscillation=pair), result.scores.dropna("sample").values[
        :, result.pair == pair
    ]


def oscillations(seeds):
    """Seitola, Silén and Järvinen (2015): MSSA of 10% of the data, tested against noise."""
    k = round(GRID[0] * GRID[1] / 10)
    print(
        "MSSA, worst of all seeds: noise, form, period error, subspace correlation, waves flagged"
    )
    for name, smoothing in NOISES.items():
        scores = {"unrefined": [], "default": []}
        for seed in seeds:
            data = with_waves(red_noise(seed, smoothing))
            sketch = es.project(data, k=k, seed=seed, audit=False)
            exact = es.mssa(data, WINDOW, surrogates=0, maps=False)
            for form, rows in scores.items():
                result = es.mssa(sketch, WINDOW, refine=form == "default")
                for period in WAVES:
                    (found, span), (_, exact_span) = nearest(result, period), nearest(exact, period)
                    error = abs(float(found.oscillation_period) / period - 1)
                    agreement = np.cos(subspace_angles(span, exact_span)).min()
                    rows.append((error, agreement, bool(found.oscillation_significant)))
        for form, rows in scores.items():
            errors, agreements, flagged = np.transpose(rows)
            share = f"{flagged.sum():.0f}/{len(rows)}"
            print(f"  {name:<18} {form:<10} {errors.max():.2%} {agreements.min():.4f} {share}")

    figure = Figure((8, 3), layout="constrained")
    spectrum, cycle = figure.subplots(1, 2)
    band = result.red_noise_low * 100, result.red_noise_high * 100
    spectrum.vlines(result.period, *band, color="0.7", lw=3, label="noise without a peak")
    spectrum.plot(
        exact.period, exact.explained_variance_ratio * 100, "ko", mfc="none", label="exact"
    )
    spectrum.plot(result.period, result.explained_variance_ratio * 100, "C3.", label="10%")
    spectrum.set(xscale="log", xlabel="period (steps)", ylabel="variance (%)", ylim=(0, None))
    spectrum.set_xticks([20, 50, 100, 200], ["20", "50", "100", "200"])
    spectrum.set_xticks([], minor=True)
    spectrum.legend(loc="upper right", fontsize="small")
    equator = found.patterns.isel(y=GRID[0] // 2)
    figure.colorbar(cycle.pcolormesh(np.arange(GRID[1]), equator.phase, equator, cmap="RdBu_r"))
    cycle.set(
        xlabel="x",
        ylabel="phase (°)",
        title=f"Period {float(found.oscillation_period):.1f}, on the grid",
    )
    return figure


def false_alarms(seeds):
    k = round(GRID[0] * GRID[1] / 10)
    print("Pure red noise at the 5% level: noise, modes flagged, runs that claim an oscillation")
    for name, smoothing in NOISES.items():
        sketches = (
            es.project(red_noise(1000 + s, smoothing), k=k, seed=s, audit=False) for s in seeds
        )
        results = [
            es.mssa(each, WINDOW, refine=False, maps=False, seed=each.seed) for each in sketches
        ]
        modes = np.concatenate([each.significant for each in results])
        runs = sum(bool(each.oscillation_significant.any()) for each in results)
        print(f"  {name:<18} {modes.mean():.1%} of {len(modes)}, {runs} of {len(results)}")


def attractors(seeds):
    """Correlation sums of raw and projected trajectories of the two Lorenz systems."""
    levels = np.array([0.001, 0.01, 0.1, 0.5])
    # With k ≥ d the Fourier operator is a plain rotation, so Lorenz-96 gets the published one too.
    systems = {
        "Lorenz-96, d=320, k=10,000": (es.lorenz96, 320, 10_000, ["fourier", "unit-gaussian"]),
        "Lorenz-63, d=20,000, k=1,000": (es.lorenz63, 20_000, 1000, ["fourier"]),
    }
    figure = Figure((8, 4.6), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col").T
    print("Attractors, all seeds: system, kind, largest change of radius, projected dimension")
    for (name, (generate, d, k, kinds)), (top, bottom) in zip(systems.items(), panels, strict=True):
        for kind in kinds:
            changes, found = [], []
            for seed in seeds:
                states = generate(2000, d, seed=seed)
                sketch = es.project(states, k=k, kind=kind, seed=seed, audit=False)
                raw, projected = map(es.correlation_dimension, (states, sketch))
                before, after = (
                    np.interp(levels, r.correlation_sum, r.radius) for r in (raw, projected)
                )
                changes.append(np.abs(after / before - 1).max())
                found.append(float(projected.dimension))
            print(
                f"  {name}, {kind}: {max(changes):.2%}, {np.min(found):.3f} to {np.max(found):.3f}"
            )
            print(f"    {projected.summary}")
        for result, style, label in ((raw, "k-", "raw"), (projected, "C3--", "projected")):
            top.loglog(
                result.radius, result.correlation_sum.where(lambda c: c > 0), style, label=label
            )
            bottom.plot(result.radius, result.local_slope, style)
        if np.isfinite(projected.dimension):
            bottom.axvspan(
                float(projected.fit_min_radius), float(projected.fit_max_radius), color="0.9"
            )
        else:
            bottom.set_xscale("linear")
        top.set(title=name, ylabel="correlation sum")
        top.legend()
        bottom.set(xlabel="radius", ylabel="local slope")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", help="a glob of member files for the EOF experiment")
    parser.add_argument("--var")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("figures"))
    names = ["eof", "mssa", "noise", "dimension"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    seeds = range(options.seeds)
    experiments = {
        "eof": lambda: eofs(
            es.open_ensemble(options.files or red_noise(0, 6), var=options.var), seeds
        ),
        "mssa": lambda: oscillations(seeds),
        "noise": lambda: false_alarms(range(4 * options.seeds)),
        "dimension": lambda: attractors(seeds),
    }
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        if figure := experiments[name]():
            figure.savefig(options.out / f"experiment-{name}.png", dpi=80)
