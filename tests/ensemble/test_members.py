"""Which files are one run, in which version, and under which label."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import exactly, temperatures
from ensketch.ensemble.members import WITH_FOLDERS, member_labels
from ensketch.ensemble.times import MONTH, Clock
from ensketch_storage.location import Location
from ensketch_storage.source import Source


def cmip6(experiment, variant="r1i1p1f1", model="M", **more):
    return {"source_id": model, "experiment_id": experiment, "variant_label": variant, **more}


def cmip5(physics):
    numbers = {"realization": 1, "initialization_method": 1, "physics_version": physics}
    return {"model_id": "M", "experiment_id": "historical", **numbers}


def named(experiment, variant="r1i1p1f1"):
    return f"tas_Amon_M_{experiment}_{variant}_gn_{{0}}01-{{1}}12"


# Each file is (name, first year, last year, its label[, attributes]).
RULES = {
    "years are not members": [("tas_{0}", 2000, 2000, "0"), ("tas_{0}", 2005, 2005, "0")],
    "the same times are": [("tas_2000", 2000, 2009, "2000"), ("tas_2001", 2000, 2009, "2001")],
    "so are starts that overlap": [("fc_{0}", 2000, 2009, "2000"), ("fc_{0}", 2001, 2010, "2001")],
    "a word that follows on": [("a", 2000, 2004, "0"), ("b", 2005, 2009, "0")],
    "a word after a gap": [("a", 2000, 2004, "a"), ("b", 2006, 2009, "b")],
    "a word like a member": [("r1", 2000, 2004, "r1"), ("r2", 2005, 2009, "r2")],
    "a number after 'member'": [("member_1", 2000, 2004, "1"), ("member_2", 2005, 2009, "2")],
    "a folder that is not needed": [("tas_r1", 2000, 2004, "r1"), ("new/tas_r4", 2000, 2004, "r4")],
    "a folder that is": [("a/tas_r1", 2000, 2004, "a"), ("b/tas_r1", 2000, 2004, "b")],
    "a folder of later times and a new member": [
        *[("old/tas_r1", 2000, 2004, "r1"), ("old/tas_r2", 2000, 2004, "r2")],
        *[("new/tas_r1", 2005, 2009, "r1"), ("new/tas_r3", 2000, 2009, "r3")],
    ],
    "a subfolder of later times and a new member": [
        *[("tas_a_{0}", 2000, 2004, "a"), ("tas_b_{0}", 2000, 2004, "b")],
        *[("new/tas_a_{0}", 2005, 2009, "a"), ("new/tas_c", 2000, 2009, "c")],
    ],
    "a folder for each model": [("M/x", 2000, 2004, "M/x"), ("N/y", 2000, 2004, "N/y")],
    "a folder of models": [
        *[("old/M", 2000, 2004, "M"), ("old/N", 2000, 2004, "N"), ("new/O", 2000, 2004, "O")]
    ],
    "a folder for each case": [
        ("c.01/c.01.h0", 2000, 2004, "01"),
        ("c.02/c.02.h0", 2000, 2004, "02"),
    ],
    "a run in far folders": [("a/b/{0}", 2000, 2004, "0"), ("c/d/{0}", 2005, 2009, "0")],
    "a scenario in another folder": [("a/hist_r1", 2000, 2004, "0"), ("b/ssp_r1", 2005, 2009, "0")],
    "folders and names apart": [("M/hist", 2000, 2004, "M/hist"), ("N/ssp", 2005, 2009, "N/ssp")],
    "a folder after a gap": [("M/r1", 2000, 2004, "M"), ("N/r1", 2008, 2009, "N")],
    "a word that tells members elsewhere": [
        *[("x_a", 2000, 2009, "x_a"), ("x_b", 2000, 2009, "x_b")],
        *[("y_a", 2000, 2004, "y_a"), ("y_b", 2005, 2009, "y_b")],
    ],
    "a member that lacks its second stretch": [
        *[("a_hist", 2000, 2004, "a"), ("a_ssp", 2005, 2009, "a"), ("b_hist", 2000, 2004, "b")]
    ],
    "a member that lacks a file": [
        *[("a_x", 2000, 2001, "a"), ("a_y", 2002, 2003, "a"), ("a_z", 2004, 2005, "a")],
        *[("b_x", 2000, 2001, "b"), ("b_z", 2004, 2005, "b")],
    ],
    "two words about time": [
        *[("hist_part1", 2000, 2001, "0"), ("hist_part2", 2002, 2003, "0")],
        *[("ssp_part1", 2004, 2005, "0"), ("ssp_part2", 2006, 2007, "0")],
    ],
    "a scenario that overlaps its history": [
        (named("historical"), 2000, 2009, "r1i1p1f1"),
        (named("historical"), 2010, 2016, "r1i1p1f1"),
        (named("ssp245"), 2015, 2019, "r1i1p1f1"),
    ],
    "a scenario within its history": [("hist", 2000, 2020, "0"), ("rcp85", 2015, 2016, "0")],
    "another experiment within it": [
        (named("historical"), 1950, 2014, "historical"),
        (named("amip"), 1979, 2014, "amip"),
    ],
    "two scenarios": [
        (named("historical"), 2000, 2014, "historical"),
        (named("ssp245"), 2015, 2019, "ssp245"),
        (named("ssp585"), 2015, 2019, "ssp585"),
    ],
    "attributes join what names would not": [
        ("run1", 2000, 2004, "r1i1p1f1", cmip6("historical")),
        ("run1_copy", 2000, 2004, "r1i1p1f1", cmip6("historical")),
        ("run2", 2010, 2016, "r1i1p1f1", cmip6("historical")),
        ("later/on", 2015, 2019, "r1i1p1f1", cmip6("ssp245")),
    ],
    "attributes part what names would join": [
        ("a", 2000, 2004, "r1i1p1", cmip5(1)),
        ("b", 2005, 2009, "r1i1p2", cmip5(2)),
    ],
    "attributes give the labels": [
        ("a", 2000, 2004, "M_r1i1p1f1", cmip6("historical")),
        ("b", 2000, 2004, "N_r2i1p1f1", cmip6("historical", "r2i1p1f1", "N")),
    ],
    "hindcasts": [
        ("a", 2000, 2004, "s1999-r1", cmip6("dcppA", "r1", sub_experiment_id="s1999")),
        ("b", 2005, 2009, "s2004-r1", cmip6("dcppA", "r1", sub_experiment_id="s2004")),
    ],
    "attributes copied between members": [
        ("member_1", 2000, 2004, "1", cmip6("historical")),
        ("member_2", 2000, 2004, "2", cmip6("historical")),
    ],
    "incomplete attributes still part": [
        ("a", 2000, 2004, "a", {"realization": 1}),
        ("b", 2005, 2009, "b", {"realization": 2}),
    ],
}


@pytest.mark.parametrize("rule", RULES)
def test_rules(rule):
    for files in (RULES[rule], RULES[rule][::-1]):
        sources, clocks = [], []
        for name, first, last, _, *attrs in files:
            place = Location.of(f"/data/{name.format(first, last)}.nc")
            sources.append(Source(str(place), {}, dict(*attrs), place))
            clocks.append(Clock(np.arange(12 * first, 12 * last + 12) * MONTH, "noleap"))
        assert member_labels(sources, clocks, "tas", None) == [file[3] for file in files]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def constant(value, steps=3, name="tas", **dates):
    return (
        xr.full_like(temperatures(1, steps, (2, 3), **dates)[0], value)
        .drop_vars("member")
        .rename(name)
    )


def write(path, data, **attrs):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data.to_dataset().assign_attrs(attrs).to_netcdf(path)


def by_member(source, **options):
    projection = exactly(source, weights=None, **options).projection
    return dict(zip(projection["member"].values.tolist(), projection.values[:, -1], strict=True))


def test_the_order_of_members_in_folders_now_and_in_format_1():
    write("tas_r1.nc", constant(1))
    write("new/tas_r4.nc", constant(4))
    assert list(by_member(".").items()) == [("r1", 1), ("r4", 4)]
    assert list(by_member(".", members=WITH_FOLDERS).items()) == [("new_r4", 4), ("r1", 1)]


def test_objects_with_inherited_attributes():
    def run(*args, **dates):
        return constant(*args, **dates).to_dataset().assign_attrs(cmip6("historical"))

    assert by_member([run(1), run(2)]) == {"0": 1, "1": 2}
    assert by_member([run(1), run(2, start="2010")]) == {"r1i1p1f1": 2}


def test_labels_follow_the_callers_order():
    write("warm.nc", constant(1))
    for year in ("2000", "2001"):
        write(f"cold/{year}.nc", constant(2, start=year))
    expected = {"w": 1, "c": 2, "o": 3}
    for cold in ("cold", "cold/*.nc"):
        for labels in ("owc", "owcc"):
            assert by_member([constant(3), "warm.nc", cold], members=list(labels)) == expected
    with pytest.raises(es.InputError, match="2 labels for 4 sources"):
        es.open_ensemble([constant(3), "warm.nc", "cold"], members=["a", "b"])
    with pytest.raises(es.InputError, match="given twice, as a and as b"):
        es.open_ensemble(["warm.nc", "warm.nc"], members=["a", "b"])


@pytest.mark.parametrize("pr_files", [1, 2])
def test_a_store_finds_its_labels_again(pr_files):
    for folder, value in [("warm", 1), ("cold", 2)]:
        write(f"{folder}/tas.nc", constant(-value, 4))
        for at, steps in enumerate(np.split(np.arange(4), pr_files)):
            write(f"{folder}/pr_{at}.nc", constant(value, 4, "pr")[steps])
    options = {"var": "tas,pr", "members": ["w", "c"], "equal_variance": False}
    assert by_member(["warm", "cold"], **options) == {"w": 1, "c": 2}
    es.project(es.open_ensemble(["warm", "cold"], **options), k=4, store="out")
    for source in (None, ["warm", "cold"], "*/*.nc"):
        assert es.audit("out", source=source, pairs=5)["true"].max() > 0  # a pass checks the rows
    with pytest.raises(es.InputError, match=json.dumps("c")):
        es.project(es.open_ensemble(["cold", "warm"], **options), k=4, store="out")


@pytest.mark.parametrize(
    ("old", "new", "attrs"),
    [
        ("v20190101/tas_{}.nc", "v20200101/tas_{}.nc", {}),
        ("v2/tas/tas_Amon_M_x_r1i1p1_{}.nc", "v10/tas/tas_Amon_M_x_r1i1p1_{}.nc", {}),
        ("v20190101/tas_{}.nc", "latest/tas_{}.nc", {}),
        ("v20190101/{0[3]}a.nc", "v20200101/tas.nc", {}),
        ("a{}.nc", "b{}.nc", cmip6("historical")),
    ],
)
def test_only_the_newest_version_is_read(old, new, attrs):
    for year in ("2000", "2001"):
        write(old.format(year), constant(1, 12, start=year), version="v20190101", **attrs)
    write(new.format(2000), constant(2, 18), version="v20200101", **attrs)
    for members in (None, "nc$", ["one"]):
        sketch = exactly(".", weights=None, members=members)
        np.testing.assert_array_equal(sketch.projection, np.full((18, 6), 2))
    assert len(es.open_ensemble(".").skipped) == 2
    assert len(sketch.transform(".")) == 18


def test_versions_can_be_members_or_be_joined_on_request():
    write("v20190101/tas.nc", constant(1))
    write("v20200101/tas.nc", constant(2))
    assert by_member(".", members=r"v\d{8}") == {"v20190101": 1, "v20200101": 2}
    write("v20200101/tas.nc", constant(2, start="2000-04"))
    with pytest.raises(es.InputError, match=r"different versions.*members="):
        es.open_ensemble(".")
    assert es.open_ensemble(".", members=["run"]).n_samples == 6


@pytest.mark.parametrize(
    ("first", "second", "mixed"),
    [("MS", "D", True), ("6h", "3h", True), ("YS", "MS", True), ("MS", "30D", False)],
)
@pytest.mark.parametrize("one_step_each", [False, True])
def test_frequencies(first, second, mixed, one_step_each):
    for member, step in enumerate([first, second]):
        run = constant(member, freq=step)
        for at, steps in enumerate(np.split(np.arange(3), 3 if one_step_each else 1)):
            write(f"r{member}_part{at}.nc", run[steps])
    if mixed:
        with pytest.raises(es.InputError, match=r"frequencies differ: .*r1_part0.*r0_part0"):
            es.open_ensemble(".")
    else:
        assert es.open_ensemble(".").n_samples == 6


def test_a_stated_frequency_counts_only_without_times():
    write("r1.nc", constant(1), frequency="mon")
    write("r2.nc", constant(2), frequency="day")
    assert es.open_ensemble(".").n_samples == 6
    write("r2.nc", constant(2, 1), frequency="day")
    with pytest.raises(es.InputError, match="frequencies differ"):
        es.open_ensemble(".")
