"""`grid=` from and to each kind of grid, against geometry and against CDO."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

import ensketch as es
import grids
from climate import as_matrix, exactly, temperatures
from ensketch.ensemble.geometry.overlaps import Boxes, Polygons, overlaps

needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")


def remapped(source, grid, var=None, **options):
    """The samples as maps, with NaN where a cell is not in use."""
    sketch = exactly(source, var=var, grid=grid, weights=None, **options)
    field = sketch.fields[0]
    values = np.full((sketch.n_samples, *field.grid.shape), np.nan)
    values[:, field.mask] = sketch.projection.values
    return xr.DataArray(values, field.grid.coords, ("sample", *field.grid.dims))


def smooth(lat, lon):
    x, y, z = np.moveaxis(grids.vectors(*np.broadcast_arrays(lat, lon)), -1, 0)
    return x + 2 * y * z + z


def with_smooth_field(file):
    lat, lon = xr.broadcast(file["lat"], file["lon"])
    file["v"].values[:] = smooth(lat.values, lon.values)
    return file


def even_boxes(step, west=0):
    edges = np.arange(-90, 91, step), np.arange(west, west + 361, step)
    return Boxes(*(np.radians(np.c_[each[:-1], each[1:]]) for each in edges)), grids.boxes(*edges)


def triangles(count):
    lat, lon, faces, areas = grids.triangles(count)
    return Polygons(np.radians(lat[faces]), np.radians(lon[faces])), areas


def octahedron():
    """Corners on the poles, and edges along the date line."""
    lat = [[0, 0, 90 * side] for side in (-1, 1) for _ in range(4)]
    lon = [[west, west + 90, 17] for _ in range(2) for west in range(0, 360, 90)]
    return Polygons(np.radians(lat), np.radians(lon)), np.full(8, np.pi / 2)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (even_boxes(15), even_boxes(20, -187)),
        (even_boxes(15, -180), triangles(200)),
        (triangles(100), even_boxes(10, 5)),
        (even_boxes(20), octahedron()),
        (triangles(60), triangles(90)),
    ],
)
def test_overlaps_add_up_to_the_cells_of_both_grids(a, b):
    shared = overlaps(a[0], b[0])
    np.testing.assert_allclose(shared.sum(axis=1), a[1].ravel(), rtol=1e-3)
    np.testing.assert_allclose(shared.sum(axis=0), b[1].ravel(), rtol=1e-3)


def ugrid():
    lat, lon, faces, _ = grids.triangles()
    file = grids.triangular(corners=False)[0]
    file["nodes"] = ("cell", "three"), faces
    file["y"], file["x"] = ("node", lat, grids.NORTH), ("node", lon, grids.EAST)
    file["mesh"] = (), 0, {"face_node_connectivity": "nodes", "node_coordinates": "x y"}
    return file, None


@pytest.mark.parametrize(
    "make",
    [
        lambda: grids.curvilinear(np.linspace(-90, 90, 46)),
        grids.cubed_sphere,
        grids.reduced_gaussian,
        grids.haphazard,
    ],
)
def test_a_smooth_field_comes_over_from_any_grid(make):
    found = remapped(with_smooth_field(make()[0]), 20, "v")[0]
    fine = np.arange(-89.5, 90), np.arange(0.5, 360)
    area = np.cos(np.radians(fine[0]))[:, None] * np.ones(360)
    sums = (
        each.reshape(9, 20, 18, 20).sum((1, 3))
        for each in (smooth(fine[0][:, None], fine[1]) * area, area)
    )
    assert abs(found - np.divide(*sums)).max(skipna=False) < 0.025


def test_a_region_stays_a_region():
    file = with_smooth_field(grids.part_of(grids.variable_resolution(), grids.region)[0])
    found = remapped(file, 5)[0]
    assert found["lat"].min() > 5 and found["lon"].min() > -80 and found["lon"].max() < 70
    inside = found.sel(lat=slice(20, 65), lon=slice(-55, 45))
    assert inside.size == 180
    assert (
        abs(inside - smooth(inside["lat"].values[:, None], inside["lon"].values)).max(skipna=False)
        < 0.05
    )


def test_sel_chooses_among_the_new_cells_and_levels_stay():
    data = temperatures(1, 3, (18, 24))[0].drop_vars("member")
    levels = xr.DataArray([850, 500, 200], dims="plev")
    data = xr.concat([data, data + 1, data + 2], levels).transpose("lon", "plev", "time", "lat")
    whole = remapped(data, 15)
    found = remapped(data, 15, sel={"lat": "20:70", "lon": "-40:30", "plev": [500, 200]})
    assert found["lon"].values.tolist() == [-37.5, -22.5, -7.5, 7.5, 22.5]
    expected = whole.sel(lat=found["lat"], lon=found["lon"] % 360, plev=[500, 200])
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(
        whole.sel(plev=200), remapped(data, 15, sel={"plev": 850}) + 2, rtol=1e-6
    )


def test_a_stored_sketch_keeps_a_given_grid(tmp_path):
    target, areas = grids.curvilinear(np.linspace(-80, 80, 7), np.linspace(0, 360, 10), True)
    target.to_netcdf(tmp_path / "target.nc")
    data = temperatures(1, 12, (12, 16))
    data.to_netcdf(tmp_path / "tas.nc")
    ensemble = es.open_ensemble(tmp_path / "tas.nc", grid=tmp_path / "target.nc")
    first = es.project(ensemble, k=20, store=tmp_path / "out.zarr")
    np.testing.assert_allclose(first.weights**2, areas.ravel() / areas.mean(), rtol=0.15)
    expected = es.eof(first, 2)["components"]
    (tmp_path / "target.nc").unlink()
    sketch = es.open_sketch(tmp_path / "out.zarr")
    xr.testing.assert_allclose(es.eof(sketch, 2)["components"], expected, atol=1e-5)
    np.testing.assert_allclose(sketch.transform(data), first.projection, rtol=1e-5)
    cells = with_smooth_field(grids.triangular()[0])["v"].assign_attrs(units="K")
    rows = remapped(cells, target).values.reshape(3, -1) * sketch.weights
    np.testing.assert_allclose(sketch.transform(cells), rows @ sketch.operator.matrix(), atol=1e-5)


def test_new_data_goes_on_the_grid_of_a_sketch_that_was_not_remapped():
    trained = temperatures(grid=(6, 8)).transpose(..., "lon", "lat")
    sketch, new = exactly(trained), temperatures(1, 2, (9, 14), seed=1)
    with pytest.raises(es.InputError, match="grid=sketch"):
        sketch.transform(new)
    rows, columns = grids.box_overlaps(
        *(each[name].values for each in (trained, new) for name in ("lat", "lon"))
    )
    rows, columns = (each / each.sum(axis=1, keepdims=True) for each in (rows, columns))
    expected = trained[:1, :2].copy(data=np.einsum("ai,mtij,bj->mtba", rows, new.values, columns))
    found = sketch.transform(es.open_ensemble(new, grid=sketch))
    np.testing.assert_allclose(found, as_matrix(expected), rtol=1e-6)


def test_repeated_steps_are_compared_on_the_new_grid():
    data = temperatures(1, 6)[0].drop_vars("member")
    assert len(remapped([data[:4], data[3:]], 45, members=["a", "a"])) == 6
    with pytest.raises(es.InputError, match="different values"):
        remapped([data[:4], (data[3:] + 1).assign_attrs(data.attrs)], 45, members=["a", "a"])


def test_data_without_places_is_refused():
    with pytest.raises(es.InputError, match="latitudes and longitudes"):
        es.open_ensemble(np.ones((4, 5, 6)), grid=10)
    with pytest.raises(es.InputError, match="no grid"):
        es.open_ensemble(temperatures(), grid=np.ones((4, 5)))


def assert_as_remapcon(found, path, var, folder):
    """`grid.nc` in the folder has the target."""
    chosen = [f"-selname,{var}"] * bool(var)
    command = ["cdo", "-s", "-b", "F64", f"remapcon,{folder}/grid.nc", *chosen, path]
    subprocess.run([*command, folder / "out.nc"], check=True, capture_output=True)
    with xr.open_dataset(folder / "out.nc", decode_times=False) as out:
        expected = out[var].values
    spread = np.nanstd(expected - expected.mean(axis=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 * spread)


@needs_cdo
@pytest.mark.parametrize("to_polygons", [False, True])
def test_noise_on_triangles_agrees_with_remapcon(to_polygons, tmp_path):
    target = grids.on(np.arange(-85.0, 90, 10), np.arange(0.0, 360, 12))
    if to_polygons:
        target = grids.curvilinear(np.linspace(-85, 85, 13), np.linspace(0, 360, 20), True)[0]
    target.to_netcdf(tmp_path / "grid.nc")
    grids.triangular()[0].assign_coords(time=[0, 1, 2]).to_netcdf(
        tmp_path / "in.nc", unlimited_dims="time"
    )
    found = remapped(tmp_path / "in.nc", tmp_path / "grid.nc")
    assert_as_remapcon(found, tmp_path / "in.nc", "v", tmp_path)
    np.testing.assert_allclose(remapped(ugrid()[0], target, "v"), found, atol=1e-6)


@needs_cdo
@pytest.mark.parametrize(
    ("name", "var", "degrees"),
    [
        ("variability/slp_daily_natl_2001-2010.nc", "slp", 4),
        ("xclim/sic_*.nc", "siconc", 2.5),
        ("geocat/hgt.nc", "HGT", 6),
    ],
)
def test_real_files_agree_with_remapcon(real_data, tmp_path, name, var, degrees):
    path = next(real_data.glob(name))
    found = remapped(path, degrees, var)
    found[0].to_dataset(name="v").to_netcdf(tmp_path / "grid.nc")
    assert_as_remapcon(found, path, var, tmp_path)


def test_a_cell_with_a_stray_vertex_is_left_out():
    lat, lon = np.meshgrid(np.arange(-78.5, 89), np.arange(0.5, 20), indexing="ij")
    lat, lon = lat + lon / 1000, lon + lat / 1000  # so that the grid has no plain rows
    north = lat[..., None] + [-0.5, -0.5, 0.5, 0.5]
    east = lon[..., None] + [-0.5, 0.5, 0.5, -0.5]
    north[0, 15, 2], east[0, 15, 2] = 80, 5  # as in the southern row of some NEMO output
    values = np.ones((2, *lat.shape))
    values[:, 0, 15] = 0
    file = xr.Dataset(
        {"v": (("time", "y", "x"), values)},
        {
            "lat": (("y", "x"), lat, grids.NORTH | {"bounds": "north"}),
            "lon": (("y", "x"), lon, grids.EAST | {"bounds": "east"}),
            "north": (("y", "x", "corner"), north),
            "east": (("y", "x", "corner"), east),
        },
    )
    assert np.nanmin(remapped(file, 10, "v")) == pytest.approx(1)
