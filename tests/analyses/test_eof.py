import shutil

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.analyses.eof.reconstruction import eof_reconstruction, eof_scores
from ensketch.engine.memory import Share
from ensketch.linalg import refining

LAT = np.linspace(-90, 90, 13)
WEIGHTS = np.sqrt(np.clip(np.cos(np.radians(LAT)), 0, 1)).round(7)[:, None]


def fields(seed=0, members=3, steps=60, start="2000"):
    """Kelvin with a seasonal cycle, land, both poles and a slowly falling spectrum."""
    patterns = np.random.default_rng(99).standard_normal((151, 13, 24))
    rng = np.random.default_rng(seed)
    amplitudes = rng.standard_normal((members, steps, 150)) / np.arange(1, 151) ** 0.6
    season = 10 * np.cos(np.arange(steps) * np.pi / 6)[:, None, None] * patterns[-1]
    values = 280 + season + np.tensordot(amplitudes, patterns[:-1], 1)
    values[..., 3:6, 2:9] = np.nan
    coords = {
        "member": np.arange(members),
        "time": xr.date_range(start, periods=steps, freq="MS"),
        "lat": LAT,
        "lon": np.arange(24) * 15.0,
    }
    return xr.DataArray(values.astype("f4"), coords, name="tas", attrs={"units": "K"})


def rows(data):
    return data.values.astype("f8").reshape(-1, 13, 24)


def svd(samples, weights=WEIGHTS):
    z = np.nan_to_num((samples - samples.mean(axis=0)) * weights).reshape(len(samples), -1)
    u, s, vt = np.linalg.svd(z, full_matrices=False)
    return u * s, s**2 / (s**2).sum(), vt


def assert_exact(result, oracle, miss=3e-4):
    scores, shares, maps = oracle
    count = result.sizes["mode"]
    found = np.nan_to_num(result.components.values).reshape(count, -1)
    agreement = np.vecdot(found, maps[:count])
    np.testing.assert_allclose(np.abs(agreement), 1, atol=miss)
    np.testing.assert_allclose(result.explained_variance_ratio, shares[:count], rtol=miss)
    error = np.linalg.norm(result.scores.values * np.sign(agreement) - scores[:, :count], axis=0)
    assert (error < np.sqrt(2 * miss) * np.linalg.norm(scores[:, :count], axis=0)).all()
    assert (found.max(axis=1) > -found.min(axis=1)).all()


@pytest.fixture
def streamed(monkeypatch):
    """Small data goes the way of large data, with few enough columns to need refining."""
    monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
    monkeypatch.setattr(refining, "_WIDTH", 20)
    return lambda route: monkeypatch.setattr(refining.Reader, "_route", lambda *_: route)


ANOMALIES = {
    "none": ({}, lambda x: x),
    "month": (
        {"anomaly": "month"},
        lambda x: x.groupby("time.month") - x.mean("member").groupby("time.month").mean(),
    ),
    "base period": (
        {"anomaly": "month", "base_period": ("2000", "2001")},
        lambda x: x.groupby("time.month") - x[:, :24].mean("member").groupby("time.month").mean(),
    ),
    "ensemble mean": ({"anomaly": "ensemble-mean"}, lambda x: x - x.mean("member")),
}


