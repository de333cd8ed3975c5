"""weights="auto" is area on every grid: against formulas, SciPy's Voronoi cells and CDO."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import ensketch as es
import grids
from ensketch.ensemble.geometry import healpix, scattered
from grids import AROUND, MERCATOR, areas_of, listed, middles, on, part_of, zone_error

CENTRES = "√area from the coordinates"
EVEN = np.linspace(-90, 90, 37)


def gaussian():
    sines, weights = np.polynomial.legendre.leggauss(48)
    return on(np.degrees(np.arcsin(sines)), AROUND[:-1]), np.outer(weights, np.ones(72))


def rectilinear(rows=EVEN, columns=AROUND, bounds=False):
    file = on(middles(rows), middles(columns) % 360)
    if bounds:
        grids.with_corners(file, *(np.c_[each[:-1], each[1:]] for each in (rows, columns % 360)))
    return file, np.abs(grids.boxes(rows, columns))


def healpix_cells(side=16):
    return listed(*healpix.centres(np.arange(12 * side**2), side, True)), np.ones(12 * side**2)


STRETCHED = 180 * np.sinh(np.linspace(-2, 2, 61)) / np.sinh(2)
KINDS = {
    "regular": (rectilinear, "√cos(latitude)"),
    "gaussian": (gaussian, "√cos(latitude)"),
    "uneven": (lambda: rectilinear(MERCATOR[::-1]), CENTRES),
    "stretched": (lambda: rectilinear(STRETCHED / 2, STRETCHED), CENTRES),
    "bounded": (lambda: rectilinear(MERCATOR, STRETCHED, True), "√area from the bounds of lat"),
    "curvilinear": (grids.curvilinear, CENTRES),
    "regional": (lambda: grids.curvilinear(MERCATOR[20:45], STRETCHED[20:45]), CENTRES),
    "quadrilaterals": (lambda: grids.curvilinear(corners=True), "vertices"),
    "cube": (grids.cubed_sphere, CENTRES),
    "triangles": (grids.triangular, "vertices"),
    "triangles' centres": (lambda: grids.triangular(False), "Voronoi"),
    "reduced": (grids.reduced_gaussian, "rings"),
    "healpix": (healpix_cells, "rings"),
    "variable": (grids.variable_resolution, "Voronoi"),
    "haphazard": (grids.haphazard, "Voronoi"),
}
LISTS = {
    "regular": "cos",
    "uneven": "rings",
    "reduced": "rings",
    "healpix": "rings",
    "curvilinear": "Voronoi",
    "cube": "Voronoi",
    "variable": "Voronoi",
    "triangles": "Voronoi",
}


def assert_proportional(found, true, rtol):
    np.testing.assert_allclose(found / found.sum(), true / true.sum(), rtol=rtol)


@pytest.mark.parametrize("kind", KINDS)
def test_zones_have_their_true_shares(kind):
    make, origin = KINDS[kind]
    file, true = make()
    found, words = areas_of(file)
    assert origin in words
    assert zone_error(found, true, file["lat"].broadcast_like(file["v"][0]).values) < 0.003
    assert np.median(np.abs(found / found.sum() * true.sum() / true - 1)) < 0.03


@pytest.mark.parametrize("keep", [grids.ocean, grids.region])
@pytest.mark.parametrize("kind", LISTS)
def test_coasts_and_edges_do_not_take_the_void(kind, keep):
    file, true = part_of(KINDS[kind][0](), keep)
    found, words = areas_of(file)
    assert LISTS[kind] in words
    assert zone_error(found, true, file["lat"].values) < 0.005


@pytest.mark.parametrize(("count", "limit"), [(1500, 0.02), (12_000, 0.007)])
def test_coasts_among_random_points(count, limit):
    """The limits allow for chance: a coastal cell's true size depends on points that are gone."""
    file, true = part_of(grids.haphazard(count), grids.ocean)
    assert zone_error(areas_of(file)[0], true, file["lat"].values) < limit


