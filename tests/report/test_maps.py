"""Maps are checked where it counts: the colour of the pixel at a given place on the Earth."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg

import ensketch as es
import grids
from ensketch.ensemble.geometry import healpix
from ensketch.figures import views
from ensketch.figures.maps import pattern_sets
from ensketch.figures.raster import cells_under_pixels


def on_grid(lon, lat, values, dims, **attrs):
    coords = {
        "lon": (dims[-np.ndim(lon) :], lon, {"standard_name": "longitude"}),
        "lat": (dims[: np.ndim(lat)], lat, {"standard_name": "latitude"}),
    }
    return xr.DataArray(values, coords, dims, "tas", attrs).expand_dims(mode=[1])


def colours_at(figure, places):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1].astype(int)
    found = []
    for x, y in figure.axes[0].transData.transform(places).astype(int):
        red, green, blue, _ = pixels[y, x]
        plain = "white" if green == 255 else "grey"
        found.append("red" if red > blue + 20 else "blue" if blue > red + 20 else plain)
    return found


def quadrants(lon, lat):
    """Positive in the north-east and the south-west."""
    return np.sign(np.sin(np.radians(lon)) * lat)


def rotated(lon, lat, tilt):
    lon, lat, tilt = np.radians(lon), np.radians(lat), np.radians(tilt)
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    x, z = x * np.cos(tilt) - z * np.sin(tilt), x * np.sin(tilt) + z * np.cos(tilt)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arcsin(z))


def globe(kind):
    lon, lat = np.arange(2.5, 360, 5), np.arange(-87.5, 90, 5)
    if kind == "flipped":
        lon, lat = np.roll(lon, 20), lat[::-1]
    east, north = np.meshgrid(lon, lat)
    if kind in ("regular", "flipped", "transposed"):
        made = on_grid(lon, lat, quadrants(east, north), ("lat", "lon"))
        return made.transpose("mode", "lon", "lat") if kind == "transposed" else made
    east, north = rotated(east, north, 40)
    if kind == "unstructured":
        east, north = east.ravel(), north.ravel()
    return on_grid(east, north, quadrants(east, north), ("y", "x")[: east.ndim])


@pytest.mark.parametrize(
    "kind", ["regular", "flipped", "transposed", "curvilinear", "unstructured"]
)
def test_each_value_is_drawn_where_it_lies(kind):
    figure = es.plot_maps(globe(kind))
    west = figure.axes[0].get_xlim()[0]
    places = [(lon, lat) for lon in (12, 90, 168, 192, 270, 348) for lat in (-60, -15, 15, 60)]
    expected = ["red" if quadrants(*place) > 0 else "blue" for place in places]
    assert colours_at(figure, [((x - west) % 360 + west, y) for x, y in places]) == expected


def opened(kind):
    """Sources of a field that is positive in the north-east and the south-west."""
    lat, lon = np.meshgrid(np.arange(-87.5, 90, 5), np.arange(0, 361.0, 5), indexing="ij")
    file = {
        "meridian": lambda: grids.on(lat[:, 0], lon[0] + 90),
        "halo": lambda: grids.on(lat + np.cos(np.radians(lon)), lon + 90, ("y", "x")),
        "cube": lambda: grids.cubed_sphere()[0],
        "healpix": lambda: grids.listed(*healpix.centres(np.arange(3072), 16, True)),
    }.get(kind, lambda: grids.variable_resolution()[0])()
    file["v"] = (quadrants(file["lon"], file["lat"]) + 0 * file["v"]).transpose(*file["v"].dims)
    bare = file.drop_vars(["lat", "lon"])
    if kind == "healpix":
        mapping = {
            "grid_mapping_name": "healpix",
            "refinement_level": 4,
            "indexing_scheme": "nested",
        }
        return bare.assign(crs=((), 0, mapping))
    if kind in ("mpas", "grid file"):
        mesh = {f"{name}Cell": ("cell", np.radians(file[name].values)) for name in ("lat", "lon")}
        return bare.assign(mesh) if kind == "mpas" else [bare, xr.Dataset(mesh)]
    return file


@pytest.mark.parametrize("kind", ["meridian", "halo", "cube", "healpix", "mpas", "grid file"])
def test_a_models_grid_is_a_map_without_seams(kind):
    sketch = es.project(es.open_ensemble(opened(kind), "v"), kind="exact", audit=False)
    (patterns,) = sketch.maps(np.full((3, 1), 1 / 3), "mean", "mode").values()
    figure = es.plot_maps(patterns)
    west = figure.axes[0].get_xlim()[0]
    places = [(lon, lat) for lon in (20, 88.8, 91.2, 160, 270) for lat in (-60, -15, 15, 60)]
    expected = ["red" if quadrants(*place) > 0 else "blue" for place in places]
    assert colours_at(figure, [((x - west) % 360 + west, y) for x, y in places]) == expected


def test_a_region_across_the_date_line_stays_in_one_piece():
    east, north = np.meshgrid(np.arange(150.5, 210), np.arange(-9.5, 10))
    east = (east + north + 180) % 360 - 180  # slanted, so its box has empty corners
    values = np.where(north > 5, np.nan, np.sign(east))
    figure = es.plot_maps(on_grid(east, north, values, ("y", "x")))
    assert np.ptp(figure.axes[0].get_xlim()) < 90
    places = [(170, 0), (190, 0), (180, 8), (150, 8), (210, -8)]
    assert colours_at(figure, places) == ["red", "blue", "grey", "white", "white"]


def test_a_grid_around_a_pole_is_seen_from_above():
    lon, lat = np.arange(2.5, 360, 5), np.arange(42.5, 90, 5)
    figure = es.plot_maps(on_grid(lon, lat, quadrants(*np.meshgrid(lon, lat)), ("lat", "lon")))
    # With Greenwich at the bottom, Asia is on the right.
    assert colours_at(figure, [(0.4, 0.1), (-0.4, 0.1), (0.9, -0.9)]) == ["red", "blue", "white"]


def test_real_sea_ice_on_a_tripolar_grid_lies_in_the_sea(real_data):
    (file,) = real_data.glob("xclim/sic_*")
    winter = es.eof(es.open_ensemble(file, "siconc"), 1)["regression"]
    hudson_bay, chukchi_sea, greenland, weddell_sea = (-85, 60), (-170, 71), (-42, 75), (-20, -62)
    lon, lat = np.transpose([hudson_bay, chukchi_sea, greenland, weddell_sea]).astype(float)
    places = np.transpose(views.Discs((1, -1), 55).to_page(lon, lat))
    assert colours_at(es.plot_maps(winter), places) == ["red", "red", "grey", "blue"]


def test_cells_without_coordinates_are_left_out():
    east, north = np.meshgrid(np.arange(20.0), np.arange(20.0))
    east[:5, :5] = np.nan
    under = cells_under_pixels(east, north, views.Plate((0, 19, 0, 19)))
    assert set(np.unique(under)) == {-1, *np.flatnonzero(np.isfinite(east))}


def test_the_scale_is_centred_on_zero_and_has_units():
    patterns = (globe("regular") + 3).assign_attrs(units="m s-1")
    axes = es.plot_maps(patterns).axes[0]
    assert axes.images[0].get_clim() == (-4, 4)
    assert axes.child_axes[0].get_ylabel() == "m s-1"


def test_the_strongest_level_is_shown_and_named():
    levels = xr.DataArray([1, -5, 2], {"plev": ("plev", [850, 500, 200], {"units": "hPa"})})
    figure = es.plot_maps(globe("regular") * levels)
    assert "plev 500 hPa" in figure.subfigs[0].get_suptitle()
    assert colours_at(figure, [(90, 45)]) == ["blue"]


def test_a_section_has_pressure_increasing_downward():
    plev = ("plev", [1000, 500, 100], {"units": "hPa"})
    coords = {"mode": [1], "lat": [-30, 0, 30], "plev": plev}
    figure = es.plot_maps(xr.DataArray([[[1, 1, -1]] * 3], coords, tuple(coords)))
    assert figure.axes[0].yaxis_inverted()
    assert colours_at(figure, [(0, 900), (0, 100)]) == ["red", "blue"]


def test_stations_are_dots():
    stations = on_grid([10.0, 20, 15], [50.0, 52, 60], [1, -1, np.nan], ("station",))
    places = [(10, 50), (20, 52), (15, 60), (15, 55)]
    assert colours_at(es.plot_maps(stations), places) == ["red", "blue", "grey", "white"]


def test_data_without_a_grid_are_lines():
    result = es.eof(np.random.default_rng(0).standard_normal((30, 12)), 2)
    line = es.plot_maps(result["components"]).axes[1].lines[-1]
    np.testing.assert_array_equal(line.get_ydata(), result["components"].sel(mode=2))


def drawn(figure, gid):
    (line,) = (line for line in figure.axes[0].lines if line.get_gid() == gid)
    return line.get_xydata()


def band(west, east, south, north):
    lon, lat = np.arange(west, east, 2.0), np.arange(south, north + 1, 2.0)
    return on_grid(lon, lat, np.cos(np.radians(lon)) + 0 * lat[:, None], ("lat", "lon"))


@pytest.mark.parametrize(
    ("region", "capes", "open_sea"),
    [
        ((0, 360, -90, 90), [(20, -34.8), (360 - 43.9, 59.8)], (220, 0)),  # Agulhas, Farewell
        ((-180, 180, -90, 90), [(20, -34.8), (-43.9, 59.8)], (-140, 0)),
        ((150, 220, 40, 70), [(156.7, 50.9), (360 - 168.1, 65.6)], (180, 42)),  # Lopatka, Alaska
        # Discs 40° wide, with Greenwich at the bottom in the north and at the top in the south.
        ((0, 360, 50, 90), [(-0.524, -0.544)], (0, 0)),  # Farewell
        ((0, 360, -90, -50), [(-0.785, 0.328)], (0, 0.9)),  # Horn
    ],
)
def test_coasts_pass_through_known_capes(region, capes, open_sea):
    points = drawn(es.plot_maps(band(*region)), "coasts")
    degree = 1 / 40 if abs(open_sea[1]) < 1 and abs(capes[0][0]) < 1 else 1
    *near, far = (np.nanmin(np.hypot(*(points - each).T)) / degree for each in [*capes, open_sea])
    assert max(near) < 1 and far > 5
    assert np.nanmax(np.hypot(*np.diff(points, axis=0).T)) < 12 * degree  # no line across the map


@pytest.mark.parametrize("kind", ["regular", "curvilinear", "unstructured"])
def test_significant_cells_are_stippled_and_no_others(kind):
    patterns = globe(kind).assign_attrs(variable="tas")
    tests = (patterns > 0).assign_attrs(variable="tas").transpose(*patterns.dims[::-1])
    (marked,) = pattern_sets(xr.Dataset({"patterns": patterns, "significant": tests}), "patterns")
    points = drawn(es.plot_maps(marked), "significant")
    assert 700 < len(points) < 1100  # half of the Earth
    assert (quadrants(*points.T) > 0).mean() > 0.93
    np.testing.assert_array_equal(
        drawn(es.plot_maps(patterns, significant=tests), "significant"), points
    )
    with pytest.raises(es.InputError, match="significant"):
        es.plot_maps(patterns, significant=tests.isel(mode=0))


def test_contours_follow_a_smooth_field_and_spare_noise():
    smooth = band(0, 360, -90, 90)
    (contours,) = es.plot_maps(smooth).axes[0].collections
    line = contours.get_paths()[np.abs(contours.levels - 0.4).argmin()].vertices
    np.testing.assert_allclose(np.cos(np.radians(line[:, 0])), 0.4, atol=1e-3)
    noise = smooth.copy(data=np.random.default_rng(0).standard_normal(smooth.shape))
    assert not es.plot_maps(noise).axes[0].collections


@pytest.mark.parametrize("bad", [np.ones((2, 3)), xr.DataArray(np.ones((25, 3)))])
def test_what_cannot_be_drawn_is_refused(bad):
    with pytest.raises(es.InputError):
        es.plot_maps(bad)
