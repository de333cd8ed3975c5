"""`RandomProjection.fit_transform` in memory, beside scikit-learn's two, at eps=0.1.

python benchmarks/transformer.py [--gaussian]

The Gaussian one is left out by default: its R alone is 5 GB, and its product 2.6 TFLOP.
"""

import sys
import time

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from ensketch.sklearn import RandomProjection
from harness import machine, measure, table

N, D, EPS = 2000, 100_000, 0.1


def fit_transform(transformer, dtype, runs):
    x = np.random.default_rng(0).standard_normal((N, D), dtype)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        projected = transformer(eps=EPS, random_state=0).fit_transform(x)
        times.append(time.perf_counter() - start)
    ratios = pdist(projected[:50], "sqeuclidean") / pdist(x[:50], "sqeuclidean")
    return min(times), projected.shape[1], np.abs(ratios - 1).max()


def main():
    print(f"{N:,} × {D:,}; {machine()}")
    row = table("dtype", "transformer", "k", "largest error", "seconds", "peak GB", "time ÷ ours")
    more = [(GaussianRandomProjection, 1)] * ("--gaussian" in sys.argv)
    for dtype in ("f4", "f8"):
        ours = None
        for transformer, runs in [(RandomProjection, 3), (SparseRandomProjection, 2), *more]:
            measured = measure(fit_transform, transformer, dtype, runs, runs=1)
            seconds, k, error = measured.result
            ours = ours or seconds
            figures = f"{error:.3f}", f"{seconds:.2f}", f"{measured.peak / 1e9:.2f}"
            row(np.dtype(dtype), transformer.__name__, k, *figures, f"{seconds / ours:.1f}")


if __name__ == "__main__":
    main()
