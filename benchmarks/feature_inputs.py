"""Generated data with something in it to find, at sizes that are drawn afresh for each run."""

import shutil
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import dask.array as da
import h5py
import netCDF4
import numpy as np
import xarray as xr
import zarr
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from scipy.signal import lfilter

import ensketch as es
from ensketch.kernels.planted import planted
from feature_peers import centres
from inputs import Input, near

_RANK = 300
_MEMBERS = 8
_MODELS = (
    ((192, 288), "noleap", 365),
    ((144, 192), "360_day", 360),
    ((128, 256), "standard", 365.25),
)
_DAYS_DEFLATED = 61  # for each member; its days are drawn from them


@dataclass(frozen=True)
class Climate(Input):
    """Red modes whose variances fall off as 1/rank, with a cycle and four regimes, in noise."""

    period: int = 30

    def fields(self, seed=0):
        n, rng = self.shape[0], np.random.default_rng(seed)
        series = lfilter([0.75**0.5], [1, -0.5], rng.standard_normal((n, _RANK)), axis=0)
        angle = 2 * np.pi * np.arange(n) / self.period
        series[:, 5:7] += 2 * np.c_[np.cos(angle), np.sin(angle)]
        regime = rng.choice(4, n // 5 + 1, p=[0.4, 0.3, 0.2, 0.1]).repeat(5)[:n]
        series[:, 40:44] += 8 / 2**0.5 * np.eye(4)[regime]
        series = (series / np.sqrt(np.arange(1, _RANK + 1))).astype("f4")
        patterns = rng.standard_normal((_RANK, np.prod(self.shape[1:])), dtype="f4")
        lazy = da.from_array(series, (self.chunks[0], -1)) @ da.from_array(patterns, -1)
        noise = super().fields(seed)
        return noise.assign(tas=noise["tas"] + lazy.reshape(self.shape))


@dataclass(frozen=True)
class RedClimate(Input):
    """Smooth weather, whose variance falls as 1/wavenumber², with a travelling wave in it."""

    slope: float = 2

    def fields(self, seed=0):
        n, rows, columns = self.shape
        waves = np.hypot(*np.ix_(fftfreq(rows, 1 / rows), rfftfreq(columns, 1 / columns)))
        gain = (4 + waves**2) ** (-self.slope / 4)
        gain = (gain / np.sqrt(np.mean(gain**2))).astype("f4")
        crests = np.arange(columns) * 4 * np.pi / columns
        wave = np.cos(np.subtract.outer(np.arange(n) * 2 * np.pi / 30, crests), dtype="f4")

        def reddened(white):
            return irfft2(rfft2(white - mean) * gain, (rows, columns)) + mean

        fields = super().fields(seed)
        mean = (250 + 45 * np.cos(np.deg2rad(fields["lat"].values))).astype("f4")[:, None]
        red = fields["tas"].data.map_blocks(reddened, meta=np.empty((0, 0, 0), "f4"))
        return fields.assign(tas=fields["tas"].copy(data=red + 0.3 * wave[:, None]))


def red_source(folder, rng):
    """About 2 GB, on a finer grid than `large_source`."""
    grid = 200, near(rng, 400, 0.04)
    return RedClimate((near(rng, 6300, 0.05), *grid), (near(rng, 120), *grid)).write(folder)


def small_source(folder, rng):
    """About 10 MB."""
    grid = 72, near(rng, 144, 0.05)
    return Climate((near(rng, 240), *grid), (60, *grid)).write(folder)


@cache
def large_source(folder, rng):
    """About 2 GB. Sections that are given the same generator share it."""
    grid = 192, near(rng, 288, 0.04)
    return Climate((near(rng, 9900, 0.05), *grid), (near(rng, 240), *grid)).write(folder)


def ensemble_source(folder, rng, size, white=False):
    """Eight members of about `size` bytes, a year to a chunk: `Climate` and a trend, or noise.

    Beside it lie a ninth member (`.new`), and daily NetCDF files of the same size (`.daily`).
    """
    rows = round(192 * (size / 1e9) ** 0.2)
    grid = rows, near(rng, 1.5 * rows, 0.05)
    steps = 12 * near(rng, size / (4 * 12 * _MEMBERS * np.prod(grid)), 0.04)
    path = folder / f"{'white' if white else 'red'}-{steps}-{grid[0]}-{grid[1]}"
    if not Path(f"{path}.daily").exists():
        kind = Input if white else Climate
        flat = kind(((_MEMBERS + 1) * steps, *grid), (steps, *grid)).fields()["tas"]
        values = flat.data.rechunk((steps, -1, -1)).reshape(-1, steps, *grid)
        if not white:
            values += np.linspace(0, 2, steps, dtype="f4")[:, None, None]
        coords = {"member": 1 + np.arange(_MEMBERS + 1), **flat[:steps].coords}
        fields = xr.DataArray(values, coords, ("member", *flat.dims), "tas")
        for part, store in ((fields[:-1], path), (fields[-1:], f"{path}.new")):
            encoding = {"tas": {"chunks": (1, 12, *grid)}}
            part.to_zarr(store, mode="w", encoding=encoding, consolidated=False)
        write_daily(Path(f"{path}.daily"), size)
    return str(path)


def write_daily(folder, size):
    """Six members on three grids and in three calendars, deflated, a day to a chunk."""
    a_year = 2 * sum(4 * np.prod(shape) * days for shape, _, days in _MODELS)
    years = max(3, round(size / a_year))
    scale = min(1, size / (years * a_year)) ** 0.5
    folder.mkdir()
    for number, (shape, calendar, days) in enumerate(_MODELS * 2):
        shape, rng = [round(scale * each) for each in shape], np.random.default_rng(number)
        _write_member(folder / f"tas_r{number + 1}.nc", shape, calendar, int(years * days), rng)


def _write_member(path, shape, calendar, days, rng):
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
    weather = rng.standard_normal((_DAYS_DEFLATED, *shape)).cumsum(axis=1).cumsum(axis=2) / 30
    fields = (250 + 50 * np.cos(np.radians(lat))[:, None] + weather).astype("f4")
    chunks = [zlib.compress(each.view("u1").reshape(-1, 4).T.tobytes(), 1) for each in fields]
    with h5py.File(path, "r+") as file:
        stored = file["tas"].id
        for day, number in enumerate(rng.integers(_DAYS_DEFLATED, size=days)):
            stored.write_direct_chunk((day, 0, 0), chunks[number])


def described(source):
    array = zarr.open_array(source, path="tas")
    samples = " × ".join(f"{size:,}" for size in array.shape[:-2])
    return f"{samples} × {np.prod(array.shape[-2:]):,}, {array.nbytes / 1e6:,.0f} MB"


def tenfold(source):
    """Ten members, each a link to the source."""
    members = [Path(f"{source}_r{number + 1}.zarr") for number in range(10)]
    for member in members:
        if not member.exists():
            member.symlink_to(Path(source).resolve())
    return list(map(str, members))


def skewed_rows(path, rows, width):
    shape, chunks = (rows, width), (125_000, width)
    array = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4", overwrite=True)
    noise = da.random.default_rng(0).standard_exponential(shape, chunks=chunks)
    da.store(noise.astype("f4") - 1, array, lock=False)
    return str(path)


def planted_sketch(path, steps, k, repeats):
    """An exact sketch of 20 planted runs, which recur with fresh noise; and the true labels."""
    first = planted(members=20, steps=steps, grid=(k,))
    values = da.from_array(first.values.reshape(-1, k), chunks=(steps, k), name=False)
    values = da.concatenate([values] * repeats)
    noise = da.random.default_rng(0).random(values.shape, dtype="f4", chunks=values.chunks)
    shutil.rmtree(path, ignore_errors=True)
    es.project(values + (noise - 0.5), kind="exact", audit=False, store=path, progress=False)
    return np.tile(first.labels.ravel(), repeats)
