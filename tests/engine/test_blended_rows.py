"""Passes over some rows of X, or over more, where the rows are means on another grid."""

import numpy as np

import ensketch as es
from climate import exactly, temperatures
from ensketch.engine.submatrix import around, followed_by
from ensketch.engine.sweep import read_whole


def test_some_rows_and_further_rows_of_a_blended_matrix():
    data, plain = temperatures(2, 36, (9, 10)), temperatures(1, 2, (4, 8), seed=1)
    means = es.open_ensemble(data, average="season", grid=45).matrix
    both = followed_by(means, es.open_ensemble(plain).matrix)
    expected = np.r_[read_whole(means), plain.values.reshape(2, -1)]
    np.testing.assert_allclose(read_whole(both), expected, rtol=1e-6)
    part, rows = around(both, np.arange(len(expected)) % 5 == 3)
    assert rows.tolist() == [3, 8, 13, 18, 23]
    np.testing.assert_allclose(read_whole(part), expected[rows], rtol=1e-6)


def test_analogues_of_means_have_their_exact_distances():
    data, new = temperatures(2, 60, (9, 10)), temperatures(1, 12, (7, 11), seed=1)
    steps = {"average": "season", "grid": 30}
    found = es.analogues(es.project(es.open_ensemble(data, **steps), k=30), new, n=2)
    expected = es.analogues(exactly(data, **steps), new, n=2)
    np.testing.assert_allclose(found["distance"], expected["distance"], rtol=1e-4)
