"""Analogues beside exact brute force, on a source with one field a chunk.

The fields are red in space and in time, with a variance spectrum that falls as 1/mode.
"""

import argparse

import dask.array as da
import numpy as np
import xarray as xr
import zarr

import ensketch as es
from harness import machine, measure, ratio, scratch, table

N = 10
MODES = 200
PANEL = 1200
PATIENCE = 20  # seconds: both sides get a second run, as fresh memory slows the first


def weights(grid):
    latitudes = np.linspace(-90, 90, grid[0] + 2)[1:-1]
    return latitudes, np.sqrt(np.cos(np.deg2rad(latitudes)))[:, None].astype("f4")


def write_source(path, n, grid):
    """Returns one further field, which is the query."""
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((MODES, *grid), "f4").cumsum(axis=2).reshape(MODES, -1)
    patterns /= patterns.std(axis=1, keepdims=True) * np.sqrt(np.arange(1, MODES + 1))[:, None]
    scores = rng.standard_normal((n + 1, MODES), "f4")
    for step in range(1, n):
        scores[step] = 0.6 * scores[step - 1] + 0.8 * scores[step]
    coords = {
        "time": xr.date_range("1950", periods=n),
        "lat": weights(grid)[0],
        "lon": np.arange(grid[1]) * 360 / grid[1],
    }
    if not path.exists():
        values = da.from_array(scores[:n], (100, -1)).map_blocks(
            lambda rows: (280 + rows @ patterns).reshape(-1, *grid),
            chunks=(da.ones(n, chunks=100).chunks[0], *grid),
            new_axis=2,
            dtype="f4",
        )
        fields = xr.DataArray(values, coords, tuple(coords), "tas", {"units": "K"})
        fields.to_zarr(path, encoding={"tas": {"chunks": (1, *grid)}}, consolidated=False)
    return (280 + scores[n] @ patterns).reshape(grid)


def one_by_brute_force(source, query):
    fields = da.from_zarr(source, "tas", chunks=(20, -1, -1))
    weight = weights(query.shape)[1]

    def squares(block):
        differences = ((block - query) * weight).reshape(len(block), -1)
        return np.vecdot(differences, differences)

    found = fields.map_blocks(squares, drop_axis=(1, 2), dtype="f4").compute()
    return np.argsort(found)[None, :N]


def all_by_blas(source):
    """Each pair of panels once, in float32, with every field held in memory after one read."""
    fields = zarr.open_group(source)["tas"]
    n, origin, weight = fields.shape[0], fields[0], weights(fields.shape[1:])[1]
    tops = range(0, n, PANEL)
    panels = [((fields[top : top + PANEL] - origin) * weight) for top in tops]
    panels = [each.reshape(len(each), -1) for each in panels]
    products = np.empty((n, n), "f4")
    for i, (top, a) in enumerate(zip(tops, panels, strict=True)):
        for left, b in zip(tops[i:], panels[i:], strict=True):
            products[top : top + PANEL, left : left + PANEL] = block = a @ b.T
            products[left : left + PANEL, top : top + PANEL] = block.T
    squares = products.diagonal() - 2 * products
    np.fill_diagonal(squares, np.inf)
    return np.argpartition(squares, N)[:, :N]


def ours(sketch, query=None):
    found = es.analogues(sketch, query, N, exclude=0, save=False)
    return found["index"].values, found["candidates"].values.mean(), found["certain"].values.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=2, help="of the source, in GB")
    parser.add_argument("--rows", type=int, default=256, help="of the grid, which is twice as wide")
    parser.add_argument("--eps", type=float, nargs="+", default=[0.1])
    options = parser.parse_args()
    grid = options.rows, 2 * options.rows
    n = int(options.size * 1e9 / 4 / np.prod(grid))
    print(f"{n:,} fields of {grid[0]} × {grid[1]}; {machine()}")
    row = table("queries", "ε", "brute force", "ours", "gain", "candidates", "certain", "the same")
    with scratch() as folder:
        source = folder / f"analogues-{n}-{grid[0]}.zarr"
        query = write_source(source, n, grid)
        peers = {
            "one": (measure(one_by_brute_force, source, query), query),
            "all": (measure(all_by_blas, source, patience=PATIENCE), None),
        }
        for eps in options.eps:
            sketch = folder / f"analogues-{n}-{grid[0]}-{eps}.zarr"
            es.project(source, eps=eps, store=sketch, overwrite=True)
            for name, (peer, asked) in peers.items():
                own = measure(ours, sketch, asked, patience=PATIENCE, warm_up=(sketch, 0))
                found, candidates, certain = own.result
                same = (np.sort(found) == np.sort(peer.result)).all(axis=1).mean()
                cells = f"{candidates:.0f}", f"{certain:.1%}", f"{same:.1%}"
                row(name, eps, peer, own, ratio(peer, own), *cells)


if __name__ == "__main__":
    main()
