"""Dicts, trees, tables of paths and kerchunk references."""

import base64
import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ensketch as es
from ensketch_storage.discovery import open_sources
from ensketch_storage.reading import Reading

VALUES = np.random.default_rng(0).normal(size=(4, 6, 3, 4))


def run(number, start="2000"):
    coords = {"time": pd.date_range(start, periods=6), "lat": [0.0, 30, 60], "lon": range(4)}
    return xr.Dataset({"tas": (("time", "lat", "lon"), VALUES[number])}, coords)


def exact(source, store=None, **options):
    return es.project(es.open_ensemble(source, weights=None, **options), kind="exact", store=store)


def check(sketch, numbers, members):
    np.testing.assert_array_equal(sketch.projection, VALUES[numbers].reshape(-1, 12))
    assert sketch.projection["member"].values[::6].tolist() == members


def test_keys_label_members_even_where_one_follows_on_from_another():
    check(exact({"B": run(0), "A": run(1, "2000-01-07")}), [0, 1], ["B", "A"])
    check(exact({"A": [run(0), run(1, "2000-01-07")], "B": run(2)}), [0, 1, 2], ["A", "A", "B"])
    check(exact({"A": run(0), "B": run(1)}, sel={"member": "B"}), [1], ["B"])
    both = {"tas": run(0), "pr": run(1).rename(tas="pr")}
    assert es.open_ensemble(both, ["tas", "pr"]).shape == (6, 24)
    with pytest.raises(es.InputError, match="No source"):
        es.open_ensemble({})


def test_a_catalogues_datasets_keep_their_own_members_and_models():
    def model(name, numbers):
        members = pd.Index([f"r{n}" for n in numbers], name="member_id")
        data = xr.concat([run(n) for n in numbers], members).assign_attrs(source_id=name)
        return data.expand_dims(dcpp_init_year=[np.nan], axis=1)

    datasets = {"CMIP.A.Amon": model("A", [0, 1]), "CMIP.B.Amon": model("B", [2])}
    check(exact(datasets), [0, 1, 2], ["CMIP.A.Amon/r0", "CMIP.A.Amon/r1", "CMIP.B.Amon/r2"])
    rows = exact(datasets, anomaly="mean", anomaly_by="model").projection
    np.testing.assert_allclose(rows[12:], (VALUES[2] - VALUES[2].mean(0)).reshape(6, -1))


def test_a_trees_nodes_are_members_with_the_coordinates_above_them():
    bare = [run(n).drop_vars(["lat", "lon"]) for n in range(3)]
    nodes = {"A/r1": bare[0], "A/r2": bare[1], "ocean": bare[2].rename(tas="tos")}
    tree = xr.DataTree.from_dict({"/": run(0)[["lat", "lon"]], **nodes})
    check(exact(tree, var="tas"), [0, 1], ["A/r1", "A/r2"])
    check(exact(tree["A"]), [0, 1], ["r1", "r2"])
    assert all(word in str(es.open_ensemble(tree, "tas")) for word in ("ocean", "cos(lat"))
    assert es.open_ensemble(tree["ocean"]).shape == (6, 12)


def test_a_stored_sketch_remembers_the_keys_of_its_paths(tmp_path):
    paths = [tmp_path / f"{name}.nc" for name in "ab"]
    for number, path in enumerate(paths):
        run(number).to_netcdf(path)
    exact({"wet": paths[0], "dry": paths[1]}, tmp_path / "s.zarr")
    sketch = es.open_sketch(tmp_path / "s.zarr")
    check(sketch, [1, 0], ["dry", "wet"])
    np.testing.assert_allclose(sketch.maps(np.eye(12, 1), "x", "mode")["x"][0], VALUES[1, 0])
    with pytest.raises(es.InputError, match="given twice"):
        es.open_ensemble({"wet": paths[0], "dry": paths[0]})

    table = pd.DataFrame({"member_id": ["x", "y"], "path": list(map(str, paths))})
    for given in table, table["path"], table["path"].values, table["path"].to_numpy(str):
        check(exact(given), [0, 1], ["a", "b"])
        np.testing.assert_array_equal(sketch.transform(given), VALUES[:2].reshape(12, -1))
    check(exact(table["path"], members=table["member_id"]), [0, 1], ["x", "y"])
    with pytest.raises(es.InputError, match="Row 2"):
        es.open_ensemble(table.reindex(range(3)))