@pytest.mark.parametrize("keep", [lambda lat, lon: lat < 99, grids.ocean, grids.region])
def test_a_list_too_long_to_triangulate(monkeypatch, keep):
    monkeypatch.setattr(scattered, "MOST_TRIANGULATED", 1000)
    file, true = part_of(grids.variable_resolution(60_000), keep)
    found, words = areas_of(file)
    assert "density" in words
    assert zone_error(found, true, file["lat"].values) < 0.005


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
@pytest.mark.parametrize("kind", ["gaussian", "uneven", "quadrilaterals", "triangles"])
def test_against_cdo(tmp_path, kind):
    file, _ = KINDS[kind][0]()
    file.isel(time=0).to_netcdf(tmp_path / "in.nc")
    subprocess.run(["cdo", "-s", "gridarea", "in.nc", "area.nc"], cwd=tmp_path, check=True)
    true = xr.load_dataset(tmp_path / "area.nc")["cell_area"].values
    lat = file["lat"].broadcast_like(file["v"][0]).values
    assert zone_error(areas_of(file)[0], true, lat) < 0.003


@pytest.mark.parametrize(
    "lat",
    [
        EVEN.astype("f4"),
        np.arange(40, 41, 1 / 12).round(2),
        np.arange(60, 60.01, 0.0003).astype("f4"),
        EVEN[np.abs(EVEN) > 50],
        np.array([10.0, 50]),
    ],
)
@pytest.mark.parametrize("layout", ["axes", "mesh", "list"])
def test_even_latitudes_keep_the_cosine_exactly(lat, layout):
    lon = np.r_[0:60:5.0, 300:360:5.0]
    north, east = np.meshgrid(lat, lon, indexing="ij")
    file = {"axes": on(lat, lon), "mesh": on(north, east, ("y", "x")), "list": listed(north, east)}
    field = es.open_ensemble(file[layout]).fields[0]
    expected = np.sqrt(np.maximum(np.cos(np.deg2rad(north.astype("f8"))), 0))
    assert field.weighting == "√cos(latitude)"
    assert np.array_equal(
        np.broadcast_to(field.weights, field.grid.shape).ravel(), expected.ravel()
    )


def test_a_rotated_pole_without_true_latitudes():
    file, true = rectilinear(EVEN[10:30], AROUND[:20])
    file = file.rename(lat="rlat", lon="rlon")
    for name, role in (("rlat", "grid_latitude"), ("rlon", "grid_longitude")):
        file[name].attrs = {"units": "degrees", "standard_name": role}
    assert_proportional(areas_of(file)[0], true, 1e-9)


@pytest.mark.parametrize(
    ("kind", "sel"),
    [
        ("stretched", {"lat": [3, 4, 30], "lon": [50, 7]}),
        ("bounded", {"lat": 5}),
        ("quadrilaterals", {"y": [0, 9, 40], "x": 3}),
        ("cube", {"face": 2, "x": [0, 5]}),
        ("variable", {"cell": [5, 6, 4000]}),
    ],
)
def test_a_selection_leaves_cells_their_size(kind, sel):
    file, _ = KINDS[kind][0]()
    whole = xr.DataArray(areas_of(file)[0], dims=file["v"].dims[1:])
    values = {dim: file[dim].values[at].tolist() for dim, at in sel.items()}
    np.testing.assert_allclose(areas_of(file, sel=values)[0], whole.isel(sel), rtol=1e-12)


@pytest.mark.parametrize("damage", ["row by row", "some blank", "all zero", "padded"])
def test_untidy_vertices(damage):
    file, true = grids.curvilinear(corners=True)
    if damage == "row by row":
        file = file.isel(corner=[0, 1, 3, 2])
    elif damage == "padded":
        file = file.pad(corner=(0, 2))
    else:
        for name in ("lat_corners", "lon_corners"):
            file[name][slice(None) if damage == "all zero" else slice(20, 23)] = 0
    found, words = areas_of(file)
    assert ("vertices" in words) == (damage != "all zero")
    assert_proportional(found, true, 0.08)


@pytest.mark.parametrize("blank", [-1, np.nan])
def test_land_that_the_model_skipped_has_false_coordinates(blank):
    file, true = grids.curvilinear()
    sea = np.ones(true.shape, bool)
    sea[20:30, :12] = sea[40:42, 30:40] = sea[40:42, 41:50] = False
    for name in ("lat", "lon"):
        file[name].values[~sea] = blank
    assert_proportional(areas_of(file)[0][sea], true[sea], 0.2)


