import shutil
import subprocess
from hashlib import sha256

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import member_files, temperatures
from ensketch.cli.app import main

needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")


def cdo(*words):
    return subprocess.run(["cdo", "-s", *words], capture_output=True, text=True, check=True).stdout


def rebuilt(data):
    """The data as a reconstruction: with every mode, it is the data again."""
    return es.eof_reconstruction(es.eof(data, 500))


@pytest.mark.parametrize(("freq", "later"), [("YS", "170D"), ("MS", "14D"), ("D", "12h")])
def test_members_with_other_stamps_share_steps_and_a_short_one_gets_nan(freq, later):
    data = temperatures(3, 12, (3, 4), freq=freq)
    late = data[1:2].assign_coords(
        time=data.get_index("time") + np.timedelta64(later[:-1], later[-1])
    )
    fields = rebuilt([data[:1], late, data[2:, 4:]])
    found = es.unstack(fields)["tas"]
    assert found.chunks and found.dims == data.dims and found.units == "K"
    data[2, :4] = np.nan
    xr.testing.assert_allclose(found, data, atol=1e-3)


def test_scores_can_be_selected_by_time_and_keep_their_model():
    data = temperatures(2, 24, calendar="360_day")
    models = xr.concat([data, data + 1], xr.DataArray(["A", "B"], dims="model", name="model"))
    scores = es.eof(models, 2)["scores"]
    found = es.unstack(scores)
    assert found["model"].values.tolist() == list("AABB") and found["model"].dims == ("member",)
    expected = scores.values.reshape(4, 24, 2)[:, 12:]
    np.testing.assert_array_equal(found.sel(time="2001"), expected)
    assert es.unstack(es.eof(data.isel(member=0, drop=True), 2))["scores"].dims == ("time", "mode")
    with pytest.raises(es.InputError, match="same member and time"):
        es.unstack(scores[[0, 0]])


def test_scores_share_the_member_axis_of_modes_by_member():
    result = es.eof(temperatures(3), 2, by="member")
    assert es.unstack(result)["scores"].dims == ("member", "time", "mode")
    assert es.unstack(result["scores"])["member"].values.tolist() == ["r1", "r2", "r3"]


@needs_cdo
def test_cdo_reads_a_reconstruction_as_a_time_series(tmp_path):
    data = temperatures(2, 12, (3, 4), calendar="noleap")
    file = es.export(rebuilt(data), tmp_path / "tas.nc")
    shown = cdo("sinfon", file)
    assert "time : 12 steps" in shown and "lonlat" in shown and "365_day" in shown
    values = cdo("outputf,%.5f", "-timmean", "-sellevel,2", "-selmon,3/5", file).split()
    expected = data[1, 2:5].mean("time").values.ravel()
    np.testing.assert_allclose(np.array(values, float), expected, atol=1e-3)
    with xr.open_dataset(file) as back:
        assert back["member_label"].values.tolist() == ["r1", "r2"] and "ensketch" in back.history
        assert back["tas"].units == "K" and (back["time"] == data["time"]).all()


@needs_cdo
def test_fields_on_levels_become_a_variable_for_each_member(tmp_path):
    data = temperatures(2, 6, (3, 4))
    levels = xr.DataArray([850.0, 500.0], dims="plev", name="plev", attrs={"units": "hPa"})
    data = xr.concat([data, data - 30], levels).transpose("member", "time", ...)
    file = es.export(rebuilt(data), tmp_path / "ta.nc")
    assert cdo("showname", file).split() == ["tas_1", "tas_2"]
    with xr.open_dataset(file) as back:
        np.testing.assert_allclose(back["tas_2"], data[1], atol=1e-3)
        assert back["tas_2"].member_label == "r2"


