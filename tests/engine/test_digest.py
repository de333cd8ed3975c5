"""The checksum of X: what it must notice, and what it must not."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.engine.cuts import Layout
from ensketch.engine.layout import Tiling
from ensketch.engine.scan import Scan
from ensketch.engine.sweep import digest_of, tiles_of
from ensketch.kernels import digest as sums
from ensketch.kernels import missing
from ensketch_storage.reading import Reading

SHAPE = (12, 20, 30)


def digest(matrix, rng):
    """From a random cut into tiles, strips and blocks."""
    block_rows, *box = (int(rng.integers(size // 4, size + 1)) for size in SHAPE)
    cut = Layout(block_rows, box, int(rng.integers(4, 13)), int(rng.integers(1, 4)), 1, 0, 0)
    censuses = []
    for tile in tiles_of(matrix, Tiling([cut], 1, 0)):
        scan = Scan(tile, Reading())
        assert [block for strip in scan for block in strip]
        censuses.append(scan.census())
    return reduce(add, censuses).digest


def changed(x, rng):
    """Copies of the table x, each with one kind of change in a random place."""
    (i, j), (a, b) = (np.sort(rng.choice(size, 2, replace=False)) for size in x.shape)
    word = np.dtype(f"u{x.itemsize}").type
    bit = word(1) << word(rng.integers(8 * x.itemsize))
    rows, some = np.array([[i], [j]]), rng.random(x.shape) < rng.random()
    gap, zero = (tuple(rng.choice(np.argwhere(where))) for where in (np.isnan(x), x == 0))
    for place, value in [
        ((i, a), (x[i, a].view(word) ^ bit).view(x.dtype)),
        ((i, a), np.nextafter(x[i, a], 9, dtype=x.dtype)),
        ((i, a), 0),
        ((i, a), np.nan),
        (gap, 0),
        (zero, np.nan),
        (tuple(zip(gap, zero, strict=True)), [0, np.nan]),
        ((i, [a, b]), -x[i, [a, b]]),
        ((rows, [a, b]), -x[rows, [a, b]]),
        (some, -x[some]),
        (([i, j], [a, b]), x[[j, i], [b, a]]),
        ((rows, [a, b]), x[rows[::-1], [b, a]]),
        ((rows, [a, b]), x[rows, [b, a]]),
        (np.s_[[i, j]], x[[j, i]]),
        (np.s_[:, [a, b]], x[:, [b, a]]),
        (np.s_[:, a : b + 1], x[:, a : b + 1][:, ::-1]),
        (np.s_[i, a : b + 1], np.roll(x[i, a : b + 1], 1)),
        (np.s_[:12, :12], x[:12, :12].T),
    ]:
        copy = x.copy()
        copy[place] = value
        if not np.array_equal(copy, x, equal_nan=True):
            yield copy


def matrix_of(x):
    return es.open_ensemble(x.reshape(SHAPE)).matrix


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("seed", range(6))
def test_any_change_is_noticed_under_any_cut(seed, dtype, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(missing, "_PATCH_BYTES", int(rng.choice([2000, 1 << 21])))
    monkeypatch.setattr(sums, "_CACHED", int(rng.choice([50, 1 << 15])))
    x = rng.standard_normal((12, 600)).astype(dtype)
    x = np.sign(x) if seed % 3 == 0 else x  # all differences are then in the top bit
    x[:, rng.random(600) < 0.05] = np.nan
    x[rng.integers(12, size=9), rng.integers(600, size=9)] = [0, 0, np.nan] * 3
    same = {digest(matrix_of(x), rng) for _ in range(6)}
    assert same == {digest_of(matrix_of(x))}
    others = [digest(matrix_of(copy), rng) for copy in changed(x, rng)]
    assert len(others) > 8
    assert not same & set(others)


def test_the_layout_and_the_marker_do_not_matter(tmp_path):
    x = np.random.default_rng(0).standard_normal(SHAPE).astype("f4")
    x[3, 4] = x[:, 7, 7] = np.nan
    data = xr.Dataset({"v": (("time", "y", "x"), x)})
    data.chunk(time=5, x=7).to_zarr(tmp_path / "a.zarr", consolidated=False)
    turned = data.transpose("y", "x", "time")
    turned.to_netcdf(tmp_path / "b.nc", encoding={"v": {"_FillValue": -999}})
    sources = data, data.chunk(y=3), tmp_path / "a.zarr", tmp_path / "b.nc"
    assert len({digest_of(es.open_ensemble(each).matrix) for each in sources}) == 1


def by_definition(x):
    """The three sums as docs/store.md gives them, in Python's integers."""

    def key(n):
        z = n * 0x9E3779B97F4A7C15 % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31 | 1

    words = np.nan_to_num(x).view("u4").astype(object)
    across = [key(3 * (j // 1024) + 2) * key(3 * (j % 1024) + 3) for j in range(words.shape[1])]
    keys = np.outer(np.array([key(3 * i + 1) for i in range(len(x))], object), np.array(across))
    gaps = keys[:, :: x.itemsize // 4][np.isnan(x)]
    return (keys * words).sum() % 2**64, gaps.sum() % 2**64, len(gaps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("box", [(7, 1001), (5, 1001), (1, 600), (7, 500), (3, 7)])
def test_the_checksum_is_the_documented_one(dtype, box, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(missing, "_PATCH_BYTES", 30_000)
    monkeypatch.setattr(sums, "_CACHED", 100)
    x = rng.standard_normal((3, 7007)).astype(dtype)
    x[:, 1000:1100] = x[1, 5000::7] = np.nan
    matrix = es.open_ensemble(x.reshape(3, 7, 1001)).matrix
    (tile,) = tiles_of(matrix, Tiling([Layout(3, box, 3, 1, 1, 0, 0)], 1, 0))
    scan = Scan(tile, Reading())
    assert (max(len(strip.runs) for strip in scan for _ in strip) > 1) == (
        box[0] > 1 and box[1] < 1001
    )
    assert scan.census().digest == by_definition(x)


@pytest.mark.parametrize(
    ("dtype", "first"),
    [("f4", (1187325887, 4045369733567330943)), ("f8", (3405750910, 14054152182309488054))],
)
def test_the_checksum_of_format_1_keeps_its_meaning(dtype, first):
    """`first` is what version 0.1.0 computed."""
    x = (np.arange(7200) / 7).astype(dtype)
    x[::11] = np.nan
    matrix = matrix_of(x)
    filled = replace(matrix.columns[0], fill=np.ones(SHAPE[1:]))
    matrix = replace(matrix, columns=(filled,), digest=(0, 0))
    assert digest(matrix, np.random.default_rng(0)) == digest_of(matrix) == first
