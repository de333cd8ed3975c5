"""From daily NetCDF4 to the sketch of winter-mean anomalies on one grid, in three ways.

    python benchmarks/preprocessing.py --size 2GB

Six members lie on three grids and in three calendars, deflated, a day to a chunk. CDO and xarray
prepare one member on each core, and `project` takes their output. Needs flox, and `cdo` if it is
to be compared.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import xarray as xr
from dask.utils import parse_bytes

import ensketch as es
from harness import machine, measure, ratio, scratch, table, times

MODELS = [
    ((192, 288), "noleap", 365),
    ((144, 192), "360_day", 360),
    ((128, 256), "standard", 365.25),
]
RUNS, DEGREES, K = 2, 2.5, 256
FIELDS = 61  # that are deflated for each member; its days are drawn from them


def centres(rows, columns):
    return (np.arange(rows) + 0.5) * 180 / rows - 90, (np.arange(columns) + 0.5) * 360 / columns


def write_member(path, shape, calendar, days, rng):
    lat, lon = centres(*shape)
    with netCDF4.Dataset(path, "w") as file:
        for name, values, attrs in (
            (
                "time",
                np.arange(days) + 0.5,
                {"units": "days since 2001-01-01", "calendar": calendar},
            ),
            ("lat", lat, {"units": "degrees_north"}),
            ("lon", lon, {"units": "degrees_east"}),
        ):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name).setncatts(attrs)
            file[name][:] = values
        packed = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *shape)}
        file.createVariable("tas", "f4", ("time", "lat", "lon"), **packed).units = "K"
    weather = rng.standard_normal((FIELDS, *shape)).cumsum(axis=1).cumsum(axis=2) / 30
    fields = (250 + 50 * np.cos(np.radians(lat))[:, None] + weather).astype("f4")
    chunks = [zlib.compress(each.view("u1").reshape(-1, 4).T.tobytes(), 1) for each in fields]
    with h5py.File(path, "r+") as file:
        stored = file["tas"].id
        for day, number in enumerate(rng.integers(FIELDS, size=days)):
            stored.write_direct_chunk((day, 0, 0), chunks[number])


def write_members(folder, size):
    """The files, which hold about `size` bytes of float32."""
    years = max(3, round(size / (RUNS * sum(4 * np.prod(s) * days for s, _, days in MODELS))))
    folder = folder / f"daily-{years}"
    folder.mkdir(exist_ok=True)
    for number, (shape, calendar, days) in enumerate(MODELS * RUNS):
        if not (path := folder / f"tas_r{number + 1}i1p1f1.nc").exists():
            rng = np.random.default_rng(number)
            write_member(path.with_suffix(".part"), shape, calendar, int(years * days), rng)
            path.with_suffix(".part").rename(path)
        path.read_bytes()
    return sorted(folder.glob("*.nc"))


def sketched(files, out, **steps):
    ensemble = es.open_ensemble(files, members="file", anomaly="mean", **steps)
    return es.project(ensemble, k=K, store=out / "sketch.zarr", progress=False).projection.values


def in_one_pass(files, out):
    return sketched(files, out, season="DJF", average="season", grid=DEGREES)


def with_cdo(files, out):
    rows, columns = round(180 / DEGREES), round(360 / DEGREES)
    (out / "grid").write_text(
        f"gridtype=lonlat\nxsize={columns}\nysize={rows}\nxfirst={DEGREES / 2}\nxinc={DEGREES}\n"
        f"yfirst={DEGREES / 2 - 90}\nyinc={DEGREES}\n"
    )

    def years_in(file):
        with netCDF4.Dataset(file) as data:
            return len(data["time"]) // 360

    def prepare(file, years):
        chain = f"remapcon,{out}/grid -seltimestep,2/{years} -seasmean -selseason,DJF"
        subprocess.run(
            ["cdo", "-s", *chain.split(), file, out / file.name], check=True, capture_output=True
        )
        return out / file.name

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sketched(list(pool.map(prepare, files, list(map(years_in, files)))), out)


def shares(old, new, dim):
    """Each new row's or column's overlaps with the old ones, as fractions of it."""
    edges = [
        np.r_[each - (each[1] - each[0]) / 2, each[-1] + (each[1] - each[0]) / 2]
        for each in (new, old)
    ]
    a, b = (np.sin(np.radians(each)) for each in edges) if dim == "lat" else edges
    shared = (np.minimum.outer(a[1:], b[1:]) - np.maximum.outer(a[:-1], b[:-1])).clip(0)
    return xr.DataArray(shared / shared.sum(axis=1, keepdims=True), dims=(f"new_{dim}", dim))


def xarray_member(file, out):
    with xr.open_dataset(file, chunks={"time": 365}) as data:
        tas = data["tas"].sel(time=data["time"].dt.season == "DJF")
        winter = (tas["time"].dt.year + (tas["time"].dt.month == 12)).rename("winter")
        means = tas.groupby(winter).mean(dtype="f8")[1:-1].compute(scheduler="sync")
    for dim, new in zip(
        ("lat", "lon"), centres(round(180 / DEGREES), round(360 / DEGREES)), strict=True
    ):
        means = xr.dot(means, shares(means[dim].values, new, dim), dim=dim, optimize=True)
        means = means.rename({f"new_{dim}": dim}).assign_coords({dim: new})
    means.astype("f4").rename("tas").rename(winter="time").to_netcdf(out / file.name)
    return out / file.name


def with_xarray(files, out):
    import flox.xarray  # noqa: F401  (xarray's groupby takes it up)

    # Processes, since threads would wait for one another at NetCDF's lock.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        return sketched(list(pool.map(partial(xarray_member, out=out), files)), out)


def run(way, files):
    """The sketch, and the CPU seconds of this process and its children."""

    def used():
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in both)

    with tempfile.TemporaryDirectory() as out:
        start = used()
        return way(files, Path(out)), used() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=parse_bytes, default="2GB", help="of the input as float32")
    size = parser.parse_args().size
    ways = {"ensketch": in_one_pass, "xarray with flox, then project": with_xarray}
    ways |= {"CDO, then project": with_cdo} if shutil.which("cdo") else {}
    print(machine())
    with scratch() as folder:
        files, small = write_members(folder, size), write_members(folder, 0)[:1]
        row, own = table("Way", "Seconds", "CPU seconds", "Against ours", "Difference"), None
        for name, way in ways.items():
            found = measure(run, way, files, warm_up=(way, small))
            own = own or found
            (rows, cpu), ours = found.result, own.result[0]
            difference = np.linalg.norm(rows - ours) / np.linalg.norm(ours)
            row(name, f"{found.seconds:.2f}", f"{cpu:.2f}", ratio(found, own), f"{difference:.1e}")

        with tempfile.TemporaryDirectory(dir=folder) as links:
            many = [Path(links, f"{copy}_{file.name}") for copy in range(10) for file in files]
            for link, file in zip(many, files * 10, strict=True):
                link.hardlink_to(file)
            large = measure(run, in_one_pass, many, runs=1, warm_up=(in_one_pass, small))
        print(
            f"\nOurs: {own}. Ten times the input: {large}, "
            f"{times(large.peak / own.peak)} the memory."
        )


if __name__ == "__main__":
    main()