@pytest.mark.parametrize("route", ["memory", "rows", "columns", None])
@pytest.mark.parametrize("anomaly", ANOMALIES)
def test_every_route_gives_the_svd(request, route, anomaly):
    if route != "memory":
        request.getfixturevalue("streamed")(route)
    options, remove = ANOMALIES[anomaly]
    data = fields()
    data[1, 30] = np.nan  # an empty sample
    if anomaly == "month":
        data[:, 30] = np.nan  # in every member, so that the oracle's two means make one
    sketch = es.project(es.open_ensemble(data, **options), k=16, audit=False)
    result = es.eof(sketch, 5)
    samples = rows(remove(data.astype("f8")))
    samples = samples[np.isfinite(samples[:, 0, 0])]
    assert_exact(result, svd(samples))
    assert result.converged
    standard = (result.scores / result.scores.std("sample", ddof=1)).values
    regression = np.tensordot(standard.T, samples, 1) / (len(samples) - 1)
    np.testing.assert_allclose(result.regression, regression, atol=0.02)  # the poles too
    np.testing.assert_allclose(result.cell_mean, samples.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(eof_scores(result, data, sketch), result.scores, atol=1e-3)
    assert result.regression.units == "K" and "units" not in result.components.attrs


def test_an_anomaly_of_many_terms_costs_one_more_read(streamed, monkeypatch):
    data = fields(steps=70)
    sketch = es.project(es.open_ensemble(data, anomaly="ensemble-mean"), k=16, audit=False)
    many = es.eof(sketch, 5)
    assert_exact(many, svd(rows(data - data.astype("f8").mean("member"))))
    monkeypatch.setattr(refining, "_MOST_TERMS", 100)
    streamed("columns")
    assert es.eof(sketch, 5).reads == many.reads - 1


@pytest.mark.parametrize("chunks", [(1, 10, 13, 24), (3, 60, 4, 8), (1, 20, 5, 12)])
def test_raw_stores_and_the_count_of_reads(
    tmp_path, streamed, monkeypatch, scratch_folders, chunks
):
    from ensketch.engine.scan import Scan

    monkeypatch.setattr("ensketch.analyses.eof.GUIDING_K", 32)
    monkeypatch.setattr("ensketch.framework.admission.GUIDING_SKETCH", Share(0))
    data, seen, census = fields(), [], Scan.census
    data.to_zarr(tmp_path / "in.zarr", encoding={"tas": {"chunks": chunks}}, consolidated=False)
    monkeypatch.setattr(Scan, "census", lambda scan: seen.append(scan.tile.nbytes) or census(scan))
    result = es.eof(tmp_path / "in.zarr", 5)
    assert_exact(result, svd(rows(data)))
    assert result.reads == sum(seen) / data.nbytes <= 4
    assert scratch_folders


@pytest.mark.parametrize("route", ["rows", "columns"])
def test_on_worker_processes(streamed, client, route):
    streamed(route)
    data = fields()
    assert_exact(es.eof(es.project(data.chunk(member=1), k=16, audit=False), 5), svd(rows(data)))


def test_several_variables(streamed):
    both = xr.Dataset({"tas": fields(), "pr": fields(1)})
    sketch = es.project(es.open_ensemble(both, var=["tas", "pr"], equal_variance=False), k=16)
    result = es.eof(sketch, 4)
    joint = np.concatenate([rows(both.tas), rows(both.pr)], axis=2)
    np.testing.assert_allclose(result.explained_variance_ratio, svd(joint)[1][:4], rtol=3e-4)
    np.testing.assert_allclose(eof_scores(result, both, sketch), result.scores, atol=1e-3)
    assert set(eof_reconstruction(result)) == {"tas", "pr"}


def test_stopping_early_is_reported(streamed):
    streamed("rows")
    result = es.eof(es.project(fields(), k=4, audit=False), 12, tolerance=1e-9, max_reads=3)
    assert result.reads == 3 and not result.converged and "not converged" in result.summary


def test_new_samples_take_the_training_climatology():
    data, new = fields(), fields(5, members=1, steps=3, start="2050")
    ensemble = es.open_ensemble(data, anomaly="month")
    result = es.eof(ensemble, 4)
    anomalies = rows(new) - rows(data).reshape(-1, 12, 13, 24).mean(axis=0)[:3]
    expected = np.einsum(
        "sij,mij->sm", np.nan_to_num(anomalies * WEIGHTS), result.components.fillna(0)
    )
    np.testing.assert_allclose(eof_scores(result, new, ensemble), expected, atol=1e-3)
    with pytest.raises(es.InputError, match="other training data"):
        eof_scores(result, new, data)


def test_all_modes_rebuild_the_data():
    data = fields(members=1, steps=15)
    result = es.eof(data, 99)
    assert result.sizes["mode"] == 14
    np.testing.assert_allclose(eof_reconstruction(result).tas, rows(data), atol=1e-3)
    scores, _, maps = svd(rows(data))
    two = (eof_reconstruction(result, [1, 2]).tas - result.cell_mean).fillna(0) * WEIGHTS
    np.testing.assert_allclose(two.values.reshape(15, -1), scores[:, :2] @ maps[:2], atol=1e-4)
    with pytest.raises(es.InputError, match="among 1 to 14"):
        eof_reconstruction(result, 0)


@pytest.mark.parametrize("refine", [True, False])
def test_the_last_mode_is_not_separated_from_a_twin_beyond_it(refine):
    series = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 4)))[0]
    assert list(es.eof(series * [9, 4, 3.99, 1], 2, refine=refine).separated) == [True, False]
    assert list(es.eof(series * [9, 4, 2, 1], 2, refine=refine).separated) == [True, True]


def test_the_unrefined_form_is_the_papers():
    data = fields()
    sketch = es.project(data, k=30)
    result = es.eof(sketch, 3, refine=False)
    p = sketch.projection.values.astype("f8")
    u = np.linalg.svd(p - p.mean(axis=0), full_matrices=False)[0][:, :4]
    maps = u.T @ np.nan_to_num(rows(data) * WEIGHTS).reshape(len(u), -1)
    maps = maps[np.argsort(-np.linalg.norm(maps, axis=1))[:3]]
    found = result.components.fillna(0).values.reshape(3, -1)
    np.testing.assert_allclose(np.abs(np.vecdot(found, maps)), np.linalg.norm(maps, axis=1), 1e-5)
    np.testing.assert_allclose(eof_scores(result, data, sketch), result.scores, atol=1e-2)
    assert result.reads == 1 and "not refined" in result.summary
    with pytest.raises(es.InputError, match="another sketch"):
        eof_scores(result, data, es.project(data, k=30, seed=1))


