"""GRIB files by path, against the values that were written, cfgrib and CDO."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import ensketch as es

eccodes = pytest.importorskip("eccodes")
MAPS = np.random.default_rng(0).integers(200, 300, (12, 3, 4)).astype(float)
GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 60,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 90,
    "iDirectionIncrementInDegrees": 30,
    "jDirectionIncrementInDegrees": 30,
}
needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")


def message(values, day=1, number=0, **keys):
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    ensemble = {"productDefinitionTemplateNumber": 1, "number": number}
    kind = {"typeOfProcessedData": 4 if number else 3, "paramId": 167, "dataDate": 20000100 + day}
    for key, value in (GRID | ensemble | kind | keys).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, values.ravel())
    data = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return data


def forecasts():
    """A control and a perturbed member, with two starts and three leads each."""
    places = np.ndindex(2, 2, 3)
    return [message(x, 1 + d, n, step=24 * s) for x, (n, d, s) in zip(MAPS, places, strict=True)]


def matrix(source, var=None, weights=None, **options):
    sketch = es.project(es.open_ensemble(source, var, weights=weights, **options), kind="exact")
    return sketch.projection.compute()


def test_a_stored_sketch_reopens_its_messages_and_leaves_no_index(tmp_path):
    file = tmp_path / "data" / "run.grib2"
    file.parent.mkdir()
    file.write_bytes(b"TTAA00 HEADING\r\r\n" + b"".join(forecasts()[::-1]))
    es.project(es.open_ensemble(file.parent, weights=None), kind="exact", store=tmp_path / "s.zarr")
    sketch = es.open_sketch(tmp_path / "s.zarr")
    rows = sketch.projection.sortby(["number", "time", "step"])
    np.testing.assert_array_equal(rows, MAPS.reshape(12, -1))
    assert rows["valid_time"].dt.day.values.tolist() == [1, 2, 3, 2, 3, 4] * 2
    total = sketch.maps(np.ones((12, 1)), "total", "mode")["total"]
    np.testing.assert_allclose(total[0], MAPS.sum(axis=0))
    assert list(file.parent.iterdir()) == [file]


def test_a_file_for_each_message_is_the_same_ensemble(tmp_path):
    for (number, start, lead), data in zip(np.ndindex(2, 2, 3), forecasts(), strict=True):
        if not start:
            (tmp_path / f"ens{number}_f{24 * lead:03}.grb2").write_bytes(data)
    (tmp_path / "ens0.grb2.idx").write_text("1:0:d=2000010100")
    rows = matrix(tmp_path / "ens*")
    np.testing.assert_array_equal(rows, MAPS[[0, 1, 2, 6, 7, 8]].reshape(6, -1))
    assert rows["member"].values.tolist() == [0, 0, 0, 1, 1, 1]


def test_variables_on_other_levels_bitmaps_and_scanning_orders(tmp_path):
    holed = np.where(np.arange(12).reshape(3, 4) == 5, 9999, MAPS)
    messages = [message(x, day, bitmapPresent=1) for day, x in enumerate(holed[:2], 1)]
    for day, (level, x) in zip(
        [1, 1, 2, 2], zip([850, 500] * 2, MAPS[2:6], strict=True), strict=True
    ):
        keys = {"paramId": 130, "typeOfLevel": "isobaricInhPa", "level": level}
        messages.append(message(x.T, day, **keys, jPointsAreConsecutive=1))
    messages += [message(x, day, paramId=165) for day, x in enumerate(MAPS[6:9], 1)]
    file = tmp_path / "mixed.grib"
    file.write_bytes(b"".join(messages))
    np.testing.assert_array_equal(matrix(file, "t2m"), np.delete(MAPS[:2].reshape(2, -1), 5, 1))
    np.testing.assert_array_equal(matrix(file, "t"), MAPS[2:6].reshape(2, -1))
    np.testing.assert_array_equal(matrix(file, "u10"), MAPS[6:9].reshape(3, -1))
    with pytest.raises(es.InputError, match=r"t2m.*u10.*choose with var="):
        es.open_ensemble(file)


def test_repeats_must_agree_and_a_cut_file_is_refused(tmp_path):
    file, whole = tmp_path / "run.grib", b"".join(forecasts())
    file.write_bytes(whole + forecasts()[0])
    assert len(matrix(file)) == 12
    for data, words in (whole + message(MAPS[1]), "different messages"), (whole[:-9], "truncated"):
        file.write_bytes(data)
        with pytest.raises(es.InputError, match=words):
            es.open_ensemble(file)


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    (tmp_path / "run.grib").write_bytes(message(MAPS[0]))
    monkeypatch.setitem(sys.modules, "cfgrib", None)
    with pytest.raises(es.InputError, match=r'pip install "ensketch\[grib\]"'):
        es.open_ensemble(tmp_path / "run.grib")


def cdo(*words):
    return np.array(subprocess.check_output(["cdo", "-s", *words]).split(), float)


@needs_cdo
def test_era5_members_and_levels(real_data):
    file = real_data / "grib/era5-levels-members.grib"
    theirs = xr.open_dataset(file, engine="cfgrib", indexpath="")["t"]
    rows = matrix(file, "t")
    np.testing.assert_array_equal(rows, theirs.values.reshape(40, -1))
    assert rows["member"].values.tolist() == np.repeat(range(10), 4).tolist()
    np.testing.assert_array_equal(rows["time"][:4], theirs["time"])
    areas = es.project(es.open_ensemble(file, "t", sel={"isobaricInhPa": 500}), k=4).weights ** 2
    theirs = cdo("outputf,%.9g", "-gridarea", file)
    assert np.abs(areas / areas.sum() - theirs / theirs.sum()).sum() < 0.002


def test_lagged_monthly_means_are_dated_in_the_month_that_they_verify(real_data):
    import cfgrib

    file = real_data / "grib/forecast_monthly_ukmo.grib"
    rows = matrix(file)
    days = {
        name: rows[name].dt.strftime("%Y%m%d").astype(int).values for name in ("time", "valid_time")
    }
    keys = zip(rows["number"].values, days["time"], rows["forecastMonth"].values, strict=True)
    places = {key: row for row, key in enumerate(keys)}
    assert len(places) == 168
    for _, each in cfgrib.FileStream(str(file)).items():
        row = places.pop((each["number"], each["dataDate"], each["forecastMonth"]))
        assert days["valid_time"][row] // 100 == each["verifyingMonth"]
        np.testing.assert_allclose(rows.values[row], each["values"], rtol=1e-7)
    anomalies = matrix(file, anomaly="mean", anomaly_by="lead")
    expected = rows.groupby("forecastMonth") - rows.groupby("forecastMonth").mean()
    np.testing.assert_allclose(anomalies, expected, atol=2e-4)


@needs_cdo
def test_a_reduced_gaussian_grid_has_the_areas_of_its_rings(real_data):
    file = real_data / "grib/reduced_gg.grib"
    theirs = xr.open_dataset(file, engine="cfgrib", indexpath="")["u10"]
    twice = [file, theirs]
    np.testing.assert_allclose(matrix(twice), [cdo("outputf,%.9g", file)] * 2, atol=1e-5)
    areas, counts = es.project(twice, kind="exact").weights ** 2, theirs.attrs["GRIB_pl"]
    rings = np.repeat(np.polynomial.legendre.leggauss(96)[1] / counts, counts)
    assert np.abs(areas / areas.sum() - rings / 2).sum() < 0.002
