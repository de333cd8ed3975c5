"""Reads that wait: over HTTP with 50 ms for each request, from a cold cache, and of many files.

python benchmarks/reads.py [--seed N] [--before PYTHON] [remote] [cold] [files]

PYTHON is the interpreter of another installation of ensketch, whose opening is timed as well.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import netCDF4
import numpy as np
import xarray as xr
import zarr

import ensketch as es
from harness import machine, scratch, table, times
from inputs import Input, near
from slow_web import serve

DELAY, K = 0.05, 1024
OPENING = """
import sys, time, ensketch as es
es.open_ensemble(sys.argv[2])
start = time.perf_counter()
es.open_ensemble(sys.argv[1])
print(time.perf_counter() - start)
"""


def layouts(rng):
    grid = near(rng, 192, 0.05), near(rng, 288, 0.05)
    steps, tall = 12 * near(rng, 50), near(rng, 120, 0.2)
    return {
        "small chunks": Input((steps, *grid), (1, *grid)),
        "large chunks": Input((4 * steps, *grid), (tall, *grid)),
        "shards": Input((4 * steps, *grid), (2, *grid), shards=(2 * tall, *grid)),
        "NetCDF4": Input((2 * steps, *grid), (1, *grid), files=4),
    }


def seconds(function, *arguments, runs=1, before=lambda: None):
    def once():
        before()
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def project(source):
    with tempfile.TemporaryDirectory() as folder:
        es.project(source, k=K, store=f"{folder}/sketch.zarr")


def xarray_sum(source, steps):
    """`steps` are in one Dask block; None for one stored chunk."""
    chunks = {"time": steps} if steps else {}
    if isinstance(source, str):
        data = xr.open_zarr(source, chunks=chunks, consolidated=True)
    else:
        files = [fsspec.open(url, cache_type="blockcache").open() for url in source]
        joining = {"combine": "nested", "concat_dim": "time"}
        data = xr.open_mfdataset(files, engine="h5netcdf", chunks=chunks, **joining)
    data["tas"].sum().compute()


def remote(folder, rng):
    row = table("50 ms a request", "Input", "ensketch", "xarray's sum", "Ratio")
    with serve(folder, DELAY) as url:
        for name, given in layouts(rng).items():
            path = Path(given.write(folder))
            source = [f"{url}/{path.name}/{file.name}" for file in sorted(path.glob("*.nc"))]
            if not source:
                zarr.consolidate_metadata(path)
                source = f"{url}/{path.name}"
            # xarray gets blocks of many small chunks, which Zarr then fetches side by side.
            steps = (given.shards or given.chunks)[0]
            project(str(path))
            own = seconds(project, source, runs=2)
            other = seconds(xarray_sum, source, steps if steps > 1 else 60)
            row(name, given, f"{own:.2f} s", f"{other:.2f} s", times(other / own))


def evict(files):
    for file in files:
        with file.open("rb") as stream:
            os.fdatasync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_alone(files):
    def read(share):
        room = bytearray(8_000_000)
        for file in share:
            with file.open("rb", 0) as stream:
                while stream.readinto(room):
                    pass

    threads = os.cpu_count()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, [files[start::threads] for start in range(threads)]))


def cold(folder, rng):
    row = table("Cold cache", "Input", "Reading alone", "Warm", "Cold", "Over the larger")
    for name, given in layouts(rng).items():
        path = given.write(folder)
        files = sorted(file for file in Path(path).rglob("*") if file.is_file())
        cooled = {"runs": 3, "before": lambda files=files: evict(files)}
        alone, own = seconds(read_alone, files, **cooled), seconds(project, path, **cooled)
        time.sleep(1)  # reading ahead outlasts the disk's last use by as much
        warm = seconds(project, path, runs=3)
        taken = (f"{each:.2f} s" for each in (alone, warm, own))
        row(name, given, *taken, times(own / max(alone, warm)))


def write_months(folder, count, grid):
    """A NetCDF4 file for each month, with the bounds and attributes that CMIP's have."""
    folder.mkdir()
    first = folder / "tas_0.nc"
    fields = Input((1, *grid), (1, *grid)).fields().load()
    fields["time"] = "time", [15.0], {"units": "days since 1850-01-01", "calendar": "360_day"}
    for name, units in [("lat", "degrees_north"), ("lon", "degrees_east"), ("time", None)]:
        half = 15 if name == "time" else np.diff(fields[name])[0] / 2
        fields[f"{name}_bnds"] = (name, "bnds"), fields[name].values[:, None] + [-half, half]
        fields[name].attrs |= {"bounds": f"{name}_bnds", **({"units": units} if units else {})}
    fields["tas"].attrs = {"units": "K", "long_name": "Temperature", "cell_methods": "time: mean"}
    fields.attrs = {"source_id": "model", "variant_label": "r1i1p1f1", "frequency": "mon"}
    fields.to_netcdf(first, encoding={"tas": {"zlib": True}}, unlimited_dims=["time"])
    for month in range(1, count):
        (file := folder / f"tas_{month}.nc").write_bytes(first.read_bytes())
        with netCDF4.Dataset(file, "a") as data:
            data["time"][0], data["time_bnds"][0] = 30 * month + 15, [30 * month, 30 * month + 30]


def many_files(folder, rng, before):
    count, grid = near(rng, 3000, 0.02), (near(rng, 48), near(rng, 96))
    if not (path := folder / f"months_{count}_{grid[0]}_{grid[1]}").exists():
        write_months(path, count, grid)
    own, *others = (
        float(subprocess.check_output([python, "-c", OPENING, path, path / "tas_0.nc"]))
        for python in filter(None, [sys.executable, before])
    )
    row = table("Opening", "ensketch", "The other installation", "Share of its time")
    compared = [f"{others[0]:.2f} s", f"{own / others[0]:.2f}"] if others else ["", ""]
    row(f"{count:,} NetCDF4 files", f"{own:.2f} s", *compared)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["remote", "cold", "files"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--before")
    given = parser.parse_args()
    print(machine())
    with scratch() as folder:
        for name in given.parts:
            part = {"remote": remote, "cold": cold, "files": many_files}[name]
            part(folder, np.random.default_rng(given.seed), *[given.before] * (name == "files"))


if __name__ == "__main__":
    main()
