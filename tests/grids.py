"""Grids of the kinds that models use, each with its cells' true areas, from plain formulas."""

import numpy as np
import xarray as xr
from scipy.spatial import ConvexHull, SphericalVoronoi

import ensketch as es

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def on(lat, lon, dims=None):
    """A Dataset of `v` at these centres, which have the dimensions `dims` or else one each."""
    axes = (dims, dims) if dims else ("lat", "lon")
    shape = np.shape(lat) if dims else (len(lat), len(lon))
    values = np.random.default_rng(0).random((3, *shape), "f4")
    coords = {"lat": (axes[0], lat, NORTH), "lon": (axes[1], lon, EAST)}
    return xr.Dataset({"v": (("time", *(dims or axes)), values)}, coords).copy(deep=True)


def listed(lat, lon):
    return on(np.ravel(lat), np.ravel(lon), ("cell",))


def with_corners(file, lat, lon):
    for name, corners in (("lat", lat), ("lon", lon)):
        file[f"{name}_corners"] = (*file[name].dims, "corner"), corners
        file[name].attrs["bounds"] = f"{name}_corners"
    return file


def areas_of(source, var="v", **options):
    """The squared weights on the grid, zero where a cell is left out; and the plan's words."""
    field = es.open_ensemble(source, var, **options).fields[0]
    return np.where(field.mask, field.weights, 0) ** 2, field.weighting


def zone_error(found, true, lat):
    """The worst difference between shares of the area, over all zones cut at multiples of 10°."""
    zones = np.digitize(np.broadcast_to(lat, found.shape).ravel(), np.arange(-80, 90, 10))
    excess = np.bincount(zones, (found / found.sum() - true / true.sum()).ravel(), 18)
    return np.ptp(np.cumsum(np.r_[0, excess]))


def vectors(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def angles(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def tilted(lat, lon, tilt=50):
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    return angles(vectors(lat, lon) @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]))


def middles(edges):
    return (edges[1:] + edges[:-1]) / 2


def corners_of(mesh):
    return np.stack([mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]], axis=-1)


def boxes(south_north, west_east):
    return np.outer(np.diff(np.sin(np.radians(south_north))), np.diff(np.radians(west_east)))


MERCATOR = np.degrees(np.arctan(np.sinh(np.linspace(-2.2, 2.6, 61))))
AROUND = np.linspace(0, 360, 73)


def curvilinear(rows=MERCATOR, columns=AROUND, corners=False):
    """Uneven boxes about a displaced pole."""
    file = on(*tilted(*np.meshgrid(middles(rows), middles(columns), indexing="ij")), ("y", "x"))
    if corners:
        with_corners(file, *map(corners_of, tilted(*np.meshgrid(rows, columns, indexing="ij"))))
    return file, boxes(rows, columns)


def cubed_sphere(side=24):
    """Equidistant faces, whose cells differ fivefold."""
    edges = np.linspace(-1, 1, side + 1)
    x, y = np.meshgrid(middles(edges), middles(edges))
    face = np.stack([x, y, np.ones_like(x)], axis=-1)
    faces = [sign * np.roll(face, turn, axis=-1) for turn in range(3) for sign in (1, -1)]
    x, y = np.meshgrid(edges, edges)
    area = np.diff(np.diff(np.arctan(x * y / np.sqrt(1 + x**2 + y**2)), axis=0))
    return on(*angles(np.stack(faces)), ("face", "y", "x")), np.stack([area] * 6)


def reduced_gaussian(rings=48):
    sines, weights = np.polynomial.legendre.leggauss(rings)
    counts = 20 + 4 * np.minimum(np.arange(rings), np.arange(rings)[::-1])
    lon = np.concatenate([np.arange(count) * 360 / count for count in counts])
    lat = np.repeat(np.degrees(np.arcsin(sines)), counts)
    return listed(lat.astype("f4"), lon.astype("f4")), np.repeat(weights / counts, counts)


def spiral(count, stretch=2.0):
    """Even points drawn toward the north pole by a conformal map; and its factor on area."""
    z = 1 - (2 * np.arange(count) + 1) / count
    below = (1 + stretch**2) + (stretch**2 - 1) * z
    lat = np.degrees(np.arcsin(((stretch**2 - 1) + (1 + stretch**2) * z) / below))
    return lat, np.arange(count) * 180 * (3 - 5**0.5) % 360, 1 / below**2


def variable_resolution(count=6000):
    lat, lon, area = spiral(count)
    return listed(*tilted(lat, lon)), area


def haphazard(count=3000):
    lat, lon = angles(np.random.default_rng(1).normal(size=(count, 3)) * [1, 1, 2])
    return listed(lat, lon), SphericalVoronoi(vectors(lat, lon)).calculate_areas()


def triangles(count=1500):
    """The nodes' latitudes and longitudes, the faces, and their areas by L'Huilier's theorem."""
    lat, lon, _ = spiral(count)
    points = vectors(lat, lon)
    faces = ConvexHull(points).simplices
    sides = np.arccos((points[faces] * points[np.roll(faces, 1, axis=1)]).sum(axis=-1))
    half = sides.sum(axis=1) / 2
    product = np.tan(half / 2) * np.tan((half[:, None] - sides) / 2).prod(axis=1)
    return lat, lon, faces, 4 * np.arctan(np.sqrt(product))


def triangular(corners=True):
    lat, lon, faces, area = triangles()
    file = listed(*angles(vectors(lat, lon)[faces].mean(axis=1)))
    return with_corners(file, lat[faces], lon[faces]) if corners else file, area


def part_of(grid, keep):
    """The cells for which `keep(lat, lon)` holds, as a list."""
    file, area = grid
    lat, lon = (each.values for each in xr.broadcast(file["lat"], file["lon"]))
    kept = keep(lat, lon % 360)
    return listed(lat[kept], lon[kept]), area[kept]


def ocean(lat, lon):
    """Two thirds of the globe, with continents, islands and straits."""
    x, y, z = np.moveaxis(vectors(lat, lon), -1, 0)
    return (np.sin(4 * x + 1) + np.sin(5 * y) * np.cos(3 * z) + 0.4 * np.sin(17 * z * x) < 0.5) & (
        lat > -70
    )


def region(lat, lon):
    return (lat > 15) & (lat < 72) & ((lon > 300) | (lon < 50))


def box_overlaps(lat, lon, other_lat, other_lon):
    """For two even grids: what each row shares with each of the other's, and each column."""

    def bounds(centres):
        return centres[:, None] + np.array([-0.5, 0.5]) * abs(centres[1] - centres[0])

    def shared(a, b):
        return (np.minimum(a[:, 1:], b[:, 1]) - np.maximum(a[:, :1], b[:, 0])).clip(0).round(12)

    def heights(centres):
        edges = bounds(centres)
        last = abs(edges) + abs(centres[1] - centres[0]) / 2 > 90.001  # no room for another row
        return np.sin(np.radians(np.where(last, np.sign(edges) * 90, edges)))

    columns = sum(shared(bounds(lon), bounds(other_lon) + turn) for turn in (-360, 0, 360))
    return shared(heights(lat), heights(other_lat)), columns
