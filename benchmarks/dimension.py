"""The correlation sum over all pairs, beside SciPy and scikit-learn; and its memory at n=100,000.

python benchmarks/dimension.py [--quick]
"""

import sys
import time

import numpy as np

import ensketch as es
from harness import machine, measure, table

K = 1024
BINS = {"bins": 512, "range": (0.0, 64.0)}  # even bins, for NumPy's fastest histogram


def ours(x):
    result = es.correlation_dimension(x, theiler=0)
    assert result["pairs"] == len(x) * (len(x) - 1) // 2


def scipy_pdist(x):
    from scipy.spatial.distance import pdist

    return np.histogram(pdist(x), **BINS)


def sklearn_chunked(x):
    from sklearn.metrics import pairwise_distances_chunked

    chunks = pairwise_distances_chunked(x, working_memory=256)
    return sum(np.histogram(chunk, **BINS)[0] for chunk in chunks)


def sklearn_triangle(x):
    from sklearn.metrics import euclidean_distances

    chunks = (euclidean_distances(x[top : top + 1000], x[top:]) for top in range(0, len(x), 1000))
    return sum(np.histogram(chunk, **BINS)[0] for chunk in chunks)


def samples(n):
    return np.random.default_rng(0).standard_normal((n, K), dtype="f4")


def on_samples(function, n):
    """Seconds for the function alone, without its imports and its input."""
    x = samples(n)
    function(x[:200])
    start = time.perf_counter()
    function(x)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(machine())
    row = table(f"All pairs, k={K}", "n", "Seconds", "Ratio", "Peak memory")
    own = None
    for name, function, n, scale in [
        ("ensketch", ours, 20_000, 1),
        ("SciPy pdist, timed on a quarter of the samples", scipy_pdist, 5_000, 4),
        ("scikit-learn chunked", sklearn_chunked, 20_000, 1),
        ("scikit-learn, upper triangle by hand", sklearn_triangle, 20_000, 1),
        ("ensketch", ours, 100_000, 1),
    ][: 4 if "--quick" in sys.argv else 5]:
        run = measure(on_samples, function, n, runs=2)
        seconds = run.result * scale**2
        own = own or seconds
        ratio = f"{seconds / own:.1f}" if n * scale == 20_000 else ""
        peak = f"{run.peak / 1e9:.2f} GB" if scale == 1 else ""
        row(name, f"{n * scale:,}", f"{seconds:.1f}", ratio, peak)
