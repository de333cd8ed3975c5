import json

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import ensketch as es
from climate import CountingStore, as_matrix, member_files, temperatures
from ensketch.analyses.analogues import exhaustive, pairs, ranking, shortlist
from ensketch.cli.app import main
from ensketch.engine import chosen_rows
from ensketch.engine.memory import Share
from ensketch.engine.scheduler import active_client


def weather(members=3, steps=60, grid=(16, 24), **options):
    """A few strong patterns over the noise, so that some samples are much nearer than others."""
    data, rng = temperatures(members, steps, grid, **options), np.random.default_rng(1)
    patterns = rng.standard_normal((members, steps, 4)) @ rng.standard_normal((4, np.prod(grid)))
    return data.copy(data=data.values + patterns.reshape(data.shape).astype(data.dtype))


def assert_nearest(result, data, queries=None, barred=None):
    scale = np.sqrt(np.cos(np.deg2rad(data["lat"].values)).sum() * data.sizes["lon"])
    matrix = as_matrix(data)
    distances = cdist(matrix if queries is None else as_matrix(queries), matrix) / scale
    if queries is None:
        member, step = np.divmod(np.arange(len(matrix)), data.sizes["time"])
        near = (member[:, None] == member) & (abs(step[:, None] - step) <= result.exclude)
        distances = np.where(near, np.inf, distances)[result["query_index"]]
    if barred is not None:
        distances[barred] = np.inf
    n = result.sizes["rank"]
    np.testing.assert_array_equal(result["index"], np.argsort(distances)[:, :n])
    np.testing.assert_allclose(result["distance"], np.sort(distances)[:, :n], rtol=2e-5)


@pytest.fixture(scope="module")
def data():
    return weather()


@pytest.fixture(scope="module")
def sketch(data):
    return es.project(data, k=200, audit=False)


def test_every_sample_gets_its_true_neighbours_with_their_labels(data, sketch):
    result = es.analogues(sketch, n=5)
    assert_nearest(result, data)
    assert result.exclude == 6 and result["certain"].all() and result["candidates"].mean() < 90
    assert result["distance"].units == "K" and "Every list is certain" in result.summary
    member, step = np.divmod(result["index"].values, 60)
    assert (result["member"] == data["member"].values[member]).all()
    assert (result["time"] == data["time"].values[step]).all()
    assert es.plot_analogues(result).png() and es.plot_analogues(result.isel(query=3)).png()


def test_short_lists_are_lengthened_and_small_panels_agree(monkeypatch, scratch_folders):
    noise = temperatures(2, 40, (12, 20))
    lengths, real = [], ranking.shortlist
    monkeypatch.setattr(ranking, "shortlist", lambda *a, **k: lengths.append(a[4]) or real(*a, **k))
    monkeypatch.setattr(ranking, "_FIRST_LENGTH", 1)
    monkeypatch.setattr(ranking, "_PILOTS", 80)
    monkeypatch.setattr(shortlist, "_PANEL_ROWS", 25)
    monkeypatch.setattr(chosen_rows, "_SEGMENT_VALUES", 4000)
    monkeypatch.setattr(chosen_rows, "CHOSEN_ROWS", Share(0))
    result = es.analogues(es.project(noise, k=30, audit=False), n=3, exclude=0)
    assert_nearest(result, noise)
    assert lengths == [12, 80] and scratch_folders and result["certain"].all()


@pytest.mark.parametrize("route", ["listed_squares", "exhaustive"])
def test_float32_routes_rank_near_ties_and_copies_as_float64_does(data, route, monkeypatch):
    data = data.copy(data=data.values - np.float32(280))
    data[1, :20] = data.values[0, 20:40]
    data[1, :10, 3, 3] += 2e-5  # changes a squared distance in its seventh digit or so
    home, name = (exhaustive, "_measured") if route == "exhaustive" else (pairs, route)
    ran, real = [], getattr(home, name)
    monkeypatch.setattr(home, name, lambda *a: ran.append(a[-1]) or real(*a))
    monkeypatch.setattr(pairs, "CHEAP_VALUES", 0)
    monkeypatch.setattr(ranking, "CHEAP_VALUES", 0 if route == "exhaustive" else np.inf)
    monkeypatch.setattr(ranking, "_WORTH_LISTING", 0)
    result = es.analogues(es.project(data, k=200, audit=False), n=5, exclude=0)
    assert getattr(ran[0], "chosen", ran[0]).dtype != np.float64 and result["certain"].all()
    assert result.samples_read == 180  # near ties are settled without another read
    matrix = as_matrix(data)
    distances = cdist(matrix, matrix) + np.diag(np.full(180, np.inf))
    chosen = np.take_along_axis(distances, result["index"].values, 1)
    np.testing.assert_allclose(chosen, np.sort(distances)[:, :5], rtol=1e-12)
    assert not result["distance"][70:80, 0].any()


