"""Small ensembles, and plain xarray as the oracle for what should come of them."""

from collections import Counter

import numpy as np
import xarray as xr
from zarr.storage import LocalStore, WrapperStore

import ensketch as es


def temperatures(members=2, steps=24, grid=(6, 8), dtype="f4", seed=0, start="2000", **dates):
    """Kelvin, with a seasonal cycle, a trend and noise."""
    rng = np.random.default_rng(seed)
    time = xr.date_range(start, periods=steps, **{"freq": "MS", **dates})
    step = np.arange(steps)[:, None, None]
    cycle = 8 * np.sin(step * np.pi / 6) * rng.uniform(size=grid)
    values = 280 + cycle + 0.03 * step + rng.standard_normal((members, steps, *grid))
    coords = {
        "member": [f"r{number + 1}" for number in range(members)],
        "time": time,
        "lat": np.linspace(-75, 80, grid[0]),
        "lon": np.arange(grid[1]) * 360 / grid[1],
    }
    return xr.DataArray(values.astype(dtype), coords, tuple(coords), "tas", {"units": "K"})


def member_files(data, folder, **options):
    for name in data["member"].values:
        data.sel(member=name, drop=True).to_netcdf(folder / f"tas_{name}.nc", **options)
    return str(folder / "tas_*.nc")


def as_matrix(data, weighted=True):
    """Samples × cells in float64, with zero where data is missing."""
    data = data.astype("f8")
    if weighted:
        data = data * np.sqrt(np.cos(np.deg2rad(data["lat"])))
    data = data.transpose(*[dim for dim in ("member", "time") if dim in data.dims], ...)
    rows = data.sizes.get("member", 1) * data.sizes.get("time", 1)
    return np.nan_to_num(data.values.reshape(rows, -1))


def assert_projects(sketch, matrix, tolerance=None):
    expected = matrix @ sketch.operator.matrix().compute(scheduler="sync")
    found = sketch.projection.values
    assert found.shape == expected.shape
    tolerance = tolerance or (1e-5 if found.dtype == "f4" else 1e-12)
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


def assert_audited(audit, matrix, tolerance=1e-9):
    exact = np.square(matrix[audit["i"].values] - matrix[audit["j"].values]).sum(axis=1)
    np.testing.assert_allclose(audit["true"], exact, rtol=tolerance, atol=1e-14 * exact.max())


def exactly(source, **options):
    """The sketch that keeps the opened matrix as it is."""
    return es.project(es.open_ensemble(source, **options), kind="exact", audit=False)


def assert_opens_as(source, data, weighted=True, **options):
    sketch = exactly(source, **options)
    expected = as_matrix(data, weighted)[:, sketch.mask]
    np.testing.assert_allclose(sketch.projection, expected, rtol=1e-6, atol=1e-5)
    return sketch


class CountingStore(WrapperStore):
    """Counts the reads of each chunk of `tas`."""

    def __init__(self, store, reads=None):
        super().__init__(LocalStore(store, read_only=True) if reads is None else store)
        self.reads = Counter() if reads is None else reads

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("tas/c/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)
