import numpy as np
import pytest

import ensketch as es
from ensketch.engine import products
from ensketch.kernels import thin


@pytest.mark.parametrize(("dtype", "lanes"), [("f4", 16), ("f4", 8), ("f8", 8)])
def test_thin_products_are_added_to_just_their_own_places(dtype, lanes, monkeypatch):
    monkeypatch.setattr(thin, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(thin, "_FEWEST_TERMS", 0)
    monkeypatch.setattr(thin, "lanes_of", lambda _: lanes)
    calls, real = [], thin._add_product
    monkeypatch.setattr(thin, "_add_product", lambda *a, **k: calls.append(real(*a, **k)))
    rng = np.random.default_rng(0)
    shapes = [(1, 1, 1), (0, 5, 70), (3, 50, 1001), (19, 30, 64), (37, 4100, 24), (8, 2048, 33)]
    for rows, terms, columns in shapes:
        left, right, whole = (
            rng.standard_normal(shape, dtype)
            for shape in [(rows, terms), (terms, columns), (rows + 2, columns + 2)]
        )
        expected = whole.astype(float)
        expected[1:-1, 1:-1] += left.astype(float) @ right
        if left.size < right.size:
            left = np.asfortranarray(left)
        thin.add_product(whole[1:-1, 1:-1], left, right)
        np.testing.assert_allclose(whole, expected, atol=terms * 4 * np.finfo(dtype).eps)
    assert len(calls) == len(shapes)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="does not give"):
        thin.add_product(np.zeros((2, 3)), np.zeros((2, 4)), np.zeros((5, 3)))


def test_a_pass_over_large_blocks_takes_the_compiled_products(monkeypatch):
    monkeypatch.setattr(thin, "_WORTH_COMPILING", 0)
    calls, real = [], thin._add_product
    monkeypatch.setattr(thin, "_add_product", lambda *a, **k: calls.append(real(*a, **k)))
    rng = np.random.default_rng(0)
    rows, columns = 280 + rng.standard_normal((70, 333), "f4"), rng.standard_normal((333, 5), "f4")
    kept, origin = np.arange(70) != 3, rows.mean(axis=0)
    scores, images = products.across_rows(es.open_ensemble(rows).matrix, kept, origin, columns)
    centred = (rows - origin.astype(float)) * kept[:, None]
    np.testing.assert_allclose(scores, centred @ columns, atol=2e-4)
    np.testing.assert_allclose(images, centred.T @ centred @ columns, atol=1e-2)
    assert len(calls) >= 2
