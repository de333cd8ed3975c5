"""Rotated EOFs against xeofs, and each member's EOFs against a loop of exact SVDs."""

import threading

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import as_matrix, temperatures
from ensketch.cli.app import main
from ensketch.engine.lockstep import in_lockstep
from ensketch.engine.memory import Share
from ensketch.linalg import refining


def regional(members=3, steps=48):
    """Four local modes whose strengths differ between members, with offsets and a masked cell."""
    data, rng = temperatures(members, steps, (10, 16)), np.random.default_rng(1)
    y, x = np.mgrid[:10, :16]
    blobs = [
        np.exp(-((y - a) ** 2 + (x - b) ** 2) / 9) for a, b in [(2, 3), (7, 5), (4, 9), (6, 13)]
    ]
    series = rng.standard_normal((members, steps, 4)) * rng.uniform(4, 12, (members, 1, 4))
    data += np.tensordot(series, blobs, 1) + rng.standard_normal((members, 1, 10, 16))
    data[..., 0, 0] = np.nan
    return data


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))


@pytest.mark.parametrize("few", [5, 0], ids=["by moments", "by cells"])
def test_varimax_is_that_of_xeofs(few, monkeypatch):
    monkeypatch.setattr("ensketch.analyses.eof.rotation._FEW_MODES", few)
    xeofs = pytest.importorskip("xeofs")
    data = regional()
    model = xeofs.single.EOF(5, use_coslat=True, solver="full")
    theirs = xeofs.single.EOFRotator(5).fit(model.fit(data.astype("f8"), ("member", "time")))
    ours = es.eof(es.project(data, k=32, audit=False), 5, rotate="varimax")
    np.testing.assert_allclose(ours["components"], theirs.components(), atol=1e-5)
    np.testing.assert_allclose(ours["explained_variance"], theirs.explained_variance(), rtol=1e-5)
    scores = theirs.scores(normalized=False).transpose("member", "time", "mode").values
    np.testing.assert_allclose(ours["scores"], scores.reshape(-1, 5), atol=1e-3)
    assert "separated" not in ours


@pytest.mark.parametrize("refine", [True, False])
def test_rotated_modes_score_and_rebuild_as_the_unrotated_do(refine):
    data = regional()
    sketch = es.project(es.open_ensemble(data, anomaly="month"), k=64, audit=False)
    plain, turned = (es.eof(sketch, 4, rotate=how, refine=refine) for how in (None, "varimax"))
    scores = es.eof_scores(turned, data, sketch)
    np.testing.assert_allclose(scores, turned["scores"], atol=2e-3)
    rebuilt = es.eof_reconstruction(turned, scores=scores)["tas"]
    np.testing.assert_allclose(rebuilt, es.eof_reconstruction(plain)["tas"], atol=2e-3)
    with pytest.raises(es.InputError, match="another rotation"):
        es.eof_reconstruction(plain, scores=scores)


def assert_members_are_exact(result, anomalies):
    pooled = np.nan_to_num(result["components"].values.reshape(3, -1))
    for name in anomalies["member"].values:
        rows = as_matrix(anomalies.sel(member=name).dropna("time", how="all"))
        _, values, axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
        own = result.sel(member=name)
        ranks = own["member_rank"].values.astype(int) - 1
        maps = np.nan_to_num(own["member_components"].values.reshape(3, -1))
        assert sorted(ranks) == [0, 1, 2]
        assert (np.abs((maps * axes[ranks]).sum(axis=1)) > 0.9995).all()
        np.testing.assert_allclose((maps * pooled).sum(axis=1), own["member_congruence"])
        shares = values[ranks] ** 2 / np.sum(values**2)
        np.testing.assert_allclose(own["member_variance_ratio"], shares, rtol=5e-4)
    assert (result["member_rank"] != result["mode"]).any(), "no mode needed matching"


@pytest.mark.parametrize("anomaly", [None, "month", "ensemble-mean"])
@pytest.mark.parametrize("route", ["held", "streamed"])
def test_ragged_members_have_their_exact_modes(request, route, anomaly):
    if route == "streamed":
        request.getfixturevalue(route)
    data = regional(4)
    data[1, :9] = np.nan
    opened = es.open_ensemble(data.chunk(member=2, time=20, lon=8), anomaly=anomaly)
    sketch = es.project(opened, k=40, audit=False)
    result, pooled = es.eof(sketch, 3, by="member"), es.eof(sketch, 3)
    data = data.astype("f8")
    if anomaly == "month":
        data = data.groupby("time.month") - data.groupby("time.month").mean(["time", "member"])
    assert_members_are_exact(result, data - data.mean("member") * (anomaly == "ensemble-mean"))
    np.testing.assert_array_equal(result["components"], pooled["components"])
    assert result.reads - pooled.reads in ([1] if route == "held" else range(2, 8))
    assert np.isnan(result["member_components"][..., 0, 0]).all()


@pytest.mark.parametrize("route", ["held", "streamed"])
def test_a_member_that_is_too_short_lacks_some_modes(request, route):
    if route == "streamed":
        request.getfixturevalue(route)
    data = regional(3)
    data[1, 3:] = data[2, 1:] = np.nan
    result = es.eof(data, 3, by="member", rotate="varimax")
    assert result["member_variance_ratio"].count("mode").values.tolist() == [3, 2, 0]


def test_members_modes_come_from_blocks_on_a_client(streamed, out_of_core, client):
    data = regional(4)
    assert_members_are_exact(es.eof(out_of_core.sketch(data, 50, k=40), 3, by="member"), data)


def test_a_read_that_fails_leaves_no_iteration_waiting():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        in_lockstep([lambda products: products(np.eye(2))] * 3, lambda _: 1 / 0)
    assert threading.active_count() <= before


def test_the_command_prints_and_reports_both_or_says_what_is_lacking(tmp_path, capsys):
    data, store = regional(), str(tmp_path / "s.zarr")
    xr.Dataset({"tas": data, "pr": data[..., :4].rename(lon="x")}).to_netcdf(tmp_path / "a.nc")
    es.project(es.open_ensemble(tmp_path / "a.nc", ["tas", "pr"]), k=32, store=store, audit=False)
    assert main(["eof", store, "--n-modes", "3", "--rotate", "varimax", "--by", "member"]) == 0
    assert "robustness  least congruence" in capsys.readouterr().out
    assert es.open_sketch(store).load("eof")["member_components_pr"].shape == (3, 3, 10, 4)
    assert "first rotated EOF" in es.report(store, tmp_path / "r.html").read_text()
    (tmp_path / "a.nc").unlink()
    with pytest.raises(es.InputError, match="source"):
        es.eof(store, rotate="varimax")
    with pytest.raises(es.InputError, match="needs members"):
        es.eof(data.isel(member=0, drop=True), by="member")


def test_members_of_several_models_keep_the_labels_of_the_sketch():
    coords = {"model": ["A", "B"], "member": ["r2", "r1"], "time": np.arange(12)}
    values = np.random.default_rng(0).standard_normal((2, 2, 12, 6))
    modes = es.eof(xr.DataArray(values, coords, (*coords, "x")), n_modes=2, by="member")
    assert modes["member"].values.tolist() == ["A/r2", "A/r1", "B/r2", "B/r1"]
    assert es.unstack(modes)["scores"].sizes == {"member": 4, "time": 12, "mode": 2}
