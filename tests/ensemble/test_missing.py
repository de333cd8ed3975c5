"""Which stored numbers are missing, and what stops a run because only the user can tell."""

import os
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import ensketch as es
from climate import exactly, temperatures
from ensketch.cli.app import main
from ensketch.engine.sweep import digest_of, read_whole
from ensketch.kernels import missing

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHAPE = (8, 5, 6)
RUN = temperatures(1, 12, (6, 8)).isel(member=0, drop=True)


def write(path, values, attrs, form="NETCDF4", **how):
    attrs = dict(attrs)
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dim, size in zip(("time", "y", "x"), values.shape, strict=True):
            file.createDimension(dim, size)
        how.setdefault("fill_value", attrs.pop("_FillValue", None))
        variable = file.createVariable("v", values.dtype, ("time", "y", "x"), **how)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values
    return path


def read(source, **options):
    """Physical values with NaN where missing, by the reader that every pass uses."""
    matrix = es.open_ensemble(source, **options).matrix
    gaps = replace(matrix.columns[0], fill=np.full(matrix.columns[0].shape, np.nan))
    return read_whole(replace(matrix, columns=(gaps,)))


def small(kind, flag=None):
    values = np.random.default_rng(0).uniform(1, 50, SHAPE).astype(kind)
    if flag is not None:
        values[3, 1, 2:4] = flag
    return values


def generated(rng):
    """Stored values, their attributes and a format, with a random choice of encodings."""
    kind = np.dtype(rng.choice(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]))
    unsigned = kind.kind == "i" and kind.itemsize < 8 and rng.random() < 0.3
    meant = np.dtype(f"u{kind.itemsize}") if unsigned else kind
    least, most = (-1e4, 1e4) if kind.kind == "f" else (np.iinfo(meant).min, np.iinfo(meant).max)
    least, most = max(least, -(2**40)), min(most, 2**40)
    low, high = least + (most - least) // 8, most - (most - least) // 8
    values = rng.uniform(low, high, SHAPE).astype(meant)
    ends = np.array([low, high], meant)
    flags = np.array([least, least + 3, low - 1, high + 1, most - 5, most], meant)
    default = np.array([netCDF4.default_fillvals[kind.str[1:]]], kind).view(meant)
    offered = {
        "_FillValue": rng.permutation(flags)[:1],
        "missing_value": rng.permutation(flags)[: rng.integers(1, 3)],
        "valid_range": ends,
        "valid_min": ends[:1],
        "valid_max": ends[1:],
    }
    attrs = {name: each.view(kind) for name, each in offered.items() if rng.random() < 0.35}
    planted = [*flags, *ends, *([] if "_FillValue" in attrs else default)]
    values.flat[rng.choice(values.size, 40, replace=False)] = rng.choice(planted, 40)
    packing = {"scale_factor": rng.choice([0.01, 2.5, -0.5]), "add_offset": 273.15}
    attrs |= {name: value for name, value in packing.items() if rng.random() < 0.4}
    attrs |= {"_Unsigned": "true"} if unsigned else {}
    classic = kind.kind != "u" and kind != "i8"
    form = rng.choice(["NETCDF4", "NETCDF3_CLASSIC" if classic else "NETCDF3_64BIT_DATA"])
    return values.view(kind), attrs, form


