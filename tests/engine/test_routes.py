import logging

import dask.array as da
import numpy as np
import pytest

import ensketch as es
from ensketch.engine.cuts import Layout
from ensketch.engine.memory import Share
from ensketch.engine.rows import held
from ensketch.engine.scan import Scan
from ensketch.linalg import refining
from ensketch.linalg.centring import Centring

VALUES = 280 + np.random.default_rng(0).standard_normal((60, 40)) * np.geomspace(5, 0.1, 40)
ROUTES = {
    "memory": "in memory",
    "rows": "whole rows",
    "columns": "whole columns",
    None: "two reads a step",
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_refinement_returns_its_own_totals_and_logs_its_route(route, monkeypatch, caplog):
    if route != "memory":
        monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
        monkeypatch.setattr(refining.Reader, "_route", lambda *_: route)
    read, census = [], Scan.census
    monkeypatch.setattr(Scan, "census", lambda scan: read.append(scan.tile.nbytes) or census(scan))
    matrix = es.open_ensemble(VALUES).matrix
    reader = refining.Reader(matrix, np.ones(40), Centring(60, np.arange(60), None))
    for _ in range(2):  # the second call owes nothing to the first
        read.clear()
        with caplog.at_level(logging.INFO, "ensketch"):
            totals = reader.refine(np.eye(60, 6), 2, 6, 1e-9, 6).totals
        assert totals.reads == sum(read) / VALUES.nbytes
        assert totals.sum_of_squares == pytest.approx(60 * VALUES.var(axis=0).sum())
        assert totals.mean == pytest.approx(VALUES.mean(axis=0))
    assert ROUTES[route] in caplog.text
    assert "60 rows a tile" in caplog.text


@pytest.mark.parametrize(
    ("share", "kind", "words"), [(1, np.ndarray, "held in memory"), (0, da.Array, "streamed")]
)
def test_the_log_tells_whether_rows_are_held(share, kind, words, caplog):
    with caplog.at_level(logging.INFO, "ensketch"):
        assert isinstance(held(da.from_array(VALUES), Share(share)), kind)
    assert f"60 rows (19.2 kB) are {words}" in caplog.text


def test_a_layout_is_stored_under_the_names_that_stores_have():
    cut = {"block_rows": 4, "box": [2, 3], "tile_rows": 8, "slabs": 5}
    record = cut | {"reads": 1, "memory": 9, "nanoseconds": 7.0}
    assert Layout.from_record(record).abreast == 5
    assert Layout.from_record(record).as_record() == record
