"""No analysis may depend on the number of workers, or on that of BLAS's threads."""

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
import xarray as xr
from threadpoolctl import threadpool_limits

import ensketch as es
from ensketch.engine import rows
from ensketch.engine.memory import Share
from ensketch.kernels.planted import planted
from ensketch.linalg import principal, refining

ANALYSES = {
    "audit": lambda sketch, **limits: es.audit(sketch, 20_000, **limits),
    "eof": es.eof,
    "mssa": lambda sketch, **limits: es.mssa(sketch, 12, 4, surrogates=3, level=0.25, **limits),
    "dimension": es.correlation_dimension,
    "bcm": es.bcm,
    "regimes": lambda sketch, **limits: es.regimes(sketch, 2, n_axes=16, **limits),
}


@pytest.fixture(scope="module")
def sketch():
    values = planted(members=1, steps=700, grid=(1200,)).values[0]
    values[:, :600] += 3 * np.sin(np.add.outer(np.arange(700), np.arange(600) / 50))
    return es.project(values, k=320)


@pytest.mark.parametrize("name", ANALYSES)
def test_one_thread_and_several_give_the_same_bits(sketch, name, monkeypatch):
    monkeypatch.setattr(refining, "WHOLE_SOURCE", Share(0))
    monkeypatch.setattr(principal, "_DIRECT", 300)
    monkeypatch.setattr(rows, "_SLAB_VALUES", 100_000)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(ANALYSES[name](sketch, workers=threads))
    xr.testing.assert_identical(*results)
