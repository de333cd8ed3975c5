"""What a skilled user would write without ensketch. Each reads the input and writes Zarr.

As a script: python benchmarks/peers.py NAME INPUT K OUTPUT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numcodecs
import numpy as np
import scipy.sparse
import xarray as xr
from threadpoolctl import threadpool_limits

_BLOCK_BYTES = 40_000_000


def matrix(path, masked=False):
    """Samples × features, in blocks of whole rows that are large enough to read quickly."""
    if isinstance(path, np.ndarray):
        array = da.from_array(path, (_BLOCK_BYTES // path[0].nbytes, -1), name=False)
    elif files := sorted(Path(path).glob("*.nc")):
        fields = xr.open_mfdataset(files, combine="nested", concat_dim="time", chunks={"time": 200})
        array = fields["tas"].data
    else:
        stored = xr.open_zarr(path, chunks=None, consolidated=False, decode_times=False)["tas"]
        steps = stored.encoding["chunks"][0]
        steps *= max(1, round(_BLOCK_BYTES / (steps * stored[0].nbytes)))
        if "scale_factor" in stored.encoding:
            array = stored.chunk(time=steps, lat=-1, lon=-1).data.astype("f4")
        else:
            array = da.from_zarr(path, "tas", chunks=(steps, -1, -1))
    array = array.reshape(len(array), -1)
    return array.map_blocks(_zero_where_missing) if masked else array


def _write(projected, out):
    with threadpool_limits(1):
        projected.to_zarr(out, mode="w")


def _per_block(x, function, k, out):
    _write(x.map_blocks(function, chunks=(x.chunks[0], (k,)), meta=x._meta), out)


def _zero_where_missing(block):
    return np.where(np.isnan(block), 0, block)


def dask_matmul(path, k, out, masked=False):
    x = matrix(path, masked)
    width = min(x.shape[1], 32_000_000 // k)
    # With few rows, one band of them uses each block of R once, so R need not stay in memory.
    height = len(x) if len(x) <= 2000 else x.chunksize[0] * max(1, 500 // x.chunksize[0])
    r = da.random.default_rng(0).standard_normal((x.shape[1], k), (width, k), dtype=x.dtype)
    _write((x.rechunk((height, width)) @ r) / x.dtype.type(k**0.5), out)


def sklearn_sparse(path, k, out, masked=False):
    from sklearn.random_projection import SparseRandomProjection

    x = matrix(path, masked)
    model = SparseRandomProjection(k, dense_output=True, random_state=0)
    model.fit(np.zeros((1, x.shape[1]), x.dtype))
    _per_block(x, model.transform, k, out)


def count_sketch(path, k, out, masked=False):
    """SciPy's `clarkson_woodruff_transform`, with its matrix drawn once for all blocks."""
    x = matrix(path, masked)
    rng, d = np.random.default_rng(0), x.shape[1]
    signs = rng.choice(np.array([1, -1], x.dtype), d)
    sketch = scipy.sparse.csr_array((signs, rng.integers(k, size=d), np.arange(d + 1)), (d, k))
    _per_block(x, lambda block: block @ sketch, k, out)


def dask_sum(path, k, out, masked=False):
    """Not a projection: what Dask needs just to look at every value."""
    matrix(path, masked).sum().compute()


def bare_decoding(path, codec, chunk_bytes):
    """The floor for any method: every chunk read and decoded into a reused buffer, on all cores."""
    files = [file for file in Path(path, "tas", "c").rglob("*") if file.is_file()]
    threads = os.cpu_count()

    def decode(share):
        decoder = numcodecs.get_codec({"id": codec})
        stored, values = np.empty(2 * chunk_bytes, "u1"), np.empty(chunk_bytes, "u1")
        for file in share:
            with file.open("rb") as stream:
                decoder.decode(stored[: stream.readinto(stored)], values)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode, [files[start::threads] for start in range(threads)]))


def in_xarray(path, k, out):
    """A plain script for files that fit in memory."""
    from sklearn.random_projection import SparseRandomProjection

    x = xr.concat([xr.load_dataset(file)["tas"] for file in Path(path).glob("*.nc")], "time")
    x = (x * np.sqrt(np.cos(np.deg2rad(x.lat))).astype("f4")).values.reshape(len(x), -1)
    projected = SparseRandomProjection(k).fit_transform(x)
    xr.Dataset({"projection": (("sample", "component"), projected)}).to_zarr(out)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), sys.argv[4])