def folded():
    """As NEMO's: a halo column on each side, and a last row that mirrors the one before."""
    file, true = grids.curvilinear(np.linspace(-70, 80, 31))
    rows, columns = np.meshgrid(np.r_[:30, 29], np.r_[71, :72, 0], indexing="ij")
    columns[-1] = columns[-1, ::-1]
    picks = {"y": xr.Variable(("j", "i"), rows), "x": xr.Variable(("j", "i"), columns)}
    return file.assign(area=(("y", "x"), true)).isel(picks), true


@pytest.mark.parametrize("stored", [True, False])
def test_halos_and_folds_count_once(stored):
    file, true = folded()
    found, words = areas_of(file if stored else file.drop_vars("area"))
    assert words.endswith("without 134 repeated cells")
    assert not found[-1].any() and not found[:, [0, -1]].any()
    assert_proportional(found[:-2, 1:-1], true[:-1], 0.08)


def test_a_copy_stays_if_its_original_does_not():
    file, _ = folded()
    assert areas_of(file, sel={"i": slice(0, 20), "j": slice(0, 20)})[0].all()
    file["area"][:, 1] = 0
    assert areas_of(file)[0][:-1, -1].all()


@pytest.mark.parametrize("west", [0, -180, 0.1])
def test_a_meridian_that_comes_round_again(west):
    file = on(middles(EVEN), (AROUND + west).astype("f4"))
    file["v"][..., -1] = file["v"].values[..., 0]
    twice, once = (es.project(each, kind="exact") for each in (file, file.isel(lon=slice(-1))))
    np.testing.assert_array_equal(twice.projection, once.projection)


def test_stations_at_one_place_share_its_area():
    file, true = grids.haphazard()
    found, _ = areas_of(file.isel(cell=np.r_[:3000, 7]))
    assert_proportional(found[[7, 3000, 8]], true[[7, 7, 8]] / [2, 2, 1], 1e-4)


@pytest.mark.parametrize(
    ("lat", "lon"), [([10.0, 50, 30], [0.0, 5, 90]), (np.linspace(0, 40, 9), np.linspace(0, 9, 9))]
)
def test_a_few_places_or_a_track_count_equally(lat, lon):
    assert areas_of(listed(lat, lon))[1] == "none"


def ugrid(location, start=1, turned=False):
    lat, lon, faces, area = grids.triangles()
    table = xr.Variable(
        ("face", "most"), np.pad(faces + start, [(0, 0), (0, 1)], constant_values=-9)
    )
    table.attrs = {"start_index": start, "_FillValue": -9}
    topology = {
        "node_coordinates": "x y",
        "face_node_connectivity": "nodes",
        "face_dimension": "face",
    }
    size = len(faces if location == "face" else lat)
    values = ("time", location), np.ones((3, size)), {"mesh": "mesh", "location": location}
    nodes = {"x": ("node", lon, grids.EAST), "y": ("node", lat, grids.NORTH)}
    file = xr.Dataset(
        {"v": values, "mesh": ((), 0, topology), "nodes": table.T if turned else table}
    )
    return file.assign(nodes), area if location == "face" else np.bincount(
        faces.ravel(), area.repeat(3)
    )


@pytest.mark.parametrize("form", [("face", 1, False), ("face", 0, True), ("node", 1, False)])
def test_ugrid(tmp_path, form):
    file, true = ugrid(*form)
    file.to_netcdf(tmp_path / "mesh.nc")
    found, words = areas_of(tmp_path / "mesh.nc", None)
    assert words == "√area from the mesh mesh"
    assert_proportional(found, true, 1e-6)


def test_a_mesh_in_metres():
    file = ugrid("face", 0)[0].isel(face=[0, 1], node=range(5))
    file["nodes"].values[:] = [[0, 1, 2, 3], [1, 4, 2, -9]]
    file["x"] = "node", 5e5 + np.array([0, 20, 20, 0, 30]), {"units": "m"}
    file["y"] = "node", 6e6 + np.array([0, 0, 10, 10, 0]), {"units": "m"}
    assert_proportional(areas_of(file)[0], np.array([200, 50]), 1e-6)
    file["nodes"].values[0, 0] = 77
    with pytest.raises(es.InputError, match="names nodes that mesh lacks"):
        areas_of(file)