@pytest.fixture
def references(tmp_path):
    """Of version 1, into a compressed NetCDF4 file, with a template and an inlined axis."""
    file = tmp_path / "data.nc"
    run(0).to_netcdf(
        file, encoding={"tas": {"zlib": True, "shuffle": False, "chunksizes": (4, 3, 4)}}
    )
    refs = {".zgroup": json.dumps({"zarr_format": 2})}
    with h5py.File(file) as stored:
        for name, dims in {"tas": ["time", "lat", "lon"], "time": ["time"]}.items():
            own = stored[name]
            array = {"shape": own.shape, "chunks": own.chunks or own.shape, "dtype": own.dtype.str}
            array |= {"zarr_format": 2, "order": "C", "filters": None, "fill_value": None}
            array["compressor"] = own.compression and {"id": "zlib", "level": 4}
            refs[f"{name}/.zarray"] = json.dumps(array)
            units = {"units": "days since 2000-01-01"} if name == "time" else {}
            refs[f"{name}/.zattrs"] = json.dumps({"_ARRAY_DIMENSIONS": dims, **units})
        refs["time/0"] = "base64:" + base64.b64encode(stored["time"][:].tobytes()).decode()
        for number in range(2):
            chunk = stored["tas"].id.get_chunk_info(number)
            refs[f"tas/{number}.0.0"] = ["{{u}}", chunk.byte_offset, chunk.size]
    return {"version": 1, "templates": {"u": str(file)}, "refs": refs}


def test_references_open_as_a_dict_or_a_file_and_are_reopened(references, tmp_path):
    check(exact(references), [0], ["0"])
    check(exact({"A": references, "B": references}), [0, 0], ["A", "B"])
    (tmp_path / "refs.json").write_text(json.dumps(references))
    exact(tmp_path / "refs.json", tmp_path / "s.zarr")
    sketch = es.open_sketch(tmp_path / "s.zarr")
    assert sketch.projection["time"].dt.day.values.tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(sketch.maps(np.eye(6, 1), "x", "mode")["x"][0], VALUES[0, 0])
    sent = pickle.dumps(open_sources(tmp_path / "refs.json")[0].variables["tas"].open())
    assert b"data.nc" not in sent
    pickle.loads(sent).read([range(6), range(3), range(4)], out := np.empty((6, 3, 4)), Reading())
    np.testing.assert_array_equal(out, VALUES[0])


def test_references_in_parquet(references, tmp_path):
    pytest.importorskip("pyarrow")
    refs, folder = references["refs"], tmp_path / "refs.parq"
    file = references["templates"]["u"]
    rows = {
        "tas": [(file, *refs[f"tas/{number}.0.0"][1:], None) for number in range(2)],
        "time": [(None, 0, 0, base64.b64decode(refs["time/0"].removeprefix("base64:")))],
    }
    for name, own in rows.items():
        (folder / name).mkdir(parents=True)
        table = pd.DataFrame(own, columns=["path", "offset", "size", "raw"], dtype=object)
        table.astype({"offset": int, "size": int}).to_parquet(
            folder / name / "refs.0.parq", engine="pyarrow"
        )
    metadata = {key: json.loads(text) for key, text in refs.items() if ".z" in key}
    (folder / ".zmetadata").write_text(json.dumps({"metadata": metadata, "record_size": 10}))
    check(exact(tmp_path / "refs.parq"), [0], ["0"])


def test_references_to_a_file_that_is_cut_or_gone_are_errors(references, tmp_path):
    file = tmp_path / "data.nc"
    file.write_bytes(file.read_bytes()[: references["refs"]["tas/1.0.0"][1] + 9])
    with pytest.raises(es.InputError, match=r"data\.nc ends before"):
        exact(references)
    file.unlink()
    with pytest.raises(es.InputError, match=r"data\.nc, which does not exist"):
        exact(references)
    references["refs"]["time/0"] = [str(file), 0, 48]  # an axis is read by another route
    with pytest.raises(es.InputError, match=r"^The references point to"):
        exact(references)
    with pytest.raises(es.InputError, match="as their file or dict"):
        es.open_ensemble("reference://", storage_options={"fo": references})
    (tmp_path / "other.json").write_text('{"a": 1}')
    with pytest.raises(es.InputError, match="no kerchunk references"):
        es.open_ensemble(tmp_path / "other.json")
