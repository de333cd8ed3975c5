"""Public files, against counts and variances from a float64 SVD made without ensketch."""

import numpy as np
import pytest
import xarray as xr

import ensketch as es


@pytest.mark.parametrize(
    ("files", "shape", "variances"),
    [
        ("geocat/TREFHT*", (880, 8192), [15.0119, 9.8955, 7.3874, 5.6081, 4.2612]),
        ("geocat/b003_TS*", (100, 8192), [86.517, 5.077, 1.762]),
        ("geocat/hgt.nc", (21, 10512), [19.944, 13.037, 10.364]),
        ("geocat/Tstorm.cdf", (63, 964), [33.963, 19.398, 15.053]),
        ("xclim/BCCAQ*", (685, 864), [99.711, 0.169, 0.070]),
        ("xclim/sic_*", (12, 65067), [72.300, 9.270, 6.310]),
        ("climpred", (640, 952), [95.625, 3.383, 0.691]),
    ],
)
def test_counts_and_variances(real_data, tmp_path, files, shape, variances):
    sketch = es.project(real_data / files, store=tmp_path / "s.zarr")
    assert (sketch.n_samples, sketch.n_features, sketch.audit["violations"]) == (*shape, 0)
    assert xr.open_zarr(tmp_path / "s.zarr")["projection"].shape == (shape[0], sketch.k)
    x = es.project(es.open_ensemble(real_data / files, anomaly="mean"), kind="exact").take(
        range(shape[0])
    )
    power = np.linalg.eigvalsh(x.astype("f8") @ x.T)[::-1]
    np.testing.assert_allclose(100 * power[: len(variances)] / power.sum(), variances, atol=1e-3)


@pytest.mark.parametrize(
    ("files", "given", "message", "remedy", "shape"),
    [
        ("xclim/tas_Amon*", {}, 'duplicates="first"', {"duplicates": "first"}, (528, 4)),
        (
            "xclim/cmip5*",
            {"missing": "mean"},
            'sample_dims="scen,model,run"',
            {"sample_dims": "scen,model,run"},
            (521, 250),
        ),
        (
            "xclim/cmip5*",
            {"sample_dims": "scen,model,run"},
            'missing="mean"',
            {"missing": "mean"},
            (521, 250),
        ),
        ("xcube", {"var": "conc_chl"}, 'missing="mean"', {"missing": "mean"}, (5, 37139)),
    ],
)
def test_ambiguous_files_name_an_option_that_works(
    real_data, tmp_path, files, given, message, remedy, shape
):
    with pytest.raises(es.InputError, match=message):
        es.project(es.open_ensemble(real_data / files, **given), store=tmp_path / "s.zarr")
    sketch = es.project(
        es.open_ensemble(real_data / files, **given, **remedy), store=tmp_path / "s.zarr"
    )
    assert (sketch.n_samples, sketch.n_features) == shape


@pytest.mark.parametrize(
    ("name", "var", "origin"),
    [
        ("triangular_grid_ICON.nc", "S", "vertices"),
        ("camse_unstructured_grid.nc", "T850", "Voronoi"),
    ],
)
def test_polar_caps_have_their_share_of_the_globe(real_data, name, var, origin):
    file = xr.open_dataset(real_data / "geocat" / name, decode_times=False)
    file = file.isel(time=0, depth=0, missing_dims="ignore", drop=True)
    file[var] = file[var].expand_dims(member=2)
    field = es.open_ensemble(file, var).fields[0]
    lat = field.grid.named("latitude")
    polar = abs(lat.values) > (np.pi / 3 if lat.attrs["units"] == "radian" else 60)
    assert origin in field.weighting
    assert np.average(polar, weights=field.weights**2) == pytest.approx(1 - 0.75**0.5, abs=0.002)


def test_nemo_without_areas_counts_each_sea_cell_once(real_data):
    file = xr.open_dataset(real_data / "geocat/ctorca.nc", decode_times=False)
    sketch = es.project(real_data / "geocat/ctorca.nc", k=4, audit=False)
    places = np.c_[file["nav_lat"].values.ravel(), file["nav_lon"].values.ravel()]
    sea = np.isfinite(file["sosstsst"].values[0].ravel())
    assert sketch.n_features == len(np.unique(places[sea].round(3), axis=0))
    # The sea between 30°S and 30°N is a little over half of all.
    assert 0.5 < np.average(abs(places[:, 0]) < 30, weights=sketch.weights**2) < 0.55
