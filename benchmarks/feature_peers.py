"""What a skilled user would write, given the same source and sketch, in place of each feature.

python benchmarks/feature_peers.py PEER SOURCE SKETCH

Each function imports only what it needs, so that as a whole process it starts as early as it can.
None of them checks its input, or saves its result unless that is the job.
"""

import os
import pickle
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from io import BytesIO
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

MODES, OWN_MODES, LAGGED_MODES, SURROGATES, NEURONS, AXES = 10, 3, 20, 19, 3, 64
PICKED, ANALOGUES, QUERY, DEGREES, WINTER_K = 3, 10, 100, 2.5, 256
AUDITED = 448  # samples, which make 100,000 pairs
BINS = {"bins": 512, "range": (0.0, 4000.0)}  # even bins, for NumPy's fastest histogram


def _stored(store, name):
    import zarr

    return zarr.open_array(store, path=name, mode="r")


def outputs(sketch):
    """The folder for what a job writes."""
    return f"{sketch}.out"


def window(sketch):
    return min(60, int(np.bincount(_stored(sketch, "order/series")[:]).max()) // 3)


def _fields(source):
    """The source on Dask, in blocks of about 40 MB, which are quicker to read than small ones."""
    import dask.array as da

    stored = _stored(source, "tas")
    *members, steps, rows, columns = stored.chunks
    steps *= max(1, round(1e7 / (steps * rows * columns)))
    fields = da.from_zarr(stored, chunks=(*members, steps, rows, columns))
    return fields.reshape(*fields.shape[:-2], -1)


def _lazy(source):
    import dask.array as da

    fields = _fields(source)
    return fields if fields.ndim == 2 else da.concatenate(list(fields))


def _loaded(source):
    """Samples × cells, weighted."""
    x, weights = _stored(source, "tas")[:], _weights(source)
    x = x.reshape(-1, len(weights))
    x *= weights
    return x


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


def _transformed(source, sketch):
    model, x = pickle.loads(Path(f"{sketch}.pickle").read_bytes()), _lazy(source)
    chunks = x.chunks[0], (model.n_components_,)
    return x.map_blocks(model.transform, chunks=chunks, meta=x._meta).compute()


def transform(source, sketch):
    """scikit-learn's fitted sparse projection, on each Dask block."""
    _transformed(source, sketch)


def append(source, sketch):
    """`transform` of the new member, and Zarr's own append."""
    import zarr

    rows = _transformed(f"{source}.new", sketch)
    zarr.open_array(f"{outputs(sketch)}/longer.zarr/projection", mode="r+").append(rows)


def eof(source, sketch):
    """scikit-learn's randomised PCA, with all of the source in memory."""
    return _components(_loaded(source), MODES)


def varimax(source, sketch):
    """`eof`, and Kaiser's iteration by SVDs."""
    scores, pca = eof(source, sketch)
    loadings, turn, last = pca.components_.T * pca.singular_values_, np.eye(MODES, dtype="f4"), 0
    for _ in range(1000):
        turned = loadings @ turn
        squares = turned * turned
        left, sizes, right = np.linalg.svd(loadings.T @ (turned * (squares - squares.mean(axis=0))))
        turn = left @ right
        if sizes.sum() - last < 1e-6 * last:
            break
        last = sizes.sum()
    return scores @ turn, loadings @ turn


def eof_by_member(source, sketch):
    """Randomised PCA of each member and of all together, with the source in memory."""
    x = _loaded(source)
    own = [
        _components(each.copy(), OWN_MODES)
        for each in np.split(x, len(_stored(source, "member")[:]))
    ]
    return own, _components(x, OWN_MODES)


def mssa(source, sketch):
    """Randomised PCA, randomised SVDs of its lagged windows and of AR(1) noise's; Dask's maps."""
    from numpy.lib.stride_tricks import sliding_window_view
    from scipy.signal import lfilter
    from sklearn.utils.extmath import randomized_svd

    lags = window(sketch)

    def decompose(series, steps):
        windows = sliding_window_view(series, lags, axis=0).reshape(-1, lags * series.shape[1])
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
    _maps(source, np.pad(scores[:, :8], ((0, lags - 1), (0, 0))))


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


def _result(sketch, group):
    import xarray as xr

    return xr.open_zarr(sketch, group=group, chunks=None, consolidated=False)


def report(source, sketch):
    """xarray's default plots of the saved maps and curves, as PNG."""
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
        result = _result(sketch, group)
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


def export(source, sketch):
    """xarray's `unstack` and `to_netcdf`."""
    modes = _result(sketch, "eof").drop_encoding().set_index(sample=["time", "member"]).unstack()
    modes.drop_attrs().to_netcdf(f"{outputs(sketch)}/modes.nc")


def export_fields(source, sketch):
    """Scores times maps, written a member at a time by netCDF4; in float64, like ours."""
    import netCDF4

    shape = _stored(source, "tas").shape
    scores, maps, mean = (
        _stored(sketch, f"eof/{x}")[:] for x in ("scores", "regression", "cell_mean")
    )
    with netCDF4.Dataset(f"{outputs(sketch)}/fields.nc", "w") as file:
        dims = map(file.createDimension, ("member", "time", "lat", "lon"), shape)
        stored = file.createVariable("tas", "f8", tuple(dims), fill_value=False)
        for member, own in enumerate(scores.reshape(*shape[:2], -1)):
            fields = np.tensordot(own, maps, 1)
            fields += mean
            stored[member] = fields


def regress(source, sketch):
    """Products and squares in one pass of Dask; SciPy's t-test and false discovery control."""
    import dask
    from scipy.stats import false_discovery_control, t

    index, x = _stored(sketch, "eof/scores")[:], _lazy(source)
    index, n = ((index - index.mean(axis=0)) / index.std(axis=0)).astype("f4"), len(index)
    x = x - x[0].compute()  # for the digits of float32
    with threadpool_limits(1):
        slope, mean, square = dask.compute(index.T @ x / n, x.mean(axis=0), (x * x).mean(axis=0))
    r = slope / np.sqrt(square - mean**2)
    p = 2 * t.sf(np.abs(r) * np.sqrt((n - 2) / (1 - r * r)), n - 2)
    return slope, r, false_discovery_control(p, axis=1) < 0.05


def forced_response(source, sketch):
    """Whitened randomised PCA, an SVD of its ensemble mean, and Dask's maps. It tests nothing."""
    members = _stored(source, "tas").shape[0]
    z = _components(_stored(sketch, "projection")[:], AXES, whiten=True)[0]
    series = np.linalg.svd(z.reshape(members, -1, z.shape[1]).mean(axis=0), False)[0]
    _maps(source, np.tile(series[:, :3], (members, 1)))


def distances(source, sketch):
    """Dask's mean of each member, and SciPy's distances and tree."""
    from scipy.cluster.hierarchy import linkage

    means = _fields(source).mean(axis=1, dtype="f8").compute()
    return linkage(means * _weights(source), "average")


def representatives(source, sketch):
    """The members' products on Dask, a stretch of time at once; then every choice is tried."""
    weights, fields = _weights(source), _fields(source).rechunk((-1, 24, -1))

    def products(block):
        x = ((block - block[0]) * weights).reshape(len(block), -1)
        return (x @ x.T).astype("f8")[:, None]

    chunks = len(fields), 1, len(fields)
    with threadpool_limits(1):
        gram = fields.map_blocks(products, chunks=chunks, dtype="f8").sum(axis=1).compute()
    apart = np.sqrt(np.abs(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram))
    return min(combinations(range(len(apart)), PICKED), key=lambda x: apart[[*x]].min(0).sum())


def analogues_of_one(source, sketch):
    """Brute force, in one pass of Dask."""
    x, weights = _lazy(source), _weights(source)
    query = x[QUERY].compute()

    def squares(block):
        differences = (block - query) * weights
        return np.vecdot(differences, differences)

    return np.argsort(x.map_blocks(squares, drop_axis=1, dtype="f4").compute())[1 : ANALOGUES + 1]


def analogues_of_all(source, sketch):
    """One symmetric BLAS product in float32, with all of the source in memory."""
    x = _loaded(source)
    x -= x[0].copy()
    products = x @ x.T
    squares = products.diagonal() - 2 * products
    np.fill_diagonal(squares, np.inf)
    return np.argpartition(squares, ANALOGUES)[:, :ANALOGUES]


def centres(rows, columns):
    return (np.arange(rows) + 0.5) * 180 / rows - 90, (np.arange(columns) + 0.5) * 360 / columns


def daily_files(source):
    return sorted(Path(f"{source}.daily").glob("*.nc"))


def _winters_by_cdo(out, file):
    chain = f"remapcon,{out}/grid -seasmean -selseason,DJF"
    subprocess.run(
        ["cdo", "-s", *chain.split(), file, out / file.name], check=True, capture_output=True
    )


def _shares(old, new, dim):
    """Each new row's or column's overlaps with the old ones, as fractions of it."""
    import xarray as xr

    edges = [
        np.r_[each - (each[1] - each[0]) / 2, each[-1] + (each[1] - each[0]) / 2]
        for each in (new, old)
    ]
    a, b = (np.sin(np.radians(each)) for each in edges) if dim == "lat" else edges
    shared = (np.minimum.outer(a[1:], b[1:]) - np.maximum.outer(a[:-1], b[:-1])).clip(0)
    return xr.DataArray(shared / shared.sum(axis=1, keepdims=True), dims=(f"new_{dim}", dim))


def _winters_by_xarray(out, file):
    import xarray as xr

    with xr.open_dataset(file, chunks={"time": 365}) as data:
        tas = data["tas"].sel(time=data["time"].dt.season == "DJF")
        winter = (tas["time"].dt.year + (tas["time"].dt.month == 12)).rename("winter")
        means = tas.groupby(winter).mean(dtype="f8").compute(scheduler="sync")
    for dim, new in zip(
        ("lat", "lon"), centres(round(180 / DEGREES), round(360 / DEGREES)), strict=True
    ):
        means = xr.dot(means, _shares(means[dim].values, new, dim), dim=dim, optimize=True)
        means = means.rename({f"new_{dim}": dim}).assign_coords({dim: new})
    means.astype("f4").rename("tas").rename(winter="time").to_netcdf(out / file.name)


def winter_means(source, sketch):
    """CDO, or else xarray, prepares a member on each core; then NumPy's anomalies and product."""
    import netCDF4

    files, out = daily_files(source), Path(outputs(sketch))
    lat, lon = centres(round(180 / DEGREES), round(360 / DEGREES))
    (out / "grid").write_text(
        f"gridtype=lonlat\nxsize={len(lon)}\nysize={len(lat)}\nxfirst={lon[0]}\nxinc={DEGREES}\n"
        f"yfirst={lat[0]}\nyinc={DEGREES}\n"
    )
    prepare, pool = _winters_by_cdo, ThreadPoolExecutor(os.cpu_count())
    if not shutil.which("cdo"):  # processes, since threads would wait at NetCDF's lock
        prepare, pool = _winters_by_xarray, ProcessPoolExecutor(mp_context=get_context("fork"))
    with pool:
        list(pool.map(partial(prepare, out), files))
    x = np.concatenate([netCDF4.Dataset(out / file.name)["tas"][1:-1].data for file in files])
    x = ((x - x.mean(axis=0)) * np.sqrt(np.cos(np.radians(lat)))[:, None]).reshape(len(x), -1)
    r = np.random.default_rng(0).standard_normal((x.shape[1], WINTER_K), dtype="f4")
    np.save(out / "winters.npy", x.astype("f4") @ r / WINTER_K**0.5)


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


ON_DASK = {audit, transform, append, mssa, bcm, regimes, regress, forced_response}
ON_DASK |= {distances, representatives, analogues_of_one}

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
