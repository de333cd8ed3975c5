import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.kernels.planted import planted


@pytest.fixture(scope="session")
def analysed(tmp_path_factory):
    """A stored sketch with every result, of data with two regimes and a 12-month wave."""
    made = planted((0.6, 0.4), members=10, steps=120, grid=(10, 14), modes=8, separation=14)
    wave = 4 * np.sin(np.arange(120)[:, None, None] * np.pi / 6 - np.arange(14) / 2)
    coords = {
        "member": [f"r{number}" for number in range(1, 11)],
        "time": xr.date_range("0950", periods=120, freq="MS", calendar="360_day"),
        "lat": np.linspace(20, 65, 10),
        "lon": np.linspace(-60, 5, 14),
    }
    attrs = {"units": "K", "long_name": "Air temperature"}
    data = xr.DataArray(made.values + wave, coords, tuple(coords), "tas", attrs)
    data[:, :, 0, :3] = data[2, 5] = np.nan
    folder = tmp_path_factory.mktemp("analysed")
    data.to_netcdf(folder / "tas.nc")
    sketch = es.project(folder / "tas.nc", k=100, store=folder / "tas.zarr")
    es.eof(sketch, 4)
    es.mssa(sketch, 24, 6, surrogates=19)
    es.correlation_dimension(sketch)
    es.bcm(sketch, 2, max_passes=30)
    es.regimes(sketch, n_axes=16)
    return es.open_sketch(folder / "tas.zarr")