def test_a_grid_file_beside_the_data(tmp_path):
    file, true = grids.triangular()
    file[["v"]].drop_vars(["lat", "lon"]).rename(cell="ncells").to_netcdf(tmp_path / "out.nc")
    file.drop_vars("v").to_netcdf(tmp_path / "grid.nc")
    assert_proportional(areas_of(tmp_path)[0], true, 1e-6)
    assert_proportional(areas_of(tmp_path, sel={"ncells": slice(5, 9)})[0], true[5:10], 1e-6)


def test_mpas_gives_radians_and_does_not_say_so():
    file, true = grids.variable_resolution()
    bare = {f"{name}Cell": ("cell", np.radians(file[name].values)) for name in ("lat", "lon")}
    assert_proportional(areas_of(file.drop_vars(["lat", "lon"]).assign(bare))[0], true, 0.2)


def test_healpix_numbers_have_their_places():
    """The first cells of each order, as the formulas of Górski et al. (2005) give them."""
    ring, nested = (np.transpose(healpix.centres(np.arange(48), 2, each)) for each in (False, True))
    heights = np.degrees(np.arcsin([11 / 12, 2 / 3, 1 / 3]))
    np.testing.assert_allclose(ring[[0, 4, 12]], np.c_[heights, [45, 22.5, 0]])
    np.testing.assert_allclose(nested[:4], ring[[13, 5, 4, 0]])
    ring, nested = (
        np.transpose(healpix.centres(np.arange(768), 8, each)) for each in (False, True)
    )
    np.testing.assert_allclose(np.unique(ring.round(9), axis=0), np.unique(nested.round(9), axis=0))


SIZE = np.arange(1.0, 21).reshape(4, 5)


def sized(**variables):
    file = on(EVEN[10:14], AROUND[:5])
    return file.assign({key: (("lat", "lon"), *each) for key, each in variables.items()})


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("areaCell", {}),
        ("rA", {"standard_name": "cell_area"}),
        ("DXYP", {"units": "m+2"}),
        ("e1e2t", {"units": "m**2"}),
        ("garea", {"units": "km^2"}),
        ("size", {"units": "square meters"}),
        ("omega", {"units": "sr"}),
    ],
)
def test_an_area_under_any_name(tmp_path, name, attrs):
    file = sized(**{name: (SIZE, attrs)}, lake_area=(SIZE[::-1], {"units": "m2"}))
    file.drop_vars("v").to_netcdf(tmp_path / "fx.nc")
    plain = file[["v"]]
    for found, words in (
        areas_of(file),
        areas_of([plain, tmp_path / "fx.nc"]),
        areas_of(plain, weights=file[name]),
        areas_of(plain, weights=tmp_path / "fx.nc"),
    ):
        assert words == f"√{name}"
        np.testing.assert_allclose(found, SIZE)


def test_other_things_in_square_metres_are_not_the_area():
    file = sized(glacier=(SIZE, {"units": "km2"}), flux=(SIZE, {"units": "W m-2"}))
    file["burnt"] = file["v"].assign_attrs(units="m2")
    assert areas_of(file)[1] == areas_of(file, "burnt")[1] == "√cos(latitude)"


def test_two_likely_areas_are_a_question_only_without_coordinates():
    file = sized(one=(SIZE, {"units": "m2"}), other=(SIZE + 1, {"units": "m2"}))
    assert areas_of(file)[1] == "√cos(latitude)"
    with pytest.raises(es.InputError, match="one or other may be"):
        areas_of(file.drop_vars(["lat", "lon"]))


