"""What a skilled user would write, given the same source and sketch, in place of each feature.

python benchmarks/feature_peers.py FEATURE SOURCE SKETCH

Each function imports only what it needs, so that as a whole process it starts as early as it can.
None of them saves its result or checks its input.
"""

import pickle
import sys
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

MODES, WINDOW, LAGGED_MODES, SURROGATES, NEURONS, AXES = 10, 60, 20, 19, 3, 64
AUDITED = 448  # samples, which make 100,000 pairs
BINS = {"bins": 512, "range": (0.0, 4000.0)}  # even bins, for NumPy's fastest histogram


def _stored(store, name):
    import zarr

    return zarr.open_array(store, path=name, mode="r")


def _lazy(source):
    import dask.array as da

    fields = da.from_zarr(_stored(source, "tas"))
    return fields.reshape(len(fields), -1)


def _weights(source):
    by_latitude = np.sqrt(np.cos(np.radians(_stored(source, "lat")[:]))).astype("f4")
    return by_latitude.repeat(_stored(source, "lon").shape[0])


def _maps(source, coefficients):
    """One pass. A BLAS thread for each task is quicker than Dask's default."""
    with threadpool_limits(1):
        return (coefficients.T.astype("f4") @ _lazy(source)).compute()


def _components(rows, count, whiten=False):
    from sklearn.decomposition import PCA

    count = min(count, len(rows) - 1)
    pca = PCA(count, whiten=whiten, svd_solver="randomized", copy=False, random_state=0)
    return pca.fit_transform(rows), pca


def audit(source, sketch):
    """Dask picks the rows, and scikit-learn gives their distances in float64."""
    from sklearn.metrics import euclidean_distances

    x = _lazy(source)
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:AUDITED])
    pairs = np.triu_indices(len(rows), 1)
    true, projected = (
        euclidean_distances(each - each[0].astype("f8"), squared=True)[pairs]
        for each in (x[rows].compute() * _weights(source), _stored(sketch, "projection")[rows])
    )
    return np.abs(projected / true - 1).max()


def fit_sparse(source, sketch):
    """Not timed: leaves a fitted projection, weights included, for `transform`."""
    from sklearn.random_projection import SparseRandomProjection

    weights, k = _weights(source), _stored(sketch, "projection").shape[1]
    model = SparseRandomProjection(k, dense_output=True, random_state=0).fit(weights[None])
    model.components_.data *= weights[model.components_.indices]
    Path(f"{sketch}.pickle").write_bytes(pickle.dumps(model))


def transform(source, sketch):
    """scikit-learn's fitted sparse projection, on each Dask block."""
    model, x = pickle.loads(Path(f"{sketch}.pickle").read_bytes()), _lazy(source)
    chunks = x.chunks[0], (model.n_components_,)
    x.map_blocks(model.transform, chunks=chunks, meta=x._meta).compute()


def eof(source, sketch):
    """scikit-learn's randomised PCA, with all of the source in memory."""
    x = _stored(source, "tas")[:]
    x = x.reshape(len(x), -1)
    x *= _weights(source)
    pca = _components(x, MODES)[1]
    return pca.explained_variance_, pca.components_


