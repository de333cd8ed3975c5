"""HDF5's rarer layouts, and groups, read as h5py and netCDF4 read them."""

import itertools
import os

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import assert_opens_as, exactly, temperatures
from ensketch_storage.discovery import open_sources
from ensketch_storage.source import plain_attribute

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.random.default_rng(0).random((7, 10))
RUN = temperatures(1, 5, (3, 4)).isel(member=0, drop=True)


def assert_reads(path, values=X, **options):
    np.testing.assert_array_equal(exactly(path, **options).projection, values)


def reader(path):
    return open_sources(path)[0].variables["x"].open()


@pytest.mark.parametrize("kind", ["f8", ">f8", "i8", "i2"])
def test_checksums_before_and_after_the_shuffle(tmp_path, kind):
    values = (100 * X).astype(kind)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = [file.createDimension(*each).name for each in [("time", 7), ("cell", 10)]]
        filters = {"zlib": True, "fletcher32": True, "chunksizes": (3, 3)}
        endian = "big" if ">" in kind else "native"
        file.createVariable("x", kind, dims, endian=endian, **filters)[:] = values
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("x", data=values, compression="gzip", shuffle=True, fletcher32=True)
    for name, place in [("a.nc", 0), ("b.h5", 2)]:
        assert reader(tmp_path / name).filters.index("fletcher32") == place
        assert_reads(tmp_path / name, values)


@pytest.mark.parametrize(
    ("block", "chunks", "joined"), [*itertools.product([512, 2048], [None, (3, 4)], [False, True])]
)
def test_user_blocks(tmp_path, block, chunks, joined):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", userblock_size=0 if joined else block) as file:
        file.create_dataset("x", data=X, chunks=chunks)
    path.write_bytes(b"notes".ljust(block) + path.read_bytes()[0 if joined else block :])
    assert_reads(path)


def test_numbers_in_a_form_that_numpy_lacks(tmp_path):
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(10)
    kind.set_offset(3)
    values = (100 * X - 50).astype("i2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(X.shape))
        file["x"][:] = values
    assert reader(tmp_path / "a.h5").filters is None
    assert_reads(tmp_path / "a.h5", values)


def virtual(folder, rows):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for number, part in enumerate(rows):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["x"] = X[part]
        layout[part] = h5py.VirtualSource(f"{number}.h5", "x", X[part].shape)
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=0)
    return folder / "all.h5"


def test_a_virtual_dataset_needs_all_its_files(tmp_path):
    path = virtual(tmp_path, [slice(4), slice(4, 7)])
    assert_reads(path)
    before = reader(path).stamp()
    os.utime(tmp_path / "1.h5", (1, 1))
    assert reader(path).stamp() != before
    (tmp_path / "1.h5").unlink()
    with pytest.raises(es.InputError, match=r"1\.h5, which is absent"):
        exactly(path, sparse=True)


def test_a_virtual_dataset_with_a_gap(tmp_path):
    path = virtual(tmp_path, [slice(3), slice(4, 7)])
    with pytest.raises(es.InputError, match="sparse=True"):
        exactly(path)
    assert_reads(path, X * (np.arange(7) != 3)[:, None], sparse=True)


@pytest.mark.parametrize("shape", [(3, 10), (2, 10)])
def test_a_virtual_dataset_of_a_run_that_was_cut_off(tmp_path, shape):
    path = virtual(tmp_path, [slice(4), slice(4, 7)])
    with h5py.File(tmp_path / "1.h5", "w") as file:
        file.create_dataset("x", shape, X.dtype, chunks=(1, 10))[:2] = X[4:6]
    with pytest.raises(es.InputError, match=r"never written|truncated"):
        exactly(path)


def test_external_storage(tmp_path):
    (tmp_path / "raw").write_bytes(b"head" + X.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, external=[("raw", 4, h5py.h5f.UNLIMITED)])
    assert_reads(tmp_path / "a.h5")
    os.truncate(tmp_path / "raw", X.nbytes)
    with pytest.raises(es.InputError, match="raw, which is absent or truncated"):
        exactly(tmp_path / "a.h5")


@pytest.mark.parametrize("chunks", [None, (3, 4)])
def test_a_link_to_another_file(tmp_path, chunks):
    with h5py.File(tmp_path / "real.h5", "w") as file:
        file.create_dataset("values", data=X, chunks=chunks)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = h5py.ExternalLink("real.h5", "values")
    assert_reads(tmp_path / "a.h5")


def write_tree(tree, path):
    tree = xr.DataTree.from_dict(tree)
    tree.to_zarr(path) if path.suffix == ".zarr" else tree.to_netcdf(path)
    return path


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_the_only_group_with_data_takes_coordinates_from_above(tmp_path, name):
    path = write_tree(
        {"/": xr.Dataset(coords=RUN.coords), "a/b": RUN.to_dataset()}, tmp_path / name
    )
    for var in (None, "tas", "a/b/tas", "/a/b/tas"):
        np.testing.assert_array_equal(assert_opens_as(path, RUN, var=var).projection.time, RUN.time)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_groups_with_the_same_names(tmp_path, name):
    other = temperatures(1, 4, (5, 6), seed=1).isel(member=0, drop=True)
    path = write_tree({"coarse": RUN.to_dataset(), "fine": other.to_dataset()}, tmp_path / name)
    for var in (None, "tas"):
        with pytest.raises(es.InputError, match=r'coarse/tas, fine/tas.*var="coarse/tas"'):
            es.open_ensemble(path, var)
    with pytest.raises(es.InputError, match="one at a time"):
        es.open_ensemble(path, "coarse/tas,fine/tas")
    assert_opens_as(path, other, var="fine/tas")
    made = es.project(es.open_ensemble(path, "coarse/tas"), k=4, store=tmp_path / "out")
    again = es.open_sketch(tmp_path / "out")
    np.testing.assert_allclose(again.transform(path), made.projection, rtol=1e-5)
    assert again.ensemble().shape == (5, 12)


def test_coordinates_in_a_group_beside(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = [file.createDimension(*each).name for each in [("time", 7), ("cell", 10)]]
        lat = file.createGroup("place").createVariable("lat", "f8", dims[1:])
        lat[:] = np.linspace(-45, 45, 10)
        values = file.createGroup("data").createVariable("x", "f8", dims)
        values[:], values.coordinates = X, "../place/lat"
    found = es.open_ensemble(tmp_path / "a.nc").fields[0].grid.coords["lat"]
    np.testing.assert_array_equal(found, np.linspace(-45, 45, 10))


def test_attributes_are_those_that_h5py_gives(tmp_path):
    stated = {"text": np.bytes_("K"), "unicode": "°C", "none": h5py.Empty("f4"), "pair": [1, 2]}
    stated |= {"one": np.array([1.5], ">f4"), "bare": np.int8(3), "flag": np.array([True])}
    with h5py.File(tmp_path / "x.h5", "w") as file:
        (stored := file.create_dataset("x", data=np.ones((3, 4)))).attrs.update(stated)
        (ended := h5py.h5t.C_S1.copy()).set_size(6)
        attribute = h5py.h5a.create(stored.id, b"ended", ended, h5py.h5s.create(h5py.h5s.SCALAR))
        attribute.write(np.array(b"m/s\0zz"), ended)
        expected = {
            key: plain_attribute(stored.attrs[key]) for key in stored.attrs if key != "none"
        }
    found = open_sources(tmp_path / "x.h5")[0].variables["x"].attrs
    assert found["ended"] == "m/s"
    assert repr(sorted(found.items())) == repr(sorted(expected.items()))
