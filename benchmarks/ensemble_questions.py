"""Rotated EOFs, members' EOFs, regression maps and the forced response, beside their peers.

    python benchmarks/ensemble_questions.py [--size GB] [--only NAME ...]

Ours start from a stored sketch, whose time is given beside them. Memory is also measured on a
record half as long. The peers that loop over members are timed on two of them, and scaled.
"""

import argparse
import time

import dask.array as da
import numpy as np
import xarray as xr
from scipy.signal import lfilter

import ensketch as es
from harness import machine, measure, ratio, scratch, table, times

MEMBERS, LOOPED, GRID, RANK = 10, 2, (192, 288), 200
ROTATED, OWN, INDICES = 10, 3, 3


def write(path, steps):
    """Local red modes whose variances fall off as 1/rank, and a shared trend, in noise."""
    rng = np.random.default_rng(0)
    lat, lon = np.linspace(-89, 89, GRID[0]), np.arange(GRID[1]) * 360 / GRID[1]
    y, x = rng.uniform(-60, 60, (RANK, 1)), rng.uniform(0, 360, (RANK, 1))
    rows, columns = np.exp(-(((lat - y) / 12) ** 2)), np.exp(20 * np.cos(np.deg2rad(lon - x)) - 20)
    patterns = (rows[:, :, None] * columns[:, None]).astype("f4")
    series = lfilter([0.75**0.5], [1, -0.5], rng.standard_normal((MEMBERS, steps, RANK)), axis=1)
    series[..., 3] += np.linspace(-2, 2, steps)
    series = (20 * series / np.sqrt(np.arange(1, RANK + 1))).astype("f4")
    values = da.from_array(series, (1, 120, -1)).map_blocks(
        lambda block: np.tensordot(block, patterns, 1),
        new_axis=3,
        chunks=(1, da.core.normalize_chunks(120, (steps,))[0], *GRID),
        dtype="f4",
    )
    values += da.random.default_rng(0).random(values.shape, "f4", chunks=values.chunks) + 280
    dates = xr.date_range("1850", periods=steps, freq="MS", use_cftime=True)
    coords = {"member": np.arange(MEMBERS), "time": dates, "lat": lat, "lon": lon}
    xr.DataArray(values, coords, name="tas").to_zarr(path, mode="w", consolidated=False)
    index = xr.DataArray(series[..., :INDICES], dims=("member", "time", "mode"))
    index.assign_coords(member=coords["member"], time=dates).to_netcdf(f"{path}.nc")
    start = time.perf_counter()
    es.project(path, k=1024, audit=False, store=f"{path}.sketch", overwrite=True, progress=False)
    return time.perf_counter() - start


def field(path):
    return xr.open_zarr(path, consolidated=False)["tas"]


def our_varimax(path):
    return es.eof(f"{path}.sketch", ROTATED, rotate="varimax", save=False)["components"].values


def xeofs_varimax(path):
    import xeofs

    model = xeofs.single.EOF(ROTATED, use_coslat=True, random_state=0)
    model.fit(field(path).load(), ("member", "time"))
    return xeofs.single.EOFRotator(ROTATED).fit(model).components().transpose("mode", ...).values


def our_members(path):
    result = es.eof(f"{path}.sketch", OWN, by="member", save=False)
    return result["member_components"].values[:LOOPED]


def svd_loop(path):
    found = []
    for member in field(path)[:LOOPED]:
        values = member.values
        values -= values.mean(axis=0, dtype="f8").astype("f4")
        values *= np.sqrt(np.cos(np.deg2rad(member["lat"].values)))[:, None].astype("f4")
        found.append(np.linalg.svd(values.reshape(len(values), -1).T, False)[0][:, :OWN].T)
    return np.array(found)


def our_regression(path):
    return es.regress(xr.load_dataarray(f"{path}.nc"), path)["correlation"].values


def xarray_regression(path):
    """Slopes and correlations alone, with no test."""
    index, values, dims = xr.load_dataarray(f"{path}.nc"), field(path), ("member", "time")
    slope = xr.cov(index, values, dims) / index.var(dims, ddof=1)
    both = xr.Dataset({"slope": slope, "r": xr.corr(index, values, dims)}).compute()
    return both["r"].transpose("mode", ...).values


def our_forced(path):
    return es.forced_response(f"{path}.sketch", save=False)["patterns"].values


CASES = {
    "varimax": (our_varimax, "xeofs, in memory", xeofs_varimax, 1),
    "members": (our_members, "a loop of NumPy SVDs", svd_loop, MEMBERS / LOOPED),
    "regress": (our_regression, "xarray cov and corr on Dask", xarray_regression, 1),
    "forced": (our_forced, "", None, 1),
}


def agreement(ours, theirs):
    """The least congruence of one of their maps with the nearest of ours."""
    ours, theirs = (each.reshape(-1, np.prod(GRID)).astype("f8") for each in (ours, theirs))
    ours, theirs = (each / np.linalg.norm(each, axis=1)[:, None] for each in (ours, theirs))
    return np.abs(theirs @ ours.T).max(axis=1).min()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=2, help="of the source, in GB")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    asked = parser.parse_args()
    steps = max(24, round(asked.size * 1e9 / (4 * MEMBERS * np.prod(GRID))))
    with scratch() as folder:
        whole, half = str(folder / "members.zarr"), str(folder / "half.zarr")
        sketching, _ = write(whole, steps), write(half, steps // 2)
        print(f"{MEMBERS} × {steps} × {GRID}, sketched in {sketching:.1f} s; {machine()}")
        row = table("", "ours", "memory, to half", "peer", "its cost", "ratio", "agreement")
        for name in asked.only:
            ours, words, peer, scale = CASES[name]
            own, shorter = (measure(ours, path, runs=1) for path in (whole, half))
            cells = ["-"] * 4
            if peer:
                other = measure(peer, whole, runs=1)
                other = type(other)(scale * other.seconds, other.peak, other.result)
                alike = f"{agreement(own.result, other.result):.5f}"
                cells = words, other, ratio(other, own), alike
            row(name, own, times(own.peak / shorter.peak), *cells)


if __name__ == "__main__":
    main()