def mssa(source, sketch):
    """Randomised PCA, randomised SVDs of its lagged windows and of AR(1) noise's; Dask's maps."""
    from numpy.lib.stride_tricks import sliding_window_view
    from scipy.signal import lfilter
    from sklearn.utils.extmath import randomized_svd

    def decompose(series, steps):
        windows = sliding_window_view(series, WINDOW, axis=0).reshape(-1, WINDOW * series.shape[1])
        return randomized_svd(windows, LAGGED_MODES, n_iter=steps, random_state=0)

    series = _components(_stored(sketch, "projection")[:], 128)[0]
    scores = decompose(series, "auto")[0]
    tested = series[:, : max(32, 500_000 // len(series))]  # as many channels as ensketch tests
    memory = np.vecdot(tested[1:].T, tested[:-1].T) / np.vecdot(tested.T, tested.T)
    rng, spread = np.random.default_rng(0), tested.std(axis=0) * np.sqrt(1 - memory**2)
    for _ in range(SURROGATES):
        shocks = rng.standard_normal(tested.T.shape) * spread[:, None]
        noise = [lfilter([1], [1, -each], row) for each, row in zip(memory, shocks, strict=True)]
        decompose(np.array(noise, "f4").T.copy(), 2)
    _maps(source, np.pad(scores[:, :8], ((0, WINDOW - 1), (0, 0))))


def dimension(source, sketch):
    """scikit-learn's distances on one triangle, and a histogram."""
    sklearn_triangle(_stored(sketch, "projection")[:])


def bcm_neurons(rows):
    """Randomised PCA, and SciPy's L-BFGS on the risk of saturating neurons."""
    from scipy.optimize import minimize

    z = _components(rows, min(AXES, len(rows) // 20), whiten=True)[0].astype("f8")

    def risk(weights):
        c = 5 * np.tanh(z @ weights.reshape(-1, NEURONS) / 5)
        square = c * c
        theta = square.mean(axis=0)
        gradient = z.T @ ((theta * c - square) * (1 - square / 25)) / len(z)
        return (theta**2 / 4 - (square * c).mean(axis=0) / 3).sum(), gradient.ravel()

    start = np.random.default_rng(0).standard_normal(z.shape[1] * NEURONS) / z.shape[1] ** 0.5
    found = minimize(risk, start, jac=True, method="L-BFGS-B", tol=1e-6)
    return 5 * np.tanh(z @ found.x.reshape(-1, NEURONS) / 5)


def bcm(source, sketch):
    """Randomised PCA, SciPy's L-BFGS on the risk, and Dask's maps."""
    _maps(source, bcm_neurons(_stored(sketch, "projection")[:]))


def mixture_labels(rows):
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(4, covariance_type="tied", max_iter=1000, random_state=0)
    z = _components(rows, min(AXES, len(rows) // 8), whiten=True)[0]
    with warnings.catch_warnings(action="error"):  # it must converge
        return mixture.fit_predict(z)


def regimes(source, sketch):
    """Randomised PCA, a tied mixture that is told K and tests nothing, and Dask's maps."""
    _maps(source, np.eye(4)[mixture_labels(_stored(sketch, "projection")[:])])


def report(source, sketch):
    """xarray's default plots of the saved maps and curves, as PNG."""
    import xarray as xr
    from matplotlib.figure import Figure

    curves = {
        "audit": ["histogram", "error"],
        "eof": ["explained_variance_ratio", "scores"],
        "mssa": ["explained_variance_ratio", "oscillation_index"],
        "correlation_dimension": ["correlation_sum", "local_slope"],
        "bcm": ["history", "response"],
        "regimes": ["share", "label", "scores"],
    }
    for group, names in curves.items():
        result = xr.open_zarr(sketch, group=group, chunks=None, consolidated=False)
        panels = [result[name].drop_vars("time", errors="ignore") for name in names]
        for maps in (result[name] for name in ("regression", "patterns") if name in result):
            panels += list(maps.stack(panel=maps.dims[:-2]).transpose("panel", ...)[:8])
        rows = -(-len(panels) // 3)
        figure = Figure((11, 2.8 * rows), 130, layout="constrained")
        for axes, panel in zip(figure.subplots(rows, 3).flat, panels, strict=False):
            if "lat" in panel.dims:
                panel.plot.imshow(ax=axes)
            else:
                axes.plot(panel.values.reshape(len(panel), -1)[:, :3])
        figure.savefig(BytesIO(), format="png")


def xeofs(source):
    import xarray as xr
    from xeofs.single import EOF

    model = EOF(n_modes=MODES, use_coslat=True, random_state=0)
    with threadpool_limits(1):
        model.fit(xr.open_zarr(source, consolidated=False)["tas"], dim="time")
        model.scores().load()
    return model.explained_variance().values, model.components().transpose("mode", ...).values


def exact_eofs(source):
    """Not timed: subspace iteration in memory, for many more steps than any contender takes."""
    x = _stored(source, "tas")[:]
    x = x.reshape(len(x), -1)
    x -= x.mean(axis=0, dtype="f8").astype("f4")
    x *= _weights(source)
    basis = np.random.default_rng(0).standard_normal((len(x), 48), dtype="f4")
    for _ in range(8):
        basis = np.linalg.qr(x @ (basis.T @ x).T)[0]
    _, singular, maps = np.linalg.svd((basis.T @ x).astype("f8"), full_matrices=False)
    return singular[:MODES] ** 2 / (len(x) - 1), maps[:MODES]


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


def dask_gradient(path, weights, eta, precision):
    """The BCM gradient in one pass of `dask.array`: Θ is applied to the sums, not inside them."""
    import dask
    import dask.array as da

    x, inhibition = da.from_zarr(path), (1 + eta) * np.eye(weights.shape[1]) - eta
    c = x @ (weights @ inhibition).astype(precision)
    square = c * c
    sums = square.mean(axis=0), (square * c).mean(axis=0), x.T @ c, x.T @ square
    with threadpool_limits(1):
        theta, _, first, second = dask.compute(*sums)
    return (theta * first - second) @ inhibition / len(x)


PEERS = {
    each.__name__: each for each in (audit, transform, eof, mssa, dimension, bcm, regimes, report)
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
