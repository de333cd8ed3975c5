"""The compiled kernels beside NumPy and SciPy, on memory where a stray access would crash."""

import ctypes
import mmap
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ensketch.engine.operator import Operator
from ensketch.engine.plain_projection import project_lazily
from ensketch.kernels import distances, fourier
from ensketch.kernels.blanking import Blanking
from ensketch.kernels.distances import squared_distances
from ensketch.kernels.fourier import Fourier
from ensketch.kernels.sums import Moments, add_sums
from ensketch_loops.compiling import compiled
from ensketch_loops.values import loop
from ensketch_storage.errors import InputError


def fenced(values):
    """A copy that is followed by a page which may not be touched."""
    if sys.platform == "win32":
        return values.copy()
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), "u1")
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def projected(k, start, values, weights):
    bound = Fourier(k, 5).bind(start, weights)
    bound.factors, bound.turns = fenced(bound.factors), fenced(bound.turns)
    out = fenced(np.zeros((len(values), k), values.dtype))
    bound(fenced(values), out)
    return out


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-14)])
@pytest.mark.parametrize("k", [1, 30, 1024, 4374, 6000, 6250, 8353, 32768])
def test_the_transform_gives_the_rows_of_r_at_any_length(k, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(fourier, "aligned_zeros", lambda *both: fenced(np.zeros(*both)))
    rng, operator = np.random.default_rng(k), Fourier(k, 5)
    start, width = operator.block + 3, 3 * operator.block + 1
    cells, values = rng.choice(width, min(width, 60), replace=False), np.zeros((2, width), dtype)
    values[:, cells], weights = rng.standard_normal((2, len(cells))), rng.random(width, dtype)
    rows = np.concatenate([operator.rows(start + cell, start + cell + 1) for cell in cells])
    expected = values[:, cells].astype(float) * weights[cells] @ rows
    error = projected(k, start, values, weights) - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(values)


@pytest.mark.parametrize("k", [77, 6000])
def test_the_width_of_the_processors_vectors_changes_no_bit(k, monkeypatch):
    values = np.random.default_rng(0).standard_normal((3, 20_001), "f4")
    found = []
    for lanes in 4, 8, 16:
        monkeypatch.setattr(fourier, "lanes_of", lambda _, lanes=lanes: lanes)
        found.append(projected(k, 11, values, np.ones(20_001, "f4")).tobytes())
    assert len(set(found)) == 1


def test_a_long_row_keeps_its_digits():
    values = np.random.default_rng(0).normal(288, 5, (1, 3_000_001)).astype("f4")
    exact = projected(30, 7, values.astype(float), np.ones(values.size))
    error = projected(30, 7, values, np.ones(values.size, "f4")) - exact
    assert np.linalg.norm(error) < 1e-6 * np.linalg.norm(exact)
    halves = [(7, values[:, :1234]), (1241, values[:, 1234:])]
    parts = [projected(30, at, x.astype(float), np.ones(x.size)) for at, x in halves]
    np.testing.assert_allclose(sum(parts), exact, rtol=1e-9)


def test_an_infinite_row_leaves_the_next_alone():
    values = np.random.default_rng(0).standard_normal((2, 500))
    alone = projected(70, 0, values[1:], np.ones(500))
    values[0] = np.inf
    np.testing.assert_array_equal(projected(70, 0, values, np.ones(500))[1:], alone)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(st.integers(1, 5), st.integers(1, 70), st.sampled_from([0, 0.1, 1]), st.integers(0, 99))
def test_blanking_is_that_of_numpy(dtype, height, width, share, seed):
    rng, markers = np.random.default_rng(seed), [0.0, -999.0]
    odd = rng.choice([np.nan, np.inf, -np.inf, *markers], (height, width))
    x = np.where(rng.random(odd.shape) < share, odd, rng.normal(0, 9, odd.shape)).astype(dtype)
    bad = ~np.isfinite(x) | np.isin(x, markers)
    patch = Blanking(fenced(x), fenced(np.ones(width, "u4")), fenced(np.zeros(x.shape, "u1")))
    assert patch.blank(markers) == [(x == marker).sum() for marker in markers]
    left = np.where(bad, 0, x)
    assert (patch.missing, patch.ends) == (bad.sum(), (left.min(initial=0), left.max(initial=0)))
    np.testing.assert_array_equal(patch.bad, bad)
    np.testing.assert_array_equal(patch.holes, 1 + bad.sum(axis=0))
    patch.unpack(0.003, 271.3)
    np.testing.assert_array_equal(patch.values, np.where(bad, 0, left * 0.003 + 271.3))


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "i2"])
@pytest.mark.parametrize(
    ("n", "m", "width"), [(1, 1, 1), (7, 2, 1031), (97, 195, 9), (193, 5, 512)]
)
def test_distances_are_those_of_scipy(dtype, n, m, width, monkeypatch):
    monkeypatch.setattr(distances, "aligned_zeros", lambda *both: fenced(np.zeros(*both)))
    rng = np.random.default_rng(n)
    a, b = (fenced(rng.normal(288, 5, (rows, width)).astype(dtype)) for rows in (n, m))
    a[-1], weights = a[0], fenced(rng.random(width))
    for other in a, b, np.asfortranarray(b):
        expected = cdist(a.astype(float), other.astype(float), "sqeuclidean", w=weights**2)
        np.testing.assert_allclose(squared_distances(a, other, weights), expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8", "?"])
@pytest.mark.parametrize(("n", "width"), [(1, 1), (19, 4103)])
def test_sums_and_moments_are_those_of_numpy(dtype, n, width):
    rng = np.random.default_rng(n)
    x = fenced((rng.normal(288, 5, (n, width)) * (rng.random((n, width)) < 0.7)).astype(dtype))
    terms, out = rng.random((n, 5)) * (rng.random((n, 5)) < 0.4), fenced(np.ones((5, width)))
    add_sums(csr_array(terms), x, out)
    np.testing.assert_allclose(out, 1 + terms.T @ x, rtol=1e-13)
    moments, shifted = Moments.around(x[0], 5), x.astype(float) - x[0]
    moments.add(x, csr_array(terms))
    np.testing.assert_allclose(moments.spread(None), n * x.var(axis=0, dtype=float), rtol=1e-11)
    np.testing.assert_allclose(moments.term_sums, terms.T @ shifted, atol=1e-9)


def test_arrays_that_a_loop_would_misread_are_refused():
    operator, values = Fourier(8, 0).bind(0, np.ones(6)), np.ones((3, 6))
    for wrong, out in [
        (np.asfortranarray(values), np.zeros((3, 8))),
        (values.astype(">f8"), np.zeros((3, 8))),
        (values[:, 1:], np.zeros((3, 8))),
        (values, np.zeros((2, 8))),
    ]:
        with pytest.raises(ValueError, match=r"adjacent|do not fit"):
            operator(wrong, out)


def test_a_branch_of_python_on_an_unknown_value_is_an_error():
    @compiled
    def clip(row):
        for at in loop(row.size):
            if row[at] < 0:
                row[at] = 0

    with pytest.raises(TypeError, match="not known while compiling"):
        clip(np.ones(3))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_child_that_is_forked_while_another_thread_compiles_can_compile():
    script = """
import os, signal, threading, numpy as np
from ensketch_loops.compiling import compiled
begun, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
slow = compiled(lambda row: begun.set() or forking.wait())
threading.Thread(target=slow, args=[np.ones(1)]).start()
begun.wait()
if not os.fork():
    signal.alarm(60)
    compiled(lambda row: row.__setitem__(0, 7))(row := np.ones(1))
    os._exit(int(row[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"7"


def test_unpacking_that_would_overflow_is_an_error():
    patch = Blanking(np.full((2, 3), -10, "f4"), np.zeros(3, "u4"), None)
    patch.blank([])
    with pytest.raises(InputError, match="too large for float32"):
        patch.unpack(1e38, 0)


@pytest.mark.parametrize("dtype", ["i4", "f2", ">f8"])
def test_dask_blocks_are_taken_as_the_type_that_was_declared(dtype):
    x, operator = np.arange(60.0).reshape(3, 20), Operator.random("fourier", 9, 0, 20)
    lazy = da.from_array(x, 2).map_blocks(lambda block: block.astype(dtype), meta=x[:0, :0])
    np.testing.assert_allclose(project_lazily(operator, lazy), x @ operator.kernel.rows(0, 20))


def test_a_processor_without_wide_vectors_gives_the_same_bits():
    script = (
        "import sys, hashlib, numpy as np, llvmlite.binding as llvm, ensketch as es\n"
        "if sys.argv[1]:\n"
        "    llvm.get_host_cpu_name = lambda: 'generic'\n"
        "    llvm.get_host_cpu_features = llvm.FeatureMap\n"
        "x = np.random.default_rng(0).standard_normal((9, 3001), 'f4')\n"
        "x[:, ::7] = np.nan\n"
        "sketch = es.project(x, k=300)\n"
        "print(hashlib.sha256(sketch.projection.values).hexdigest(), sketch.facts.digest)"
    )
    plain, own = (subprocess.check_output([sys.executable, "-c", script, on]) for on in ("1", ""))
    assert plain == own
