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
        member = replace(self, shape=(self.shape[0] // self.files, *self.shape[1:]))
        encoding = {"zlib": True, "complevel": 1, "chunksizes": self.chunks, **self._packing()}
        for number in range(self.files):
            fields = member.fields(number).load()
            fields.to_netcdf(path / f"tas_r{number + 1}.nc", encoding={"tas": encoding})


TALL = Input((9600, 192, 288), (240, 192, 288))
WIDE = Input((1000, 721, 1440), (1, 721, 1440), "blosc")