@pytest.mark.parametrize("query", ["all", "some", "maps"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_where_the_sketch_rules_out_too_few_all_are_compared(query, on_disk, monkeypatch):
    noise = temperatures(3, 48, (12, 20))
    monkeypatch.setattr(ranking, "CHEAP_VALUES", 0)
    monkeypatch.setattr(exhaustive, "_PANEL_ROWS", 30)
    monkeypatch.setattr(exhaustive, "_COLUMNS", 70)
    monkeypatch.setattr(chosen_rows, "_SEGMENT_VALUES", 4000)
    monkeypatch.setattr(chosen_rows, "CHOSEN_ROWS", Share(0 if on_disk else 1))
    old, new = noise[:2], noise[2]
    sketch = es.project(es.open_ensemble(old, anomaly="month"), k=30, audit=False)
    asked = {"all": None, "some": [*range(90, 5, -2), 90], "maps": new}[query]
    result = es.analogues(sketch, asked, n=3)
    means = old.astype("f8").groupby("time.month").mean(["member", "time"])
    old, new = (each.groupby("time.month") - means for each in (old, new))
    assert_nearest(result, old, new if query == "maps" else None)
    assert "all 96 samples were compared" in result.summary and result["certain"].all()
    assert result.samples_read == 96 + 48 * (query == "maps")


def test_more_near_ties_than_a_list_holds_lengthen_the_exhaustive_one(monkeypatch):
    noise, rng = temperatures(2, 40, (12, 20)) - np.float32(280), np.random.default_rng(0)
    noise[1] = noise.values[1, 0] + 1e-4 * rng.standard_normal((40, 12, 20), "f4")
    monkeypatch.setattr(ranking, "CHEAP_VALUES", 0)
    result = es.analogues(es.project(noise, k=30, audit=False), n=2, exclude=0)
    assert_nearest(result, noise)
    assert "all 80 samples were compared" in result.summary and result["certain"].all()


def test_a_rough_sketch_reads_the_nearest_first_and_so_fewer_in_all(tmp_path, monkeypatch):
    data, path = weather(1, 400).assign_coords(member=[1]), tmp_path / "tas.zarr"
    data.to_zarr(path, encoding={"tas": {"chunks": (1, 1, 16, 24)}}, consolidated=False)
    sketch = es.project(path, k=40, audit=False)
    scouted = es.analogues(sketch, 7, n=3)
    assert_nearest(scouted, data)
    monkeypatch.setattr(ranking, "_SCOUTED", np.inf)
    assert scouted["certain"] and scouted.samples_read < es.analogues(sketch, 7, n=3).samples_read


def test_new_maps_get_the_sketch_s_climatology_mask_and_fills(data):
    data = data.copy()
    data[..., 2, 3], data[0, 5:9, 4, 4] = np.nan, np.nan
    old, new = data[:2], data[2, :7]
    opened = es.open_ensemble(old, anomaly="month", missing="mean")
    result = es.analogues(es.project(opened, k=150, audit=False), new, n=4, window=35)
    old = old.astype("f8").fillna(old.astype("f8").mean(["member", "time"]))
    means = old.groupby("time.month").mean(["member", "time"])
    apart = abs(np.arange(7)[:, None] - np.arange(120) % 12)
    old, new = (each.groupby("time.month") - means for each in (old, new))
    share = 1 - np.cos(np.deg2rad(data["lat"].values))[2] / (
        24 * np.cos(np.deg2rad(data["lat"].values)).sum()
    )
    result["distance"] *= np.sqrt(share)
    assert_nearest(result, old, new, (apart > 1) & (apart < 11))
    assert (result["query_time"] == data["time"].values[:7]).all()


def test_a_biased_record_finds_itself_by_its_own_climatology(data):
    sketch = es.project(es.open_ensemble(data[0], anomaly="month"), k=100, audit=False)
    result = es.analogues(sketch, data[0] + 5, n=1, own_climatology=True)
    assert result["index"].values.ravel().tolist() == list(range(60))
    assert result["distance"].max() < 1e-4


@pytest.mark.parametrize("how", [{"k": 300}, {"kind": "exact"}], ids=["projected", "exact"])
def test_one_query_reads_few_chunks_and_notices_a_change_in_them(data, tmp_path, how):
    path = tmp_path / "tas.zarr"
    data = data.assign_coords(member=[1, 2, 3])
    data.to_zarr(path, encoding={"tas": {"chunks": (1, 1, 16, 24)}}, consolidated=False)
    store = CountingStore(path)
    sketch = es.project(xr.open_zarr(store, consolidated=False), audit=False, **how)
    store.reads.clear()
    result = es.analogues(sketch, {"member": 2, "time": "2001-03"}, n=3)
    assert result["query_index"] == 74
    assert_nearest(result, data)
    assert len(store.reads) == result["candidates"].item() + 1 < 40
    member, step = divmod(result["index"].values[0, 0], 60)
    region = {"member": slice(member, member + 1), "time": slice(step, step + 1)}
    changed = data.isel(region).drop_vars(data.coords).copy()
    changed[0, 0, 9, 9] += 2
    changed.to_zarr(path, region=region, consolidated=False)
    with pytest.raises(es.InputError, match="have changed since"):
        es.analogues(sketch, 74, n=3)
    with pytest.raises(es.InputError, match="have changed since"):
        es.analogues(sketch, n=3)


def test_a_list_is_not_certain_with_too_few_candidates_or_a_broken_eps(data, sketch, monkeypatch):
    true = es.analogues(sketch, n=5)["index"]
    capped = es.analogues(sketch, n=5, candidates=12)
    right = (capped["index"] == true).all("rank")
    assert 0 < capped["certain"].sum() < 180 and right[capped["certain"]].all()
    assert capped["candidates"].max() == 12
    monkeypatch.setattr(ranking, "expected_eps", lambda n, k: 0)
    broken = es.analogues(es.project(data, k=20, eps=0.05, audit=False), range(30))
    assert not broken["certain"].any() and "tolerance of 5%" in broken.summary


def test_rows_can_be_named_in_several_ways_and_maps_in_another_precision(data):
    sketch = es.project(data.astype("f8"), k=100, audit=False)
    dates = {"member": "r1", "time": slice("2000-03", "2000-04")}
    for query in (slice(2, 4), np.isin(np.arange(180), [2, 3]), dates):
        assert es.analogues(sketch, query)["query_index"].values.tolist() == [2, 3]
    assert_nearest(es.analogues(sketch, data[1, :2]), data, data[1, :2])


def test_unprojected_data_is_ranked_exactly(data):
    result = es.analogues(data, [3, -1], n=500)
    assert_nearest(result, data)
    assert result.sizes["rank"] == 170 and result["certain"].all()


def test_on_a_client_rows_for_the_driver_are_read_there_unless_lazy(
    data, tmp_path, client, monkeypatch
):
    clients, real = [], chosen_rows.sweep_tiles
    monkeypatch.setattr(
        chosen_rows, "sweep_tiles", lambda *a: clients.append(active_client()) or real(*a)
    )
    for source in (member_files(data, tmp_path), data.chunk(time=20).persist()):
        assert_nearest(es.analogues(es.project(source, k=200, audit=False), n=2), data)
    assert clients == [None, client]


def test_the_command_on_a_client_and_then_without_the_source(data, tmp_path, client, capsys):
    store = str(tmp_path / "sketch.zarr")
    es.project(member_files(data, tmp_path), k=200, store=store, audit=False)
    words = ["analogues", store, "--query", "member=r1", "time=2002", "--n", "2"]
    assert main([*words, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["certain"]) == 12
    assert_nearest(es.open_sketch(store).load("analogues"), data)
    assert "Analogues" in es.report(store, tmp_path / "report.html").read_text()
    (tmp_path / "tas_r2.nc").unlink()
    rough = es.analogues(store, 0, exclude=0)
    rows = es.open_sketch(store).projection.values
    np.testing.assert_array_equal(rough["index"][0], np.argsort(cdist(rows[:1], rows)[0])[1:11])
    assert not rough["certain"].any() and "ranking is the sketch's" in rough.summary


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"query": 180}, "rows of the sketch, from 0 to 179"),
        ({"query": []}, "empty"),
        ({"query": {"model": "a"}}, "no coordinate 'model'"),
        ({"query": {"time": 1900}}, "No sample has time=1900"),
        ({"query": np.ones((16, 24)), "window": 9}, "the query has none"),
        ({"candidates": 3}, "fewer than the n=10"),
    ],
)
def test_a_bad_query_is_refused_in_words(sketch, options, words):
    with pytest.raises(es.InputError, match=words):
        es.analogues(sketch, **options)
