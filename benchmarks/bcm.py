"""`bcm_statistics` beside plain `dask.array`, and `regimes` beside scikit-learn.

python benchmarks/bcm.py [statistics | regimes | large]

`large` writes 8 GB to the scratch folder.
"""

import sys
import warnings

import dask
import dask.array as da
import numpy as np
import zarr
from sklearn.metrics import adjusted_rand_score

import ensketch as es
from ensketch.kernels.planted import planted
from harness import machine, measure, scratch, table

ROWS, INPUTS, CHUNK = 10_000_000, 64, 125_000
K = 1024


def stored_noise(folder, rows):
    path = folder / f"bcm-{rows}.zarr"
    if not path.exists():
        array = zarr.create_array(path, shape=(rows, INPUTS), chunks=(CHUNK, INPUTS), dtype="f4")
        noise = da.random.default_rng(0).standard_exponential(array.shape, chunks=array.chunks)
        da.store(noise.astype("f4") - 1, array, lock=False)
    return str(path)


def neurons(count):
    return np.random.default_rng(1).standard_normal((INPUTS, count)) / INPUTS**0.5


def our_statistics(path, count):
    return es.bcm_statistics(da.from_zarr(path), neurons(count), eta=0.02)["gradient"].values


def plain_dask(path, count, precision="f8"):
    """In one pass too: Θ is applied to the sums, not inside them."""
    x, inhibition = da.from_zarr(path), 1.02 * np.eye(count) - 0.02
    c = x @ (neurons(count) @ inhibition).astype(precision)
    square = c * c
    theta, _, first, second = dask.compute(
        square.mean(axis=0), (square * c).mean(axis=0), x.T @ c, x.T @ square
    )
    return (theta * first - second) @ inhibition / len(x)


def statistics(folder):
    path = stored_noise(folder, ROWS)
    ours = measure(our_statistics, path, 16)
    row = table(f"{ROWS:,} × {INPUTS} in Zarr, 16 neurons", "time, peak", "ratio", "difference")
    row("bcm_statistics", ours, "1", "")
    for precision in ("f8", "f4"):
        peer = measure(plain_dask, path, 16, precision)
        error = np.abs(peer.result - ours.result).max() / np.abs(ours.result).max()
        name = f"dask.array, {np.dtype(precision)}"
        row(name, peer, f"{peer.seconds / ours.seconds:.1f}×", f"{error:.0e}")
    row = table("rows", "neurons", "time, peak", "time relative to the above")
    for rows, count in ((ROWS // 4, 16), (ROWS // 2, 16), (ROWS, 4), (ROWS, 64)):
        other = measure(our_statistics, stored_noise(folder, rows), count)
        row(f"{rows:,}", count, other, f"{other.seconds / ours.seconds:.2f}")


def stored_regimes(folder, repeats):
    """A sketch of 100,000 planted samples, which recur `repeats` times with fresh noise."""
    first = planted(members=20, steps=5000, grid=(K,))
    path = folder / f"regimes-{repeats}.zarr"
    if not path.exists():
        values = da.from_array(first.values.reshape(-1, K), chunks=(5000, K), name=False)
        values = da.concatenate([values] * repeats)
        noise = da.random.default_rng(0).random(values.shape, dtype="f4", chunks=values.chunks)
        es.project(values + (noise - 0.5), kind="exact", audit=False, store=path)
    return str(path), np.tile(first.labels.ravel(), repeats)


def our_regimes(path):
    return es.regimes(path, patterns=False)["label"].values


def pca_and_mixture(path):
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    pca = PCA(64, whiten=True, svd_solver="randomized", random_state=0)
    mixture = GaussianMixture(4, covariance_type="tied", max_iter=1000, tol=1e-5, random_state=0)
    with warnings.catch_warnings(action="error"):  # it must converge
        return mixture.fit_predict(pca.fit_transform(np.load(path)))


def regimes(folder):
    sketch, truth = stored_regimes(folder, 1)
    np.save(plain := folder / "regimes.npy", es.open_sketch(sketch).projection.values)
    ours, peer = measure(our_regimes, sketch), measure(pca_and_mixture, plain)
    row = table(f"n=100,000, k={K}", "time, peak", "ratio", "adjusted Rand index")
    for name, each in (("regimes", ours), ("randomised PCA + tied mixture, told K", peer)):
        score = adjusted_rand_score(truth, each.result)
        row(name, each, f"{each.seconds / ours.seconds:.1f}×", f"{score:.3f}")


def large(folder):
    sketch, truth = stored_regimes(folder, 20)
    ours = measure(our_regimes, sketch, runs=1)
    row = table(f"n=2,000,000, k={K}", "time, peak", "adjusted Rand index")
    row("regimes", ours, f"{adjusted_rand_score(truth, ours.result):.3f}")


if __name__ == "__main__":
    print(machine())
    for part in sys.argv[1:] or ("statistics", "regimes"):
        with scratch() as folder:
            {"statistics": statistics, "regimes": regimes, "large": large}[part](folder)
