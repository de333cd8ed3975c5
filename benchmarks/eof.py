"""From a Zarr store to ten EOFs, beside xeofs: time, accuracy, reads and peak memory.

python benchmarks/eof.py [--samples 9600] [--runs ensketch ensketch-10x xeofs xeofs-loaded]

Each run is a process of its own. `ensketch-10x` reads ten links to
the store as ten members. `xeofs-loaded` holds the data in memory, several times over.
"""

import argparse
from functools import partial

import numpy as np
import xarray as xr

from harness import machine, measure, scratch, table

GRID, MODES, CHUNK = (192, 288), 10, 240
LATITUDES = np.linspace(-89.5, 89.5, GRID[0])


def generate(store, n):
    """Kelvin-sized fields whose variances fall off as 1/rank, as climate fields' do, in noise."""
    import dask.array as da

    rank = 300
    patterns = np.random.default_rng(0).standard_normal((rank, GRID[0] * GRID[1]), dtype="f4")
    patterns /= np.sqrt(np.arange(1, rank + 1, dtype="f4"))[:, None]

    def block(block_id):
        rng = np.random.default_rng([1, block_id[0]])
        values = rng.standard_normal((CHUNK, rank), dtype="f4") @ patterns + 288
        return (values + rng.standard_normal(values.shape, dtype="f4")).reshape(CHUNK, *GRID)

    chunks = ((CHUNK,) * (n // CHUNK), *((size,) for size in GRID))
    values = da.map_blocks(block, chunks=chunks, dtype="f4", meta=np.empty((0, 0, 0), "f4"))
    coords = {
        "time": xr.date_range("1000-01-01", periods=len(values), freq="MS", calendar="noleap"),
        "lat": ("lat", LATITUDES, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(GRID[1]) * 1.25, {"units": "degrees_east"}),
    }
    xr.Dataset({"tas": (("time", "lat", "lon"), values)}, coords).to_zarr(store, consolidated=False)


def reference(store):
    """Subspace iteration in memory, for many more steps than either contender takes."""
    import zarr

    x = zarr.open_array(store / "tas")[:]
    x -= x.mean(axis=0, dtype="f8").astype("f4")
    x *= np.sqrt(np.cos(np.radians(LATITUDES))).astype("f4")[:, None]
    x = x.reshape(len(x), -1)
    basis = np.random.default_rng(0).standard_normal((len(x), 48), dtype="f4")
    for _ in range(8):
        basis = np.linalg.qr(x @ (basis.T @ x).T)[0]
    _, singular, maps = np.linalg.svd((basis.T @ x).astype("f8"), full_matrices=False)
    return singular[:MODES] ** 2 / (len(x) - 1), maps[:MODES], None


def ensketch(source):
    import ensketch as es

    result = es.eof(source, n_modes=MODES)
    return result.explained_variance.values, result.components.values, result.attrs["reads"]


def ensketch_10x(store):
    members = [store.with_name(f"{store.stem}_r{number + 1}.zarr") for number in range(10)]
    for member in members:
        if not member.exists():
            member.symlink_to(store)
    return ensketch(members)


def xeofs(store, load=False):
    from xeofs.single import EOF

    data = xr.open_zarr(store, consolidated=False)["tas"]
    model = EOF(n_modes=MODES, use_coslat=True, random_state=0)
    model.fit(data.load() if load else data, dim="time")
    model.scores().load()
    return model.explained_variance().values, model.components().transpose("mode", ...).values, None


RUNS = {
    "ensketch": ensketch,
    "xeofs": xeofs,
    "ensketch-10x": ensketch_10x,
    "xeofs-loaded": partial(xeofs, load=True),
}


def compare(store, runs):
    true_variances, true_maps, _ = measure(reference, store, runs=1).result
    row = table("", "Time, peak memory", "Ratio", "Reads", "Variance error", "1 − correlation")
    first = None
    for name in runs:
        run = measure(RUNS[name], store, runs=2)
        variances, maps, reads = run.result
        first = first or run.seconds
        maps = maps.reshape(MODES, -1).astype("f8")
        miss = 1 - np.abs(np.vecdot(maps, true_maps)) / np.linalg.norm(maps, axis=1)
        errors = np.abs(variances / true_variances - 1).max(), miss.max()
        row(name, run, f"{run.seconds / first:.1f}", reads or "", *(f"{e:.0e}" for e in errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=9600)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS)[:3])
    options = parser.parse_args()
    print(machine())
    with scratch() as folder:
        store = folder / f"modes_{options.samples}.zarr"
        if not store.exists():
            generate(store.with_suffix(".partial"), options.samples)
            store.with_suffix(".partial").rename(store)
        compare(store.resolve(), options.runs)
