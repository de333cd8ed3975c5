"""How often all pairs stay within ε on inputs that defeat sparse projections.

python benchmarks/hard_inputs.py [SEEDS]
"""

import sys

import numpy as np
from sklearn.random_projection import SparseRandomProjection

import ensketch as es
from ensketch.kernels.bounds import default_dim
from harness import table

N, D, EPS = 1000, 55_296, 0.1
K = default_dim(N, EPS)


def hard_inputs(rng):
    rows = np.arange(N)[:, None]

    def placed(columns, values=1):
        x = np.zeros((N, D), "f4")
        x[rows, columns] = values
        return x

    teeth = np.arange(0, D - K, K)
    yield "single spikes", placed(rng.permutation(D)[:N, None])
    yield "runs of 8", placed(8 * rng.permutation(D // 8)[:N, None] + np.arange(8))
    yield "combs with a tooth every k", placed(rng.permutation(K)[:N, None] + teeth)
    yield "one comb, random heights", placed(teeth, rng.standard_normal((N, len(teeth))))
    yield (
        "rain (2% wet, Pareto)",
        (rng.pareto(1.5, (N, D)) * (rng.random((N, D)) < 0.02)).astype("f4"),
    )


def distances(x):
    gram = x @ x.T
    norms = gram.diagonal()
    return (norms[:, None] + norms - 2 * gram)[np.triu_indices(N, 1)]


def main(seeds):
    names, inputs = zip(*hard_inputs(np.random.default_rng(0)), strict=True)
    true = [distances(x.astype(float)) for x in inputs]
    stacked = np.concatenate(inputs)
    methods = {
        "fourier": lambda seed: es.project(stacked, k=K, seed=seed, audit=False).take(
            range(len(stacked))
        ),
        "gaussian": lambda seed: _gaussian(stacked, seed),
        "scikit-learn sparse": lambda seed: SparseRandomProjection(
            K, random_state=seed
        ).fit_transform(stacked),
    }
    cells = []
    for method in methods.values():
        worst = np.array(
            [
                [
                    abs(distances(p.astype(float)) / exact - 1).max()
                    for p, exact in zip(np.split(method(seed), len(names)), true, strict=True)
                ]
                for seed in range(seeds)
            ]
        )
        cells.append([f"{(each <= EPS).sum()} ({each.max():.3f})" for each in worst.T])
    print(f"n={N}, d={D}, k={K}: runs of {seeds} that keep all pairs within {EPS} (largest error)")
    row = table("Input", *methods)
    for line in zip(names, *cells, strict=True):
        row(*line)


def _gaussian(x, seed):
    """The inputs are mostly zeros, so a sparse product with our R is the quick way."""
    from scipy.sparse import csr_array

    rule = es.plan(x, k=K, kind="gaussian", seed=seed).operator.kernel
    return csr_array(x) @ rule.rows(0, D, "f4")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