@needs_cdo
def test_every_kind_of_result_is_written_whole(tmp_path):
    sketch = es.project(temperatures(3, 40), k=12)
    results = [sketch.audit, es.eof(sketch, 2), es.mssa(sketch, 8), es.analogues(sketch, [1, 1])]
    results += [es.regimes(sketch, n_regimes=2, method="kmeans"), es.representatives(sketch, 2)]
    for result in results:
        file = es.export(result, tmp_path / "result.nc")
        shown = cdo("sinfon", file)
        if "sample" in result.dims:
            assert "time : 40 steps" in shown and "lonlat" in shown
        with xr.open_dataset(file) as back:
            for name, each in es.unstack(result).items():
                if each.size:
                    np.testing.assert_array_equal(back[name].transpose(*each.dims), each)


def test_only_an_unchanged_export_is_written_over(tmp_path):
    result, file = es.eof(temperatures(), 2), tmp_path / "modes.nc"
    es.export(result, es.export(result["scores"], file))
    derived, edited, notes = (tmp_path / name for name in ("derived.nc", "edited.nc", "notes.nc"))
    xr.load_dataset(file).to_netcdf(derived)  # with all of the export's attributes
    shutil.copy(file, edited)
    xr.Dataset({"mine": 1}).to_netcdf(edited, mode="a")
    notes.write_text("mine")
    for other in (derived, edited, notes):
        before = other.read_bytes()
        with pytest.raises(es.InputError, match="not an export of ensketch, or has been changed"):
            es.export(result, other)
        assert other.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 4


def test_a_seal_of_either_kind_shows_one_changed_byte(tmp_path):
    result, file = es.eof(temperatures(), 2), tmp_path / "modes.nc"
    data, mark, own = es.export(result, file).read_bytes().partition(b"\nwritten by ensketch")
    for seal in own, b" export, sha256 " + sha256(data).hexdigest().encode():
        file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]) + mark + seal)
        with pytest.raises(es.InputError, match="has been changed"):
            es.export(result, file)
        file.write_bytes(data + mark + seal)
        assert b"export, crc32c " in es.export(result, file).read_bytes()


def test_the_command_writes_a_result_or_its_fields(tmp_path, monkeypatch, capsys, client):
    monkeypatch.chdir(tmp_path)
    es.project(member_files(temperatures(), tmp_path), k=12, store="tas.zarr")
    assert main(["export", "tas.zarr", "mssa"]) == 2
    assert "those in tas.zarr are: audit" in capsys.readouterr().err
    modes = es.eof("tas.zarr", 3)
    assert main(["export", "tas.zarr"]) == main(["export", "tas.zarr", "eof", "--modes", "2"]) == 0
    assert xr.load_dataset("eof.nc")["scores"].dims == ("time", "mode", "member")
    found = xr.load_dataset("eof_reconstruction.nc")["tas"].transpose("member", ...)
    expected = es.eof_reconstruction(modes, 2)["tas"].values
    np.testing.assert_allclose(found.values.reshape(expected.shape), expected)
    assert main(["export", "tas.zarr", "audit", "--reconstruction"]) == 2


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_analogues_get_the_axes_of_their_queries(calendar, tmp_path):
    data = temperatures(2, 12, (3, 4), calendar=calendar)
    sketch = es.project([data[:1], data[1:, 3:]])
    found = es.analogues(sketch, n=2)
    with xr.open_dataset(es.export(found, tmp_path / "all.nc")) as file:
        assert file["distance"].dims == ("time", "rank", "member")
        assert file["distance"][:3, :, 1].isnull().all()
        np.testing.assert_array_equal(file["distance"][3:, :, 1], found["distance"][12:])
        np.testing.assert_array_equal(file["found_time"][3:, :, 1], found["time"][12:])
    if shutil.which("cdo"):
        assert cdo("ntime", tmp_path / "all.nc").split()[-1] == "12"
    for query, dim in (data[1, :3], "time"), (5, "time"), ([5, 5], "query"):
        with xr.open_dataset(es.export(es.analogues(sketch, query), tmp_path / "few.nc")) as file:
            assert file["distance"].dims[0] == dim
