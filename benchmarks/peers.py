"""What a skilled user would write without ensketch. Each reads the input and writes Zarr."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numcodecs
import numpy as np
import scipy.sparse
import xarray as xr
from sklearn.random_projection import SparseRandomProjection
from threadpoolctl import threadpool_limits

_BLOCK_BYTES = 40_000_000


def matrix(path):
    """Samples × features, in blocks of whole rows that are large enough to read quickly."""
    if files := sorted(Path(path).glob("*.nc")):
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
    return array.reshape(len(array), -1)


def _write(projected, out):
    with threadpool_limits(1):
        projected.to_zarr(out, mode="w")


def _per_block(x, function, k, out):
    _write(x.map_blocks(function, chunks=(x.chunks[0], (k,)), meta=x._meta), out)


def dask_matmul(path, k, out):
    x = matrix(path)
    width = min(x.shape[1], 32_000_000 // k)
    # With few rows, one band of them uses each block of R once, so R need not stay in memory.
    height = len(x) if len(x) <= 2000 else x.chunksize[0] * max(1, 500 // x.chunksize[0])
    r = da.random.default_rng(0).standard_normal((x.shape[1], k), (width, k), dtype=x.dtype)
    _write((x.rechunk((height, width)) @ r) / x.dtype.type(k**0.5), out)


def sklearn_sparse(path, k, out):
    x = matrix(path)
    model = SparseRandomProjection(k, dense_output=True, random_state=0)
    model.fit(np.zeros((1, x.shape[1]), x.dtype))
    _per_block(x, model.transform, k, out)


def count_sketch(path, k, out):
    """SciPy's `clarkson_woodruff_transform`, with its matrix drawn once for all blocks."""
    x = matrix(path)
    rng, d = np.random.default_rng(0), x.shape[1]
    signs = rng.choice(np.array([1, -1], x.dtype), d)
    sketch = scipy.sparse.csr_array((signs, rng.integers(k, size=d), np.arange(d + 1)), (d, k))
    _per_block(x, lambda block: block @ sketch, k, out)


def dask_sum(path, k, out):
    """Not a projection: what Dask needs just to look at every value."""
    matrix(path).sum().compute()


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
