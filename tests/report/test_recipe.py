"""The recipe is taken from the page as a reader would take it, and run."""

import html
import os
import re
import subprocess
from functools import partial

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import temperatures
from ensketch.cli.app import main

AWKWARD = """it's "$(touch made)" `x` <b>; &amp;.nc"""
OPENINGS = [
    {},
    {"anomaly": "month,trend", "base_period": (2000, 2001), "standardize": True, "weights": None},
    {"sel": {"lat": slice(-50, 50), "member": ["a"]}, "season": "JJA", "missing": -1.5},
    {"fill_value": [-999, 1e20], "units": "degC", "grid": 45, "equal_variance": False},
]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ensketch.figures.sheet.Sheet.png", lambda figure: b"")  # for speed
    temperatures().assign_coords(member=["a", "b"]).to_netcdf(AWKWARD)


def recipe(sketch, name):
    page = es.report(sketch).read_text(encoding="utf-8")
    found = re.search(f'<pre id="{name}">(.*?)</pre>', page, re.DOTALL)
    return found and html.unescape(found[1])


def by_python(sketch, **blanks):
    exec(recipe(sketch, "python"), blanks)
    return blanks["sketch"]


def by_shell(sketch, **blanks):
    """A real shell reads the words, and the commands then run in this process."""
    script = 'ensketch() { printf "%s\\0" "$@"; echo; }\n' + recipe(sketch, "commands")
    told = subprocess.check_output(["sh", "-c", script], text=True, env=os.environ | blanks)
    assert {main(line.split("\0")[:-1]) for line in told.splitlines()} == {0}
    return es.open_sketch("again.zarr")


def assert_same(again, sketch):
    assert again.identity == sketch.identity and again.recipe.choices == sketch.recipe.choices
    np.testing.assert_array_equal(again.projection, sketch.projection)


@pytest.mark.parametrize("run", [by_python, by_shell])
@pytest.mark.parametrize("opening", OPENINGS)
def test_the_recipe_gives_the_same_sketch(run, opening):
    sketch = es.project(es.open_ensemble(AWKWARD, **opening), k=7, kind="gaussian", seed=3)
    assert_same(run(sketch), sketch)


@pytest.mark.parametrize("run", [by_python, by_shell])
def test_the_recipe_gives_the_same_results(run):
    sketch = es.project(AWKWARD, k=12)
    es.eof(sketch, 2, refine=False, max_reads=5)  # the command refuses a flag without effect
    es.analogues(sketch, 3, n=2)
    es.audit(sketch, "all")
    again = run(sketch)
    assert set(again.results) == set(sketch.results)
    for name in sketch.results:
        xr.testing.assert_allclose(again.load(name), sketch.load(name))


@pytest.mark.parametrize("run", [by_python, by_shell])
def test_appends_are_made_again_and_an_older_result_is_marked(run):
    shorter = es.project(es.open_ensemble(AWKWARD, sel={"member": ["a"]}), k=9, store="s.zarr")
    es.eof(shorter, 1)
    sketch = es.append(shorter, AWKWARD, sel={"member": ["b"]})
    top = es.report(sketch).read_text(encoding="utf-8").partition("What was read")[0]
    assert "Of the shorter sketch" in top and "The first EOF explains" in top
    assert_same(run(sketch), sketch)


@pytest.mark.parametrize(
    ("query", "by", "blank"),
    [
        (["time=2001"], ["member", "time.season"], False),
        (["member=a", "time=2001-02"], "member", False),
        (["3", "-1"], ["time.month"], False),
        ([AWKWARD], "member", False),
        (slice(2, 4), {"a": "x", "b": "y"}, True),
        ({"time": slice("2000-03", "2000-04")}, {"a": 1, "b": 2}, True),
    ],
)
def test_queries_and_groups_are_given_again_or_asked_for(query, by, blank):
    sketch = es.project(AWKWARD, k=9, audit=False)
    found, apart = es.analogues(sketch, query, n=2), es.distances(sketch, by=by)
    assert (recipe(sketch, "commands") is None) == blank
    runs = [partial(by_python, QUERY=query)] if blank else [by_python, by_shell]
    for again in (run(sketch) for run in runs):
        xr.testing.assert_allclose(again.load("analogues"), found)
        xr.testing.assert_allclose(again.load("distances"), apart)


def test_a_second_input_is_asked_for():
    temperatures().assign_coords(member=["a", "b"]).to_netcdf("other.nc")
    sketch, other = es.project(AWKWARD, k=9), es.open_ensemble("other.nc", anomaly="month")
    scores = es.eof(sketch, 1)["scores"]
    slope = es.regress(sketch, other)["slope"]
    for again in (by_python(sketch, DATA=other), by_shell(sketch, DATA="other.nc --anomaly month")):
        np.testing.assert_allclose(again.load("regress")["slope"], slope, atol=1e-6)
    es.regress(scores, other, sketch=sketch)
    again = by_python(sketch, DATA=other, SCORES=scores)
    np.testing.assert_allclose(again.load("regress")["slope"], slope, atol=1e-6)


@pytest.mark.parametrize("attrs", [{}, {"standard_name": "cell_area", "units": "m2"}])
def test_weights_of_the_users_are_asked_for(attrs):
    cells = temperatures().isel(member=0, time=0, drop=True).drop_attrs(deep=False)
    cells.copy(data=1 + np.arange(cells.size).reshape(cells.shape)).rename("w").assign_attrs(
        attrs
    ).to_netcdf("w.nc")
    sketch = es.project(es.open_ensemble(AWKWARD, weights="w.nc"))
    with pytest.raises(NameError, match="WEIGHTS"):
        by_python(sketch)
    with pytest.raises(subprocess.CalledProcessError):
        by_shell(sketch)
    assert_same(by_python(sketch, WEIGHTS="w.nc"), sketch)
    assert_same(by_shell(sketch, WEIGHTS="w.nc"), sketch)


def test_data_in_memory_is_asked_for_and_labels_have_no_command():
    runs = [temperatures().isel(member=number, drop=True) for number in (0, 1)]
    sketch = es.project(es.open_ensemble(runs, members=["y", "x"]))
    assert recipe(sketch, "commands") is None
    assert_same(by_python(sketch, SOURCE=runs), sketch)