@pytest.mark.parametrize("seed", range(4))
def test_values_and_mask_equal_those_of_netcdf4(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(missing, "_PATCH_BYTES", [200, 1 << 21][seed % 2])
    masked = 0
    for number in range(int(os.environ.get("ENSKETCH_TEST_FILES", 30))):
        values, attrs, form = generated(rng)
        how = {"zlib": True, "chunksizes": (3, 2, 6)} if form == "NETCDF4" and number % 2 else {}
        path = write(tmp_path / f"{number}.nc", values, attrs, form, **how)
        with netCDF4.Dataset(path) as file:
            expected = file["v"][:].astype(float).filled(np.nan).reshape(8, -1)
        size = np.nanmax(abs(expected))
        np.testing.assert_allclose(read(path), expected, atol=3e-7 * size, err_msg=str(attrs))
        masked += np.isnan(expected).any()
    assert masked > 20


@pytest.mark.parametrize(
    ("kind", "flag", "attrs", "counted_as"),
    [
        ("f4", -999, {"valid_min": 0.0}, "invalid_values"),
        ("f4", 1e20, {}, "undeclared_fills"),
        ("f4", -1e36, {}, "undeclared_fills"),
        ("f4", np.finfo("f4").max, {}, "undeclared_fills"),
        ("f8", -1.797e308, {}, "undeclared_fills"),
        ("u4", 2**32 - 1, {}, "undeclared_fills"),
        ("f8", -999.9, {"missing_value": np.float32(-999.9)}, "undeclared_fills"),
        ("f8", np.float32(-999.9), {"missing_value": -999.9}, "undeclared_fills"),
        ("u2", 65000, {"missing_value": np.int16(-536)}, "undeclared_fills"),
        ("i1", -2, {"missing_value": np.int16(254)}, "undeclared_fills"),
        ("i1", -2, {"missing_value": np.int16(254), "_Unsigned": "true"}, None),
        ("f4", -999.9, {"missing_value": "-999.9"}, None),
        ("u1", 254, {"valid_range": [0.0, 1.0], "scale_factor": 0.01}, "invalid_values"),
        ("u1", 254, {"valid_range": [0.0, 100.0], "scale_factor": 0.01}, "invalid_values"),
        ("i2", 900, {"valid_max": 280.0, "scale_factor": 0.1, "add_offset": 273}, "invalid_values"),
    ],
)
def test_flags_are_missing_and_counted(tmp_path, kind, flag, attrs, counted_as):
    sketch = exactly(write(tmp_path / "a.nc", small(kind, flag), attrs))
    findings = sketch.facts.findings.to_dict()
    assert np.flatnonzero(~sketch.fields[0].mask).tolist() == [8, 9]
    counts = {name: findings[name] for name in ("invalid_values", "undeclared_fills")}
    assert counts == {name: 2 * (name == counted_as) for name in counts}


@pytest.mark.parametrize(("kind", "cells"), [("u1", 30), ("u2", 28)])
def test_the_default_fill_may_be_a_value(tmp_path, kind, cells):
    most = np.iinfo(kind).max
    values = most - small(kind, 0)
    values[7] = most
    path = write(tmp_path / "a.nc", values, {})
    assert exactly(path).projection.shape == (7, cells)
    assert exactly(path, fill_value="none").projection.shape == (8, 30)
    assert exactly(values).n_features == 30


@pytest.mark.parametrize(
    ("kind", "attrs"),
    [
        ("f4", {"valid_min": 1e20, "valid_max": -1e20}),
        ("f4", {"valid_range": [0.0, 0.0]}),
        ("f4", {"valid_range": "unknown"}),
        ("i2", {"valid_range": [150.0, 400.0], "scale_factor": 0.001, "add_offset": 275.0}),
        ("i2", {"valid_range": np.float32([150, 400]), "scale_factor": -0.01, "add_offset": 300}),
    ],
)
def test_a_range_that_is_void_or_unpacked_loses_nothing(tmp_path, kind, attrs):
    assert exactly(write(tmp_path / "a.nc", small(kind), attrs)).projection.shape == (8, 30)


@pytest.mark.parametrize("most", [48, 2])
def test_a_range_that_cuts_through_the_data_is_a_question(tmp_path, most):
    values = small("f4")
    path = write(tmp_path / "a.nc", values, {"valid_max": most})
    with pytest.raises(es.InputError, match=rf'{(values > most).sum()} values .*range="ignore"'):
        exactly(path)
    assert exactly(path, valid_range="ignore").n_features == 30
    found = read(path, valid_range="apply")
    np.testing.assert_array_equal(np.isnan(found), values.reshape(8, -1) > most)


def test_a_range_that_no_value_obeys_is_ignored_unless_applied(tmp_path):
    path = write(tmp_path / "a.nc", small("f4", 1e20), {"valid_range": [0.0, 60.0]})
    with xr.open_dataset(path) as opened:
        kelvin = (opened["v"] + 273).assign_attrs(opened["v"].attrs)
    np.testing.assert_allclose(read(kelvin), read(path) + 273, rtol=1e-6)
    assert exactly(kelvin).n_features == 28
    with pytest.raises(es.InputError, match="Every value"):
        exactly(kelvin, valid_range="apply")


def test_the_range_of_data_that_xarray_unpacked(tmp_path):
    attrs = {"valid_range": np.int16([1, 49]), "scale_factor": 0.02, "add_offset": 273.15}
    path = write(tmp_path / "a.nc", small("i2", 50), attrs)
    with xr.open_dataset(path) as opened:
        assert np.isnan(read(opened)).sum() == 2
        np.testing.assert_allclose(read(opened), read(path), rtol=1e-6)


def test_real_false_ranges(real_data):
    heights = real_data / "geocat/contour.cdf"
    with pytest.raises(es.InputError, match=r"46,272 values of Z .*--valid-range ignore"):
        exactly(heights, var="Z")
    with xr.open_dataset(heights, decode_times=False) as opened:
        expected = opened["Z"].values.reshape(7, -1)
    np.testing.assert_array_equal(read(heights, var="Z", valid_range="ignore"), expected)
    found = read(real_data / "geocat/ctorca.nc", var="sosstsst")
    assert np.isfinite(found).sum() == 83755


@pytest.mark.parametrize("flag", [-999, -99.9, 9999, -8888, -32768, 1e15, -9.99e8])
@pytest.mark.parametrize("chunks", [{}, {"time": 5, "lon": 3}])
def test_an_undeclared_fill_stops_the_run_with_its_place(flag, chunks):
    data = RUN.astype("f4")
    data[7, 2, 5] = flag
    data = data.chunk(chunks) if chunks else data
    with pytest.raises(es.InputError, match="--fill-value none") as raised:
        exactly(data)
    message = str(raised.value)
    assert str(data["time"].values[7])[:10] in message
    assert f"lat={data['lat'].values[2]!s} lon={data['lon'].values[5]!s}" in message
    named = message.partition("--fill-value=")[2].partition(")")[0]
    assert exactly(data, fill_value=named).n_features == 47
    assert exactly(data, fill_value="none").n_features == 48


def test_a_fill_that_went_through_a_change_of_units():
    rain = np.random.default_rng(0).gamma(0.3, size=(20, 50))
    large = rain * 1e12
    large[:, :2] = large.max()
    assert exactly(large).n_features == 50
    rain[:, :2] = 1e20 * 86400
    with pytest.raises(es.InputError, match=r"fill_value=8\.64e\+24"):
        exactly(rain)
    assert exactly(rain, fill_value=8.64e24).n_features == 48


def test_one_fill_does_not_hide_another():
    values = small("f4", -999)
    values[5, 0, :3] = -888
    with pytest.raises(es.InputError, match="holds -888"):
        exactly(values)
    with pytest.raises(es.InputError, match="holds -999"):
        exactly(values, fill_value=-888)
    assert exactly(values, fill_value=[-888, -999]).n_features == 25


@pytest.mark.parametrize("named", [-999, -99.9])
def test_a_fill_of_packed_data_is_named_either_way(tmp_path, named):
    path = write(tmp_path / "a.nc", small("i2", -999), {"scale_factor": 0.1})
    assert exactly(path, fill_value=named).n_features == 28


def test_heavy_tails_are_data():
    rng = np.random.default_rng(0)
    for _ in range(8):
        rain = rng.gamma(0.2, 30, SHAPE).round(1)
        spiked = rng.standard_normal(SHAPE)
        spiked[3] = rng.choice([1e3, 1e6, -500])
        counts = np.floor(rng.pareto(0.8, SHAPE))
        for values in rain, spiked, counts, rng.lognormal(0, 4, SHAPE), 255 * (rain > 1):
            assert exactly(values).n_features == 30


def test_vast_numbers_that_are_all_different_are_a_question():
    values = small("f8") * 1e29
    with pytest.raises(es.InputError, match=r'absurdly large.*fill_value="none"'):
        exactly(values)
    assert exactly(values, fill_value="none").n_features == 30


def test_a_named_fill_holds_for_later_passes_and_new_samples(tmp_path):
    path, store = write(tmp_path / "a.nc", small("f4", -999), {}), str(tmp_path / "s.zarr")
    words = ["project", str(path), "--out", store, "--k", "4"]
    assert main(words) == 2
    assert main([*words, "--fill-value", "-999"]) == 0
    sketch = es.open_sketch(store)
    assert digest_of(sketch.ensemble().matrix) == sketch.ensemble().digest
    np.testing.assert_allclose(sketch.transform(path), sketch.projection, atol=1e-3)
    with pytest.raises(es.InputError, match="holds 9999"):
        sketch.transform(small("f4", 9999))


@pytest.mark.parametrize(
    ("flag", "attrs", "differently"),
    [(-1e36, {}, True), (-999, {"valid_min": 0.0}, True), (1, {"valid_max": 25.0}, False)],
)
def test_a_pass_for_a_sketch_of_format_1(tmp_path, flag, attrs, differently):
    """Such a sketch took all these values for data, which was right only for the false range."""
    path = write(tmp_path / "a.nc", small("f4", flag), attrs)
    before = es.open_ensemble(path, fill_value="none", valid_range="ignore").matrix
    digest = digest_of(replace(before, digest=(0, 0)))
    matrix = replace(es.open_ensemble(path).matrix, digest=digest)
    if differently:
        with pytest.raises(es.InputError, match="now read differently"):
            read_whole(matrix)
    else:
        np.testing.assert_array_equal(read_whole(matrix), read_whole(before))


@pytest.mark.parametrize("name", ["scale_factor", "add_offset"])
@pytest.mark.parametrize("value", ["one tenth", "", np.nan, np.inf, [0.1, 0.2], 0])
def test_bad_packing_is_named(tmp_path, name, value):
    path = write(tmp_path / "a.nc", small("i2"), {name: value})
    if (name, value) == ("add_offset", 0):
        assert exactly(path).n_features == 30
        return
    with pytest.raises(es.InputError, match=rf"The {name} of v in .*a\.nc is .*one finite number"):
        es.open_ensemble(path)


def chunked(folder, form, data):
    """The data in chunks of (4, 3, 4), of which those without a value are absent."""
    if form != "netcdf":
        encoding = {"chunks": (4, 3, 4), "shards": (8, 6, 4) if form == "shards" else None}
        data.to_zarr(folder / "a.zarr", encoding={"tas": encoding})
        assert np.isnan(zarr.open_array(folder / "a.zarr/tas").fill_value)
        return folder / "a.zarr"
    data[:0].to_netcdf(
        folder / "a.nc", unlimited_dims=["time"], encoding={"tas": {"chunksizes": (4, 3, 4)}}
    )
    with netCDF4.Dataset(folder / "a.nc", "a") as file:
        file["time"].units = "days since 2000-01-01"
        file["time"][:] = np.arange(len(data))
    with h5py.File(folder / "a.nc", "a") as file:
        file["tas"].resize(data.shape)
        for box in file["tas"].iter_chunks():
            if np.isfinite(data.values[box]).any():
                file["tas"][box] = data.values[box]
    return folder / "a.nc"


@pytest.mark.parametrize("form", ["zarr", "shards", "netcdf"])
@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"standardize": True}])
def test_an_absent_chunk_costs_no_cell_unasked(tmp_path, form, options):
    data = RUN.copy()
    data[:4] = data[:, :3, :4] = data[8:, 3:, 4:] = np.nan
    path = chunked(tmp_path, form, data)
    with pytest.raises(es.InputError, match=r"Chunk \(2, 1, 1\) of tas in .*sparse=True"):
        exactly(path, **options)
    sketch = exactly(path, sparse=True, **options)
    assert sketch.projection.shape == (8, 36 if "missing" in options else 24)


