"""What a skilled user would write without ensketch. Each reads the input and writes Zarr.

As a script: python benchmarks/peers.py NAME INPUT K OUTPUT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import pairwise
from pathlib import Path

import dask.array as da
import numcodecs
import numpy as np
import scipy.sparse
import zarr
from threadpoolctl import threadpool_limits

_BLOCK_BYTES = 40_000_000


def matrix(path, masked=False):
    """Samples × features, in blocks that are large enough to read quickly."""
    if isinstance(path, np.ndarray):
        array = da.from_array(path, (_BLOCK_BYTES // path[0].nbytes, -1), name=False)
    elif files := sorted(Path(path).glob("*.nc")):
        import xarray as xr

        fields = xr.open_mfdataset(files, combine="nested", concat_dim="time", chunks={"time": 200})
        array = fields["tas"].data
    else:
        stored = zarr.open_array(path, path="tas", mode="r")
        steps, band, _ = stored.chunks
        steps *= max(1, round(_BLOCK_BYTES / (steps * band * stored.shape[2] * 4)))
        array = da.from_zarr(stored, chunks=(steps, band, -1))
        if scale := stored.attrs.get("scale_factor"):
            array = array * np.float32(scale) + np.float32(stored.attrs["add_offset"])
    array = array.reshape(len(array), -1)
    return array.map_blocks(_zero_where_missing) if masked else array


def _write(projected, out):
    """Uncompressed, like a sketch."""
    chunks = projected.chunksize[0], projected.shape[1]
    target = zarr.create_array(
        out, shape=projected.shape, chunks=chunks, dtype=projected.dtype, compressors=None
    )
    with threadpool_limits(1):
        da.store(projected.rechunk(chunks), target, lock=False)


def _per_block(x, for_columns, k, out):
    """`for_columns(span)` gives the function that projects a block of those columns."""
    spans = pairwise(np.cumsum([0, *x.chunks[1]]))
    first, *rest = (
        x.blocks[:, j].map_blocks(for_columns(slice(*span)), chunks=(x.chunks[0], k), meta=x._meta)
        for j, span in enumerate(spans)
    )
    _write(sum(rest, first), out)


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

    def for_columns(span):
        if x.numblocks[1] == 1:
            return model.transform
        part = copy(model)
        part.components_, part.n_features_in_ = model.components_[:, span], span.stop - span.start
        return part.transform

    _per_block(x, for_columns, k, out)


def count_sketch(path, k, out, masked=False):
    """SciPy's `clarkson_woodruff_transform`, with its matrix drawn once for all blocks."""
    x = matrix(path, masked)
    rng, d = np.random.default_rng(0), x.shape[1]
    signs = rng.choice(np.array([1, -1], x.dtype), d)
    sketch = scipy.sparse.csr_array((signs, rng.integers(k, size=d), np.arange(d + 1)), (d, k))
    _per_block(x, lambda span: lambda block, part=sketch[span]: block @ part, k, out)


def dask_sum(path, k, out, masked=False):
    """Not a projection: what Dask needs just to look at every value."""
    is_zarr = isinstance(path, str) and Path(path, "tas").exists()
    (da.from_zarr(path, "tas") if is_zarr else matrix(path)).sum().compute()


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
    import xarray as xr
    from sklearn.random_projection import SparseRandomProjection

    files = Path(path).glob("*.nc")
    x = xr.concat([xr.load_dataset(file, decode_times=False)["tas"] for file in files], "time")
    x = (x * np.sqrt(np.cos(np.deg2rad(x.lat))).astype("f4")).values.reshape(len(x), -1)
    projected = SparseRandomProjection(k).fit_transform(x)
    xr.Dataset({"projection": (("sample", "component"), projected)}).to_zarr(
        out, encoding={"projection": {"compressors": None}}
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), sys.argv[4])
