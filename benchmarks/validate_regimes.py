"""How often `regimes` is right, how often it is fooled, and how it compares with other methods.

python benchmarks/validate_regimes.py [accuracy | noise | peers] [RUNS]

Each part takes a few minutes. The first two exit with status 1 if a case misses its target.
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
import xarray as xr
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, FastICA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import ensketch as es
from ensketch.kernels.planted import planted
from harness import machine, table

FIRST_SEED = 5000  # the method was developed on seeds below 100
FOUR = (0.4, 0.3, 0.2, 0.1)

# Arguments of `planted`, then the share of runs that must get K right and the least index.
CASES = {
    "2 equal": ({"shares": (1, 1)}, 1, 0.95),
    "4 unequal": ({"shares": FOUR}, 1, 0.95),
    "6 equal": ({"shares": (1,) * 6}, 1, 0.95),
    "5 on a ring": ({"shares": (1,) * 5, "ring": True}, 1, 0.95),
    "4, 1% outliers": ({"shares": FOUR, "outliers": 0.01}, 1, 0.95),
    "4, skewed noise": ({"shares": FOUR, "noise": "skewed"}, 1, 0.95),
    "4, t₃ noise": ({"shares": FOUR, "noise": "heavy"}, 1, 0.8),
    "4, one of 5%": ({"shares": (0.5, 0.3, 0.15, 0.05)}, 0.75, 0),
    "4, 6 sd apart": ({"shares": FOUR, "separation": 6}, 0.75, 0),
    "4, 4 sd apart": ({"shares": FOUR, "separation": 4}, 0, -1),
    "4, n=2,000": ({"shares": FOUR, "steps": 100}, 0, -1),
}
COMPARED = ("2 equal", "4 unequal", "5 on a ring", "4, 1% outliers", "4, skewed noise")
COMPARED += ("4, 4 sd apart", "4, n=2,000")


def as_ensemble(values):
    return xr.DataArray(values, dims=("member", "time", "x"))


def map_cosine(result, truth):
    """The lowest, over the regimes found, with the planted map of most of their samples."""
    cosines = []
    for regime, found in enumerate(result["patterns"].values):
        planted_map = truth.maps[
            Counter(truth.labels.ravel()[result["label"] == regime]).most_common(1)[0][0]
        ]
        cosines.append(found @ planted_map / np.linalg.norm(found) / np.linalg.norm(planted_map))
    return min(cosines)


def accuracy(runs=8):
    row = table("case", "K right", "median index", "worst index", "median of worst map cosine")
    passed = True
    for name, (settings, share_right, least_index) in CASES.items():
        right, indices, cosines = 0, [], []
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            truth = planted(**settings, grid=(256,), seed=seed)
            result = es.regimes(as_ensemble(truth.values))
            right += int(result["n_regimes"]) == len(truth.maps)
            indices.append(adjusted_rand_score(truth.labels.ravel(), result["label"]))
            cosines += [map_cosine(result, truth)] if result["n_regimes"] > 1 else []
        cosine = f"{np.median(cosines):.2f}" if cosines else "–"
        row(name, f"{right} of {runs}", f"{np.median(indices):.2f}", f"{min(indices):.2f}", cosine)
        passed &= right >= share_right * runs and min(indices) >= least_index
    return passed


def noise(runs=100):
    verdicts = ("regimes", "non-gaussian", "no evidence", "too few samples")
    row, passed = table("noise", "members", *verdicts), True
    for number, (kind, members) in enumerate(
        [("gaussian", 20), ("gaussian", 1), ("skewed", 20), ("skewed", 1)]
    ):
        counts = Counter()
        for run in range(runs):
            shape = {"members": members, "steps": 10_000 // members, "grid": (128,)}
            values = planted([1], **shape, noise=kind, seed=FIRST_SEED + number * runs + run).values
            counts[es.regimes(as_ensemble(values), patterns=False).attrs["verdict"]] += 1
        row(kind, members, *(counts[verdict] for verdict in verdicts))
        passed &= counts["regimes"] <= 0.05 * runs
    return passed


def pca_k_means(x, count):
    return KMeans(count, n_init=10, random_state=0).fit_predict(
        PCA(10, random_state=0).fit_transform(x)
    )


def whitened(x):
    return PCA(min(64, x.shape[1] // 2), whiten=True, random_state=0).fit_transform(x)


def tied_mixture(x, count):
    mixture = GaussianMixture(
        count, covariance_type="tied", n_init=3, tol=1e-5, max_iter=1000, random_state=0
    )
    return mixture.fit_predict(whitened(x))


def fast_ica(x, count):
    """k-means on the K − 1 sources that are furthest from Gaussian by FastICA's own measure."""
    sources = FastICA(whiten=False, random_state=0).fit_transform(whitened(x))
    contrast = np.abs(np.log(np.cosh(sources.clip(-50, 50))).mean(axis=0) - 0.3746)
    chosen = sources[:, np.argsort(-contrast)[: count - 1]]
    return KMeans(count, n_init=10, random_state=0).fit_predict(chosen)


def compare(row, name, problems):
    """`problems` are (rows, members, true labels); the rows of no members are unordered."""
    scores, seconds = np.zeros((2, len(problems), 5))
    for run, (x, members, truth) in enumerate(problems):
        data = as_ensemble(x.reshape(members, -1, x.shape[1])) if members else x
        options = {"independent": not members, "patterns": False, "seed": run}
        methods = (
            lambda x, count, data=data, options=options: es.regimes(data, **options)["label"],
            lambda x, count, data=data, options=options: es.regimes(data, count, **options)[
                "label"
            ],
            pca_k_means,
            tied_mixture,
            fast_ica,
        )
        for column, method in enumerate(methods):
            start = time.process_time()
            labels = method(x, truth.max() + 1)
            seconds[run, column] = time.process_time() - start
            scores[run, column] = adjusted_rand_score(truth, labels)
    cells = zip(np.median(scores, axis=0), np.median(seconds, axis=0), strict=True)
    row(name, *(f"{abs(score):.2f} ({time:.2f} s)" for score, time in cells))


def peers(runs=3):
    """Median adjusted Rand index and CPU time. All but the first method are told K."""
    from threadpoolctl import threadpool_limits

    warnings.filterwarnings("ignore", "FastICA did not converge")  # it can't, on Gaussian axes
    row = table("case", "regimes", "regimes, told K", "PCA + k-means", "tied mixture", "FastICA")
    with threadpool_limits(1):
        for name in COMPARED:
            seeds = range(FIRST_SEED, FIRST_SEED + runs)
            drawn = [planted(**CASES[name][0], grid=(256,), seed=seed) for seed in seeds]
            compare(row, name, [(t.values.reshape(-1, 256), 20, t.labels.ravel()) for t in drawn])
        pixels, digits = load_digits(return_X_y=True)
        compare(row, "digits", [(pixels, 0, digits)] * runs)
    return True


if __name__ == "__main__":
    print(machine())
    parts = {"accuracy": accuracy, "noise": noise, "peers": peers}
    chosen = [parts[name] for name in sys.argv[1:2] or parts]
    outcomes = [part(*map(int, sys.argv[2:])) for part in chosen]
    sys.exit(not all(outcomes))
