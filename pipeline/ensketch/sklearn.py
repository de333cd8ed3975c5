"""scikit-learn transformers. NumPy input gives NumPy output, and Dask input stays lazy."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ensketch.analyses.bcm import bcm
from ensketch.analyses.bcm.options import Optimizer, Sigma
from ensketch.analyses.bcm.work import apply_bcm, trained_neurons
from ensketch.engine.operator import Operator
from ensketch.engine.plain_projection import project_array, project_lazily
from ensketch.engine.rows import Rows
from ensketch.engine.scheduler import on_driver
from ensketch.kernels.bounds import default_dim
from ensketch.kernels.operators import EXACT
from ensketch.sketch.request import Request
from ensketch_storage.errors import InputError

__all__ = ["BCM", "RandomProjection"]

RandomState = int | np.random.RandomState | None

_FLOATS = [np.float64, np.float32]


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def _validated(self, x: Any, reset: bool, finite: bool = True, least: int = 1) -> Any:
        """x as an array of floats: NumPy, CSR or Dask. Of the last only the shape is checked."""
        if not reset:
            check_is_fitted(self)
        x = x.data if isinstance(x, xr.DataArray) else x
        if not isinstance(x, da.Array):
            return validate_data(
                self,
                x.astype(float).filled(np.nan) if np.ma.is_masked(x) else x,
                reset=reset,
                dtype=_FLOATS,
                accept_sparse=self.__sklearn_tags__().input_tags.sparse and "csr",
                ensure_all_finite=finite,
                ensure_min_samples=least,
            )
        if x.ndim != 2 or x.dtype.kind not in "biuf" or not x.shape[1] > 0:
            raise InputError(f"X must be samples × features of numbers, not {x.dtype} {x.shape}.")
        validate_data(self, x, reset=reset, skip_check_array=True)
        return x if x.dtype in _FLOATS else x.astype(float)


class RandomProjection(_Transformer):
    """`ensketch.project` for a plain matrix. R is never stored, so a fitted one is tiny.

    Parameters
    ----------
    n_components
        k, or "auto" for what `eps` needs at the number of samples fitted. Where that is no fewer
        than the features, "auto" passes the data through unchanged.
    eps
        The most that any squared distance may change, as a fraction.
    kind
        "fourier", "gaussian", "unit-gaussian" or "rademacher".
    random_state
        A whole number is the `seed` of `ensketch.project`, and gives the same R.

    Attributes
    ----------
    n_components_
        k.
    operator_
        R: `operator_.matrix()` is a lazy features × k Dask array.

    Examples
    --------
    >>> from ensketch.sklearn import RandomProjection
    >>> RandomProjection(16, random_state=0).fit_transform(np.eye(200)).shape
    (200, 16)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        eps: float = 0.1,
        kind: str = "fourier",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.kind = kind
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Choose R for the shape of X, and return the transformer."""
        return self._fit_shape(*self._validated(X, reset=True).shape)

    def transform(self, X: ArrayLike) -> Rows:
        """X·R, samples × k."""
        return self._project(self._validated(X, reset=False, finite=False))

    def fit_transform(self, X: ArrayLike, y: object = None) -> Rows:
        """`fit` and `transform`, in one pass over X."""
        x = self._validated(X, reset=True, finite=False)  # the projection itself finds a NaN
        return self._fit_shape(*x.shape)._project(x)

    def _fit_shape(self, n: int, d: int) -> Self:
        wanted = None if self.n_components == "auto" else self.n_components
        asked = Request.checked(self.eps, wanted, self.kind, _seed(self.random_state))
        if asked.k is None and np.isnan(n):
            raise InputError('n_components="auto" needs the number of samples, which is unknown.')
        k = asked.k or default_dim(max(2, n), self.eps)
        if asked.k is None and (k >= d or asked.kind == EXACT):
            self.operator_ = Operator.exact(np.ones(d, bool), asked.seed)
        else:
            self.operator_ = Operator.random(self.kind, k, asked.seed, d)
        self.n_components_ = self._n_features_out = self.operator_.k
        return self

    def _project(self, x: Rows) -> Rows:
        if isinstance(x, da.Array):
            return project_lazily(self.operator_, x)
        with on_driver():
            return project_array(self.operator_, x)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class BCM(_Transformer):
    """`ensketch.bcm` for independent samples: `transform` gives the neurons' responses.

    Parameters
    ----------
    n_neurons, eta, sigma, bias, optimizer, n_axes, raw, tolerance, max_passes
        As in `ensketch.bcm`.
    holdout
        Keep 30% of the samples from training. In scikit-learn that is usually cross-validation's
        job.
    random_state
        A whole number is the `seed` of `ensketch.bcm`.

    Attributes
    ----------
    components_, mean_, intercept_
        Before inhibition and σ, the neurons get `(X − mean_) @ components_.T + intercept_`.
    result_
        The Dataset of `ensketch.bcm`.

    Examples
    --------
    >>> from ensketch.sklearn import BCM
    >>> BCM(n_neurons=1, random_state=0).fit_transform(es.lorenz63(200)).shape
    (200, 1)
    """

    def __init__(
        self,
        n_neurons: int = 3,
        *,
        eta: float = 0.0,
        sigma: Sigma | None = None,
        bias: bool = False,
        optimizer: Optimizer = "lbfgs",
        n_axes: int = 64,
        raw: bool = False,
        holdout: bool = False,
        tolerance: float | None = None,
        max_passes: int = 1000,
        random_state: RandomState = None,
    ) -> None:
        self.n_neurons = n_neurons
        self.eta = eta
        self.sigma = sigma
        self.bias = bias
        self.optimizer = optimizer
        self.n_axes = n_axes
        self.raw = raw
        self.holdout = holdout
        self.tolerance = tolerance
        self.max_passes = max_passes
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train the neurons on the rows of X, and return the transformer."""
        x = self._validated(X, reset=True, least=2)
        if isinstance(x, da.Array):  # or the rows and columns with a NaN would be dropped
            x = _finite(x).compute_chunk_sizes() if np.isnan(x.shape[0]) else _finite(x)
        settings = self.get_params()
        seed = _seed(settings.pop("random_state"))
        self.result_ = bcm(x, **settings, independent=True, patterns=False, seed=seed)
        self.components_ = self.result_["weights"].values.T
        self.mean_, self.intercept_ = self.result_["centre"].values, self.result_["bias"].values
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> Rows:
        """The responses, samples × neurons."""
        x = self._validated(X, reset=False)
        if not isinstance(x, da.Array):
            return apply_bcm(self.result_, x).values
        rows = _finite(x.rechunk({1: -1}))
        chunks = rows.chunks[0], (self._n_features_out,)
        respond = trained_neurons(self.result_).respond
        meta = np.empty((0, 0))
        responses: da.Array = rows.map_blocks(
            respond, chunks=chunks, meta=meta, token="bcm-responses"
        )
        return responses


def _finite(x: da.Array) -> da.Array:
    """The same array, which raises when a block with a missing value is computed."""
    checked: da.Array = x.map_blocks(
        partial(check_array, ensure_min_samples=0), meta=np.empty((0, 0), x.dtype)
    )
    return checked


def _seed(random_state: RandomState) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
