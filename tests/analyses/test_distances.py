import json
from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import ensketch as es
from climate import member_files, temperatures
from ensketch.analyses.representatives import medoids
from ensketch.cli.app import main
from ensketch.engine import chosen_rows
from ensketch.engine.memory import Share

FAMILIES = [0, 0, 0, 1, 1, 2]


@pytest.fixture(scope="module")
def data():
    """Six members in three families, each family with a bias of its own."""
    biases = np.random.default_rng(3).standard_normal((3, 1, 10, 16)).astype("f4")
    data = temperatures(6, 24, (10, 16))
    return data.copy(data=data.values + biases[FAMILIES])


def rms_apart(fields, dim="member"):
    differences = fields.rename({dim: "group"}) - fields.rename({dim: "other"})
    rest = set(differences.dims) - {"group", "other"}
    means = (differences**2).weighted(np.cos(np.deg2rad(fields["lat"]))).mean(rest)
    return np.sqrt(means).transpose("group", "other")


@pytest.mark.parametrize("of", ["mean", "series"])
def test_distances_are_exact_with_anomalies_a_mask_and_a_short_member(data, of, monkeypatch):
    monkeypatch.setattr(chosen_rows, "CHOSEN_ROWS", Share(0))
    data = data.copy()
    data[..., 3, 4:9], data[2, :5] = np.nan, np.nan
    sketch = es.project(es.open_ensemble(data, anomaly="month"), k=60, audit=False)
    exact = data.astype("f8").groupby("time.month")
    exact = exact - exact.mean(["member", "time"])
    expected = rms_apart(exact.mean("time") if of == "mean" else exact)
    result = es.distances(sketch, of=of)
    np.testing.assert_allclose(result["distance"], expected, rtol=1e-5)
    assert result["distance"].units == "K" and "cover different times" in result.summary
    rough = es.distances(sketch, of=of, maps=False)
    np.testing.assert_allclose(rough["distance"], expected, rtol=0.3)
    assert "are the sketch's" in rough.summary and not rough["distance"].equals(result["distance"])


def test_groups_by_dict_by_season_and_by_members_of_several_models(data):
    families = dict(zip(data["member"].values, FAMILIES, strict=True))
    means = data.astype("f8").groupby(xr.DataArray(FAMILIES, dims="member", name="family")).mean()
    found = es.distances(data, by=families, of="series")["distance"]
    np.testing.assert_allclose(found, rms_apart(means, "family"), rtol=1e-5)
    seasons = rms_apart(data.astype("f8").groupby("time.season").mean(["member", "time"]), "season")
    found = es.distances(data, by="time.season")["distance"]
    np.testing.assert_allclose(found, seasons.reindex_like(found), rtol=1e-4)
    models = xr.concat([data[:2], data[4:].assign_coords(member=["r1", "r2"])], "model")
    models["model"] = ["A", "B"]
    assert es.distances(models)["group"].values.tolist() == ["A/r1", "A/r2", "B/r1", "B/r2"]
    assert es.distances(models, by="model").summary.startswith("The mean states of A and B differ")


def test_the_halves_tell_families_from_noise(data):
    result = es.distances(data)
    assert result["nearest"].sel(group="r4") == "r5" and "is robust" in result.summary
    noise = temperatures(12, 24, (10, 16))
    assert "should not be leant on" in es.distances(noise).summary
    assert "not clearly better than chance" in es.representatives(noise, 3).summary


def test_one_representative_is_picked_from_each_family(data):
    result = es.representatives(data, 3)
    assert [FAMILIES[int(name[1]) - 1] for name in result["chosen"].values] == [0, 1, 2]
    np.testing.assert_allclose(result["weight"], [3 / 6, 2 / 6, 1 / 6])
    assert result["held_out_skill"] > 0.7
    assert es.representatives(data, 9).sizes["rank"] == 6


def test_the_search_finds_what_trying_every_choice_does(monkeypatch):
    monkeypatch.setattr(medoids, "_MOST_LOOKUPS", 0)
    for points in np.random.default_rng(0).standard_normal((5, 16, 3)):
        table = cdist(points, points)
        least = min(table[list(pick)].min(axis=0).mean() for pick in combinations(range(16), 4))
        assert table[medoids.medoids(table, 4)].min(axis=0).mean() == pytest.approx(least)


def test_the_commands_and_the_report_on_a_client(data, tmp_path, client, capsys):
    store = str(tmp_path / "sketch.zarr")
    es.project(member_files(data, tmp_path), k=60, store=store, audit=False)
    assert main(["distances", store, "--by", "member", "--of", "series", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["distance"]
    np.testing.assert_allclose(found, rms_apart(data.astype("f8")), rtol=1e-5)
    assert main(["distances", store]) == main(["representatives", store, "--n", "3"]) == 0
    assert "stands for" in capsys.readouterr().out
    page = es.report(store, tmp_path / "report.html").read_text()
    assert "Distances between groups" in page and "best represented by" in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "model"}, "no coordinate 'model'"),
        ({"by": {"r1": "a"}}, "no group for the member 'r2'"),
        ({"by": np.zeros(144)}, "needs at least 2"),
        ({"by": 3}, "a label for each of the 144 samples"),
        ({"by": "time.year", "of": "series"}, "2000 and 2001 share no time"),
    ],
)
def test_groups_that_cannot_be_compared_are_refused(data, options, words):
    with pytest.raises(es.InputError, match=words):
        es.distances(data, **options)
