import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import temperatures
from ensketch.cli.app import main

MARKUP = '<script>alert(1)</script><img src=x> {{ 7*7 }} $\\frac{$ "&amp;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def exact():
    return es.project(np.random.default_rng(0).standard_normal((10, 5)))


def test_verdicts_come_first_then_figures_then_the_recipe(analysed, tmp_path):
    page = Page(es.report(analysed, tmp_path / "report.html"))
    verdicts = page.text[: page.text.index("Enlarge")]
    assert "1,199 samples of 137 values each, projected to 100" in verdicts
    assert "Samples dropped for being empty: 1 (member=r3 time=0950-06-01)" in verdicts
    assert "3 cells that never have data." in verdicts
    for summary in (analysed.load(name).attrs["summary"] for name in analysed.results):
        assert summary.partition(". ")[0] in verdicts and summary in " ".join(page.text.split())
    assert "k=100, kind='fourier', seed=0" in page.text.rpartition("Recipe")[2]
    assert page.tags.count("img") == 6
    assert all(link.startswith(("data:", "#")) for link in page.links)


def test_broken_distances_are_said_plainly(tmp_path):
    sketch = es.project(np.random.default_rng(0).standard_normal((20, 99)), eps=0.1, k=4)
    text = Page(es.report(sketch, tmp_path / "report.html")).text
    assert "Did distances hold?\nNo. " in text and "In all 190 pairs" in text


def test_an_analysis_that_found_nothing_is_folded_away(tmp_path):
    sketch = es.project(np.random.default_rng(0).standard_normal((400, 20)))
    es.regimes(sketch), es.eof(sketch, 2)
    html = es.report(sketch, tmp_path / "report.html").read_text(encoding="utf-8")
    assert '<details id="regimes">\n<summary><b>Regimes.</b> No regimes were found.<' in html
    assert html.index('<section id="eof">') < html.index("<details")


@pytest.mark.parametrize(
    ("cycle", "trend", "anomaly", "warned"),
    [
        (0, 0, None, []),
        (1, 0, None, ["seasonal cycle"]),
        (0, 1, "month", ["linear trend"]),
        (1, 1, None, ["seasonal cycle", "linear trend"]),
        (1, 1, "month,trend", []),
    ],
)
def test_a_cycle_or_trend_that_dominates_is_said_first(cycle, trend, anomaly, warned, tmp_path):
    steps, time = np.arange(240), xr.date_range("2000", periods=240, freq="MS", calendar="noleap")
    signal = cycle * 2**0.5 * np.cos(steps * np.pi / 6) + trend * (steps - 120) / steps.std()
    values = signal[:, None] + np.random.default_rng(0).standard_normal((240, 30))
    data = xr.DataArray(values, {"time": time}, ("time", "x"))
    sketch = es.project(es.open_ensemble(data, anomaly=anomaly))
    top = Page(es.report(sketch, tmp_path / "report.html")).text.partition("What was found")[0]
    found = re.findall(r"The (\w+ \w+) was not removed, and makes up about (\d+)%", top)
    assert [name for name, _ in found] == warned
    for _, share in found:
        assert int(share) == pytest.approx(100 / (1 + cycle + trend), abs=4)


def test_a_small_trend_that_shapes_the_first_eof_is_said_too(tmp_path):
    rng, time = np.random.default_rng(0), xr.date_range("1800", periods=400, freq="YS")
    values = rng.standard_normal((400, 60))
    values[:, 0] = 2 * values[:, 0] + 1.5 * (np.arange(400) - 200) / np.arange(400).std()
    sketch = es.project(xr.DataArray(values, {"time": time}, ("time", "x")))
    top = Page(es.report(sketch, tmp_path / "report.html")).text.partition("What was found")[0]
    told = re.search(r"linear trend was not .* (\d+)% of the variance. It accounts for (\d+)%", top)
    share = np.corrcoef(es.eof(sketch, 1)["scores"][:, 0], np.arange(400))[0, 1] ** 2
    assert int(told[1]) < 5 and int(told[2]) == pytest.approx(100 * share, abs=1)


@pytest.mark.parametrize(("slopes", "differ"), [((1, -1), True), ((1, 1), False), ((0, 0), False)])
def test_trends_that_differ_between_members_are_told_apart_from_offsets(slopes, differ, tmp_path):
    time = xr.date_range("1800", periods=200, freq="YS")
    values = np.random.default_rng(0).standard_normal((2, 200, 20)) + np.c_[[0, 1]][..., None]
    values += np.outer(slopes, np.linspace(-2, 2, 200))[..., None]
    sketch = es.project(xr.DataArray(values, {"time": time}, ("member", "time", "x")))
    top = Page(es.report(sketch, tmp_path / "report.html")).text.partition("What was found")[0]
    assert ("linear trend" in top, "--anomaly-by member" in top) == (any(slopes), differ)


def test_a_notebook_shows_the_path_as_a_link(exact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = es.report(exact, tmp_path / "a <b>#.html")
    assert isinstance(path, Path) and path == tmp_path / "a <b>#.html"
    assert 'href="a%20%3Cb%3E%23.html"' in path._repr_html_()
    assert "<b>" not in path._repr_html_()


def test_no_dimension_of_length_one_is_shown(tmp_path):
    sketch = es.project(temperatures().expand_dims(height=[2.0], axis=2))
    assert "height 1" in repr(sketch)
    assert "height 1" not in Page(es.report(sketch, tmp_path / "report.html")).text


def test_text_from_files_stays_text(tmp_path):
    data = temperatures().assign_attrs(long_name=MARKUP, units=MARKUP)
    data.assign_coords(member=[MARKUP, "b"]).to_netcdf(tmp_path / "<b>.nc")
    sketch = es.project(tmp_path / "<b>.nc")
    es.eof(sketch, 1)
    page = Page(es.report(sketch, tmp_path / "report.html"))
    assert page.text.count(MARKUP) == 4  # title, heading, member and units
    assert "<b>.nc" in page.text
    assert "script" not in page.tags
    assert page.tags.count("img") == 1
    (tmp_path / "table.html").write_text(sketch._repr_html_(), encoding="utf-8")
    assert Page(tmp_path / "table.html").text.count(MARKUP) == 2  # and so in a notebook


def test_only_an_earlier_report_is_replaced(exact, tmp_path):
    path = es.report(exact, tmp_path / "report.html")
    assert "No analysis" in path.read_text()
    es.correlation_dimension(exact)
    assert "No analysis" not in es.report(exact, path).read_text()

    path.write_text("my thesis")
    for place in (path, tmp_path, tmp_path / "absent/report.html"):
        with pytest.raises(es.InputError):
            es.report(exact, place)
    assert path.read_text() == "my thesis"


def test_the_command_writes_the_page_and_refuses_what_is_no_sketch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    es.project(temperatures(), store="tas.zarr")
    assert main(["report", "tas.zarr", "--json"]) == 0
    assert "48 samples" in (tmp_path / json.loads(capsys.readouterr().out)["report"]).read_text()
    assert main(["report", "absent.zarr"]) == 2