def test_volume_comes_before_area_and_follows_a_selection():
    file = sized(areacello=(SIZE,))
    file["v"] = file["v"].expand_dims(lev=[5, 50], axis=1)
    file["v"].attrs["cell_measures"] = "area: areacello volume: water"
    file["water"] = (file["areacello"] * file["lev"]).transpose("lev", ...)
    np.testing.assert_allclose(areas_of(file)[0], file["water"])
    np.testing.assert_allclose(areas_of(file, sel={"lev": 50})[0], 50 * SIZE)
    file["top"] = file["v"].isel(lev=0, drop=True)
    assert areas_of(file, "top")[1] == "√areacello"


def test_a_root_that_kept_its_areas_name_is_not_rooted_again():
    file = sized(garea=(SIZE, {"units": "m2"}))
    found, words = areas_of(file, weights=file["garea"].copy(data=np.sqrt(SIZE)))
    assert words == "given"
    np.testing.assert_allclose(found, SIZE)


def test_an_undeclared_fill_in_the_area_leaves_its_cell_out():
    found, _ = areas_of(sized(area=(np.where(SIZE > 3, SIZE, -999),)))
    np.testing.assert_allclose(found, np.where(SIZE > 3, SIZE, 0))


def test_a_list_compressed_from_a_grid():
    file, true = rectilinear(MERCATOR)
    cells = np.flatnonzero(grids.ocean(*np.meshgrid(file["lat"], file["lon"], indexing="ij")))
    file = file.assign(v=(("time", "sea"), np.ones((3, len(cells)))))
    file = file.assign_coords(sea=("sea", cells, {"compress": "lat lon"}))
    assert_proportional(areas_of(file)[0], true.ravel()[cells], 0.1)


def test_a_reduced_grid_as_cdo_writes_it():
    file, true = grids.reduced_gaussian()
    lat, counts = np.unique(file["lat"], return_counts=True)
    links = {"CDI_grid_latitudes": "lat", "CDI_grid_reduced_points": "points"}
    values = file["v"].dims, file["v"].values, links
    assert_proportional(
        areas_of(xr.Dataset({"v": values}, {"lat": lat, "points": counts}))[0], true, 0.03
    )


def test_a_stretched_plane():
    x = ("x", 5e5 + 100 * middles(STRETCHED), {"standard_name": "projection_x_coordinate"})
    file = xr.Dataset({"v": (("time", "y", "x"), np.ones((3, 2, 60)))}, {"x": x})
    assert_proportional(areas_of(file)[0][0], np.diff(STRETCHED), 0.05)


def test_numbers_under_the_names_of_angles_repeat_nothing():
    for lat in (np.arange(5.0), np.arange(100.0)):
        assert areas_of(on(lat, np.arange(500.0)))[0].all()


def test_a_regular_grid_needs_no_geometry_library():
    script = (
        "import sys, numpy as np, xarray as xr, ensketch as es\n"
        "axes = {'time': [0, 1], 'lat': [0.0, 5, 10], 'lon': [0.0, 5, 10]}\n"
        "es.open_ensemble(xr.DataArray(np.ones((2, 3, 3)), axes))\n"
        "sys.exit('scipy.spatial' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_selection_reaches_an_area_on_other_dimensions():
    file = sized(cell_area=(SIZE,))
    area = (
        file[["cell_area"]]
        .rename(lat="latitude", lon="longitude")
        .isel(latitude=slice(None, None, -1))
    )
    sel = {"lat": EVEN[11], "lon": slice(5, 15)}
    np.testing.assert_allclose(areas_of([file[["v"]], area], sel=sel)[0], SIZE[1, 1:4])
    np.testing.assert_allclose(areas_of(file[["v"]], weights=area, sel=sel)[0], SIZE[1, 1:4])


@pytest.mark.parametrize("lazy", [False, True])
def test_sizes_that_are_stored_at_every_step(lazy):
    file = sized(areacello=(SIZE,))
    file = xr.concat([file, file], "time", data_vars="all")
    file = file.chunk(time=2) if lazy else file
    np.testing.assert_allclose(areas_of(file)[0], SIZE)
    growing = file["areacello"] * xr.Variable("time", np.linspace(1, 1.01, 6))
    assert areas_of(file.assign(areacello=growing))[1] == "√cos(latitude)"
    deep = file.drop_vars("areacello").assign(volcello=2 * growing)
    np.testing.assert_allclose(areas_of(deep)[0], 2 * SIZE)
