"""R is part of the store format: these answers must never change."""

import cmath
from itertools import count
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ensketch.kernels import dense
from ensketch.kernels.operators import KINDS, random_kernel


def philox(seed, stream, step):
    """Philox-4x64-10 (Salmon et al. 2011) in plain integers, as docs/store.md uses it."""
    x, key = [step + 1, 0, 0, stream], [seed, 0]
    for _ in range(10):
        a, b = divmod(0xD2E7470EE14C6C93 * x[0], 2**64), divmod(0xCA5A826395121157 * x[2], 2**64)
        x = [b[0] ^ x[1] ^ key[0], b[1], a[0] ^ x[3] ^ key[1], a[1]]
        key = [(key[0] + 0x9E3779B97F4A7C15) % 2**64, (key[1] + 0xBB67AE8584CAA73B) % 2**64]
    return sum(word << 64 * place for place, word in enumerate(x))


def draw(seed, stream, bits, number):
    step, place = divmod(number * bits, 256)
    return philox(seed, stream, step) >> place & (2**bits - 1)


def documented_row(kind, k, seed, j):
    if kind == "rademacher":
        return np.array([1 - 2 * draw(seed, 3, 1, j * k + c) for c in range(k)]) / k**0.5
    if kind != "fourier":
        shares = [(draw(seed, 2, 16, j * k + c) + 0.5) / 2**16 for c in range(k)]
        row = np.array([round(NormalDist().inv_cdf(p) * 2**20) / 2**20 for p in shares])
        return row / (k**0.5 if kind == "gaussian" else np.linalg.norm(row))
    h = (k + 1) // 2
    length = next(m for m in count(h) if 30**20 % m == 0)
    block, position = divmod(j, 2 * length)
    row = []
    for f in range(h):
        z = (1 - 2 * draw(seed, 0, 1, j)) * 1j ** (position % 2 + draw(seed, 1, 2, block * h + f))
        z *= cmath.exp(-2j * cmath.pi * (position // 2) * f / length) * (2 / k) ** 0.5
        row += [z.real, z.imag]
    return np.array([(row[0] + row[1]) / 2**0.5, *row[2:]] if k % 2 else row)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "seed", "j"), [(1, 0, 0), (14, 1, 37), (37, 2**64 - 1, 10**11)])
def test_rows_follow_the_documented_format(kind, k, seed, j):
    row = random_kernel(kind, k, seed).rows(j, j + 1)[0]
    np.testing.assert_allclose(row, documented_row(kind, k, seed, j), rtol=0, atol=1e-13)


KNOWN = {
    "fourier": [0.041296505661, -0.044699015627, -39.288758842032],
    "gaussian": [0.030540948133, -0.000121505475, -47.9577396806],
    "unit-gaussian": [0.030837626683, -0.000122685794, -47.313877874464],
    "rademacher": [0.031606977062, -0.031606977062, -0.047234143516],
}


@pytest.mark.parametrize("kind", KINDS)
def test_known_answers(kind):
    rule = random_kernel(kind, 1001, 7)
    weights = np.outer(np.cos(np.arange(3000)), np.sin(np.arange(1001)))
    found = [*rule.rows(123_456, 123_457)[0, [1, -1]], (rule.rows(0, 3000) * weights).sum()]
    np.testing.assert_allclose(found, KNOWN[kind], rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-14)])
@given(st.integers(1, 300), st.integers(0, 5000), st.integers(1, 700), st.integers(1, 9))
def test_applying_equals_the_rows(kind, dtype, tolerance, k, start, width, n):
    rng = np.random.default_rng(k)
    values, weights = rng.standard_normal((n, width)).astype(dtype), rng.random(width, dtype)
    rule = random_kernel(kind, k, 3)
    expected = 1 + (values.astype("f8") * weights) @ rule.rows(0, start + width)[start:]
    out = np.ones((n, k), dtype)
    rule.bind(start, weights)(values, out)
    assert np.linalg.norm(out - expected) <= tolerance * (np.linalg.norm(expected) + width**0.5)


@pytest.mark.parametrize("kind", ["fourier", "unit-gaussian", "rademacher"])
@pytest.mark.parametrize("k", [1, 2, 7, 26, 257])
def test_rows_have_unit_length(kind, k):
    np.testing.assert_allclose(np.linalg.norm(random_kernel(kind, k, 0).rows(0, 600), axis=1), 1)


def test_gaussian_entries_are_normal():
    entries = random_kernel("gaussian", 100, 0).rows(0, 2000).ravel() * 10
    assert stats.kstest(entries, "norm").pvalue > 0.01


@pytest.mark.parametrize("k", [256, 251])
@pytest.mark.parametrize("shape", ["comb", "two spikes", "run", "striped runs"])
def test_fourier_errors_are_no_wider_than_gaussian_ones(k, shape):
    """Combs with a tooth at the same place in every block are the hardest input for it."""
    x = np.zeros((1, 256 * 40))
    places = {
        "comb": np.s_[::256],
        "two spikes": [0, 512],
        "run": np.s_[250:262],
        "striped runs": np.arange(x.size) % 256 < 4,
    }
    x[0, places[shape]] = 1
    errors = []
    for seed in range(400):
        out = np.zeros((1, k))
        random_kernel("fourier", k, seed).bind(0, np.ones(x.size))(x.copy(), out)
        errors.append((out**2).sum() / (x**2).sum() - 1)
    assert abs(np.mean(errors)) < 0.015
    assert np.var(errors) < 1.2 * 2 / k


def test_a_large_dense_product_is_cut_so_that_it_can_be_stopped(monkeypatch):
    kernel, steps = random_kernel("gaussian", 50, 0), []
    monkeypatch.setattr(dense, "_PRODUCT_TERMS", 20_000)
    monkeypatch.setattr(dense, "_LEAST_WIDTH", 8)
    monkeypatch.setattr(dense, "pulse", steps.append)
    values, out = np.random.default_rng(0).standard_normal((30, 40)), np.ones((30, 50))
    kernel.bind(7, np.ones(40))(values.copy(), out)
    np.testing.assert_allclose(out, 1 + values @ kernel.rows(7, 47), atol=1e-12)
    assert len(steps) == 3 and sum(steps) == values.nbytes
