"""Grids on a map projection, whose true areas follow from its scale factor."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import exactly


def stereographic(steps=4, shift=0.0, size=(24, 30)):
    """Polar stereographic on the unit sphere, with the pole inside; and its cells' areas."""
    y, x = np.meshgrid(*(np.linspace(-0.5, 0.4, n) + shift for n in size), indexing="ij")
    lat, lon = 90 - np.rad2deg(2 * np.arctan(np.hypot(x, y) / 2)), np.rad2deg(np.arctan2(y, x))
    area = (1 + np.sin(np.deg2rad(lat))) ** 2
    values = np.random.default_rng(0).uniform(1, 2, (steps, *size))
    coords = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    return xr.DataArray(values, coords, ("time", "y", "x"), "T2"), area / area.mean()


def wrfout(data, start=0):
    """As WRF writes it: latitude and longitude again at every step."""
    dims, minutes = ("Time", "south_north", "west_east"), 60.0 * (start + np.arange(len(data)))
    coords = {
        "XLAT": (dims, data["lat"].broadcast_like(data).values, {"units": "degree_north"}),
        "XLONG": (dims, data["lon"].broadcast_like(data).values, {"units": "degree_east"}),
        "XTIME": ("Time", minutes, {"units": "minutes since 2020-01-01 00:00:00"}),
    }
    return xr.Dataset({"T2": (dims, data.values, {"MemoryOrder": "XY "})}, coords).copy(deep=True)


def assert_weighted(sketch, values, area):
    expected = (values * np.sqrt(area)).reshape(len(values), -1)
    np.testing.assert_allclose(sketch.projection, expected, rtol=5e-3)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT", "lazy", "dask", "array"])
def test_wrf_output_has_its_areas_and_coordinates(tmp_path, form):
    data, area = stereographic()
    paths = [tmp_path / f"wrfout_d01_2020-01-01_0{start}:00:00" for start in (0, 3)]
    for path, start in zip(paths, (0, 3), strict=True):
        part = wrfout(data[start : start + 3], start)
        part.to_netcdf(path, format=form if form.isupper() else None)
    if form in ("lazy", "dask"):
        paths = [
            xr.open_dataset(path, chunks={"Time": 1} if form == "dask" else None) for path in paths
        ]
    sketch = exactly(wrfout(data)["T2"] if form == "array" else paths)
    assert_weighted(sketch, data.values, area)
    np.testing.assert_array_equal(sketch.fields[0].grid.coords["XLAT"], data["lat"])


def test_wrf_domains_of_one_shape_do_not_mix():
    with pytest.raises(es.InputError, match="different grids"):
        es.open_ensemble([wrfout(stereographic(shift=shift)[0]) for shift in (0, 0.1)])


def test_a_moving_nest_has_no_one_place():
    moving = wrfout(stereographic()[0])
    for name in ("XLAT", "XLONG"):
        moving[name].values[-1] -= 1
    field = es.open_ensemble(moving).fields[0]
    assert (field.weighting, dict(field.grid.coords)) == ("none", {})


def test_a_subset_keeps_the_areas_of_the_whole_grid():
    data, area = stereographic()
    data.attrs["grid_mapping"] = "crs"
    assert_weighted(exactly(data), data.values, area)
    rows = [0, 1, 9, 20]
    sketch = exactly(data, sel={"y": rows, "x": 3})
    assert_weighted(sketch, data.values[:, rows, 3], area[rows, 3])


def test_files_share_one_copy_of_their_coordinates(tmp_path):
    data, _ = stereographic(1, size=(200, 200))
    for number in range(20):
        data.to_netcdf(tmp_path / f"r{number}.nc")
    es.open_ensemble(tmp_path / "r0.nc")
    tracemalloc.start()
    es.open_ensemble(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * data["lat"].nbytes  # half of what the files hold
