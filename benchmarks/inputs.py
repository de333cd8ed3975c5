"""Generated temperature fields, stored in the ways that climate data is."""

import shutil
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr
from zarr.codecs import BloscCodec, ZstdCodec


@dataclass(frozen=True)
class Input:
    shape: tuple
    chunks: tuple
    codec: str = "zstd"
    dtype: str = "float32"
    shards: tuple | None = None
    masked: bool = False
    files: int = 0
    """NetCDF4 files, one for each member, in place of a Zarr store."""

    @property
    def nbytes(self):
        return int(np.prod(self.shape)) * max(4, np.dtype(self.dtype).itemsize)

    def __str__(self):
        n, *grid = self.shape
        size = f"{self.nbytes / 1e9:.1f} GB" if self.nbytes > 1e9 else f"{self.nbytes / 1e6:.0f} MB"
        return f"{n:,} × {np.prod(grid):,}, {size}"

    def with_samples(self, n):
        return replace(self, shape=(n, *self.shape[1:]))

    def write(self, folder):
        """The path of the store, or of the folder of files, which is made if it is not there."""
        path = folder / "".join(c if c.isalnum() else "_" for c in str(tuple(vars(self).values())))
        if not path.exists():
            partial = path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            self._write_netcdf(partial) if self.files else self._write_zarr(partial)
            partial.rename(path)
        return str(path)

    def fields(self, seed=0):
        n, rows, columns = self.shape
        unit = self.shards or self.chunks
        blocks = (unit[0] * max(1, 8_000_000 // (unit[0] * unit[1] * columns)), unit[1], columns)
        lat = np.linspace(-89, 89, rows)
        real = np.result_type(self.dtype, np.float32)
        mean = (250 + 45 * np.cos(np.deg2rad(lat)))[:, None] * np.ones(columns)
        if self.masked:  # a third of the cells, in continents
            mean[np.add.outer(np.sin(lat / 20), np.sin(np.linspace(0, 19, columns))) > 0.45] = (
                np.nan
            )
        noise = da.random.default_rng(seed).standard_normal(self.shape, dtype=real, chunks=blocks)
        time = xr.date_range("1000", periods=n, freq="MS", calendar="noleap", use_cftime=True)
        coords = {"time": time, "lat": lat, "lon": np.arange(columns) * 360 / columns}
        return xr.Dataset({"tas": (("time", "lat", "lon"), noise + mean.astype(real))}, coords)

    def _packing(self):
        packed = {
            "scale_factor": np.float32(0.002),
            "add_offset": np.float32(275),
            "_FillValue": -32767,
        }
        return {"dtype": "int16", **packed} if self.dtype == "int16" else {}

    def _write_zarr(self, path):
        blosc = BloscCodec(cname="lz4", shuffle="shuffle")
        encoding = {"chunks": self.chunks, "shards": self.shards, **self._packing()}
        encoding["compressors"] = [blosc if self.codec == "blosc" else ZstdCodec()]
        self.fields().to_zarr(path, encoding={"tas": encoding}, consolidated=False)

    def _write_netcdf(self, path):
        path.mkdir()
        member = self.with_samples(self.shape[0] // self.files)
        encoding = {"zlib": True, "complevel": 1, "chunksizes": self.chunks, **self._packing()}
        for number in range(self.files):
            fields = member.fields(number).load()
            fields.to_netcdf(path / f"tas_r{number + 1}.nc", encoding={"tas": encoding})


def near(rng, nominal, spread=0.1):
    return max(1, round(nominal * rng.uniform(1 - spread, 1 + spread)))


def tall(rng):
    """A little over 2 GB on a coarse grid, in zstd blocks of time."""
    grid = near(rng, 192, 0.05), near(rng, 288, 0.05)
    years = -(-near(rng, 2.15e9, 0.05) // (4 * 12 * grid[0] * grid[1] * 8)) * 8  # of 8 members
    return Input((12 * years, *grid), (near(rng, 200, 0.2), *grid))


def wide(rng):
    """A little over 2 GB on a fine grid, with a Blosc chunk for each field."""
    grid = near(rng, 721, 0.05), near(rng, 1440, 0.05)
    return Input((near(rng, 2.15e9 / (4 * grid[0] * grid[1]), 0.05), *grid), (1, *grid), "blosc")


TALL = Input((9600, 192, 288), (240, 192, 288))