@pytest.mark.parametrize("form", ["zarr", "shards", "netcdf"])
def test_absent_chunks_that_cost_no_cell(tmp_path, form):
    data = RUN.copy()
    data[:4] = data[:, :3, :4] = data[9, 5, 7] = np.nan
    sketch = exactly(chunked(tmp_path, form, data))
    assert (*sketch.projection.shape, sketch.facts.findings.absent_chunks) == (8, 35, 6)


def test_absent_chunks_are_expected_among_clouds(tmp_path):
    data = RUN.where(np.random.default_rng(0).random(RUN.shape) > 0.2)
    data[:, 3:, 4:] = RUN[:, 3:, 4:]
    data[8:, 3:, 4:] = np.nan
    path = chunked(tmp_path, "zarr", data)
    with pytest.raises(es.InputError, match='missing="mean"'):
        exactly(path)
    assert exactly(path, missing="mean").facts.findings.absent_chunks == 1


def test_an_absent_chunk_of_new_or_turned_samples(tmp_path):
    data = RUN.copy()
    data[8:, 3:, 4:] = np.nan
    turned = data.transpose("lon", "time", "lat").isel(lat=slice(None, None, -1))
    turned.to_zarr(tmp_path, encoding={"tas": {"chunks": (4, 4, 3)}})
    with pytest.raises(es.InputError, match=r"Chunk \(1, 2, 0\) of tas in .*sparse=True"):
        exactly(RUN, missing="mean").transform(tmp_path)
    assert len(exactly(RUN, missing="mean", sparse=True).transform(tmp_path)) == 12