def test_a_source_that_moves_goes_or_changes(tmp_path):
    data, store = fields(), tmp_path / "sketch.zarr"
    data.to_netcdf(tmp_path / "a.nc")
    es.project(tmp_path / "a.nc", k=100, store=store)
    shutil.move(tmp_path / "a.nc", tmp_path / "b.nc")
    alone = es.eof(store, 3)
    assert "sketch alone" in alone.summary and "components" not in alone and alone.reads == 0
    assert abs(np.corrcoef(alone.scores[:, 0], svd(rows(data))[0][:, 0])[0, 1]) > 0.99
    moved = es.eof(store, 3, source=tmp_path / "b.nc")
    assert_exact(moved, svd(rows(data)), 1e-6)
    xr.testing.assert_equal(es.open_sketch(store).load("eof").components, moved.components)
    data[2, 50, 8, 8] += 1
    data.to_netcdf(tmp_path / "a.nc")
    with pytest.raises(es.InputError, match="changed"):
        es.eof(store, 3)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(("third", "separated"), [(2.99, False), (1, True)])
def test_the_last_mode_is_judged_against_the_next(refine, third, separated):
    noise = np.random.default_rng(0).standard_normal((400, 4))
    data = np.linalg.qr(noise - noise.mean(axis=0))[0] * [9, 3, third, 0.5]
    result = es.eof(data, 2, refine=refine)
    assert result.separated.values.tolist() == [True, separated]
    assert result.summary.endswith("below 0.0001%.") == refine


def test_agrees_with_xeofs_and_eofs():
    from eofs.standard import Eof
    from xeofs.single import EOF

    data = fields(members=1, steps=80)[0, :, 1:-1].astype("f8").drop_vars("member")
    result = es.eof(es.project(data, k=20), 5)
    peer = Eof(data.values, weights=WEIGHTS[1:-1])
    np.testing.assert_allclose(result.explained_variance, peer.eigenvalues(5), rtol=1e-5)
    np.testing.assert_allclose(result.north_error, peer.northTest(5, vfscaled=True), rtol=1e-5)
    covariance = peer.eofsAsCovariance(5)
    np.testing.assert_allclose(abs(result.regression), abs(covariance), atol=1e-4)
    model = EOF(5, use_coslat=True, solver="full").fit(data, "time")
    np.testing.assert_allclose(
        result.explained_variance_ratio, model.explained_variance_ratio(), 1e-6
    )
    np.testing.assert_allclose(result.components, model.components(), atol=1e-5)  # signs too
    np.testing.assert_allclose(result.scores.T, model.scores(), atol=1e-4)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (np.ones((20, 5)), {}, "does not vary"),
        (np.ones((20, 5)), {"refine": False}, "does not vary"),
        (np.ones((1, 5)), {}, "at least 2 samples"),
        (np.eye(5), {"n_modes": 0}, "n_modes must be"),
        (np.eye(5), {"tolerance": 0}, "tolerance must"),
        (np.eye(5), {"tolerance": None}, "tolerance must"),
    ],
)
def test_bad_input(data, keywords, message):
    with pytest.raises(es.InputError, match=message):
        es.eof(data, **keywords)


@pytest.mark.parametrize(
    ("files", "variable", "percent"),
    [
        ("geocat/TREFHT*", "TREFHT", [15.0119, 9.8955, 7.3874, 5.6081, 4.2612]),
        ("geocat/b003_TS*", "TS", [86.517, 5.077, 1.762]),
        ("geocat/hgt.nc", "HGT", [19.944, 13.037, 10.364]),
        ("geocat/Tstorm.cdf", "t", [33.963, 19.398, 15.053]),
        ("xclim/BCCAQ*", "tg_mean", [99.711, 0.169, 0.070]),
        ("xclim/sic_*", "siconc", [72.300, 9.270, 6.310]),
        ("climpred/*.nc", "SST", [95.625, 3.383, 0.691]),
    ],
)
@pytest.mark.parametrize("small", [True, False])
def test_real_files(real_data, monkeypatch, files, variable, percent, small):
    if not small:
        monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
    sketch = es.project(es.open_ensemble(str(real_data / files), var=variable), k=82, audit=False)
    result = es.eof(sketch, len(percent))
    np.testing.assert_allclose(100 * result.explained_variance_ratio, percent, atol=0.002)
