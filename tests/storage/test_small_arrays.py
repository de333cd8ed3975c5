"""Our own writing and reading of a group, beside xarray's through Zarr."""

import json

import numpy as np
import pytest
import xarray as xr

from ensketch_storage import groups, small_arrays
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location


def every_kind():
    rng, n = np.random.default_rng(0), 23
    days = xr.date_range("1999-12-30", periods=n, freq="7h")
    numbers = {
        f"of_{kind}": (("sample", "x"), (9 * rng.random((n, 3))).astype(kind))
        for kind in ("f4", "f8", "i1", "u2", "i8", "c16", "bool")
    }
    others = {
        "holes": ("sample", np.where(np.arange(n) % 3, 1.5, np.nan), {"range": np.arange(2.0)}),
        "turned": (("x", "sample"), rng.random((n, 3)).T),
        "period": ("x", [1.0, 2.0, 3.5], {"units": "days"}),
        "lead": ("x", np.array([0, 6, 36], "m8[h]").astype("m8[ns]")),
        "when": (("sample", "x"), np.where(rng.random((n, 3)) < 0.2, None, days.values[:, None])),
        "words": (("sample", "x"), rng.choice(["", "é", "long word"], (n, 3))),
        "none": (("empty", "x"), np.empty((0, 3))),
        "no_words": ("empty", np.empty(0, str)),
        "count": 7,
        "verdict": "yes",
    }
    others["when"] = others["when"][0], others["when"][1].astype("M8[ns]")
    coords = {
        "time": ("sample", xr.date_range("0850", periods=n, calendar="360_day", use_cftime=True)),
        "valid": ("sample", days.values.astype("M8[ns]")),
        "member": ("sample", np.repeat(["r1", "r10"], [11, 12])),
        "x": [0.5, 1.5, 2.5],
    }
    others["shared"] = ("sample", "x"), coords["time"][1].values[rng.integers(2, 9, (n, 3)) * 2]
    return xr.Dataset(numbers | others, coords, {"k": np.int64(3), "summary": "ε", "p": np.inf})


@pytest.fixture(params=[64_000_000, 60], ids=["one chunk", "several"])
def written(request, tmp_path, monkeypatch):
    monkeypatch.setattr(small_arrays, "_CHUNK_BYTES", request.param)
    monkeypatch.setattr(small_arrays, "_TEXT_CHUNK_BYTES", request.param)
    files = groups.as_files({"": xr.Dataset(), "inner": every_kind()})
    assert ("inner/member/c/1" in files) == ("inner/holes/c/1" in files) == (request.param == 60)
    groups.write(Location.of(tmp_path), files)
    return files


def test_a_group_comes_back_as_it_was(written):
    found, given = groups.as_dataset(written, "inner"), every_kind()
    xr.testing.assert_identical(found, given)
    assert {k: v.dtype for k, v in found.items()} == {k: v.dtype for k, v in given.items()}
    assert not any(each.encoding for each in found.variables.values())
    assert found["of_f4"].values.flags.writeable


@pytest.mark.parametrize("consolidated", [True, False])
def test_xarray_reads_the_same(written, tmp_path, consolidated):
    how = {"decode_timedelta": xr.coders.CFTimedeltaCoder(decode_via_units=False)}
    found = xr.open_zarr(tmp_path, group="inner", consolidated=consolidated, chunks=None, **how)
    xr.testing.assert_equal(found.load(), every_kind())


def test_the_metadata_is_what_zarr_writes(tmp_path):
    from zarr.codecs import Crc32cCodec, ZstdCodec

    given = every_kind().drop_dims("empty").drop_vars(["words", "verdict", "member"])
    given = given.drop_vars("of_bool")  # which earlier versions of xarray store as bytes
    codecs = {"compressors": [ZstdCodec(level=1), Crc32cCodec()]}
    encoding = {name: codecs | {"chunks": each.shape} for name, each in given.variables.items()}
    given.to_zarr(tmp_path, encoding=encoding, zarr_format=3, consolidated=False)
    files = groups.as_files({"": given})
    for name in given.variables:
        key = f"{name}/zarr.json"
        ours, theirs = json.loads(files[key]), json.loads((tmp_path / key).read_bytes())
        for part in ("shape", "data_type", "chunk_grid", "attributes"):
            assert ours[part] == theirs[part], name


@pytest.mark.parametrize("name", ["..", "", "a/b", "..\\b"])
def test_a_name_that_is_a_path_is_refused(name):
    with pytest.raises(InputError, match="cannot be stored"):
        groups.as_files({"": xr.Dataset({name: 1})})


def test_truth_values_that_xarray_stored_as_bytes_come_back():
    stored = xr.Dataset({"used": ("x", np.array([0, 1], "i1"), {"dtype": "bool"})})
    found = groups.as_dataset(groups.as_files({"": stored}))
    xr.testing.assert_identical(found, xr.Dataset({"used": ("x", [False, True])}))
    assert found["used"].dtype == bool
