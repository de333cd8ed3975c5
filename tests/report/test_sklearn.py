import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ensketch as es
from ensketch.engine import plain_projection
from ensketch.kernels.operators import KINDS
from ensketch.sklearn import BCM, RandomProjection


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def never(*arguments, **options):
    raise AssertionError("something was computed")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [RandomProjection(), RandomProjection(2), BCM(max_passes=10)], ids=str
)
def test_scikit_learn_accepts_it(estimator):
    assert len(check_estimator(estimator)) > 40


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_x_times_r(kind, monkeypatch):
    monkeypatch.setattr(plain_projection, "_COPY_VALUES", 200)
    x = noise(23, 150)
    sketch = es.project(x, k=21, kind=kind, seed=5)
    expected = x @ sketch.operator.matrix().compute()
    projection = RandomProjection(21, kind=kind, random_state=5)
    for given in (
        x,
        scipy.sparse.csc_array(x),
        da.from_array(x, (9, 7)),
        da.from_array(x, (9, -1)),
    ):
        np.testing.assert_allclose(projection.fit_transform(given), expected, atol=1e-10)
    np.testing.assert_array_equal(x, noise(23, 150))


def test_eps_holds_and_the_fitted_transformer_is_tiny():
    x = noise(60, 5000).astype("f4")
    projection = RandomProjection(eps=0.3, random_state=0)
    projected = projection.fit_transform(x)
    assert projected.dtype == "f4"
    assert es.min_dim(60, 0.3) <= projection.n_components_ < 1000
    assert np.abs(pdist(projected, "sqeuclidean") / pdist(x, "sqeuclidean") - 1).max() < 0.3
    assert len(pickle.dumps(projection)) < 1000


def test_dask_input_stays_lazy():
    x = noise(200, 30)
    lazy = da.from_array(x, (64, 12))
    neurons = BCM(2, max_passes=5, random_state=0).fit(x[:, :8])
    with dask.config.set(scheduler=never):
        projected = RandomProjection(8, random_state=0).fit_transform(lazy)
        responses = neurons.transform(projected)
    np.testing.assert_allclose(responses.compute(), neurons.transform(projected.compute()))


def test_rows_of_unknown_number_need_a_given_k():
    lazy = da.from_array(noise(30, 40), (8, 15))
    some = lazy[lazy[:, 0] > 0]
    projection = RandomProjection(6, random_state=0)
    found = projection.fit_transform(some).compute()
    np.testing.assert_allclose(found, projection.transform(some.compute()))
    with pytest.raises(ValueError, match="number of samples"):
        RandomProjection().fit(some)


def test_bcm_is_the_analysis_whatever_the_input():
    x = noise(300, 6) ** 2
    expected = es.bcm(x, 2, eta=0.1, holdout=False, seed=3)["response"]
    for given in (x, da.from_array(x, (70, 4))):
        found = BCM(2, eta=0.1, random_state=3).fit_transform(given)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_pipeline_finds_a_small_group_beneath_stronger_noise():
    group = np.arange(1500) % 4 == 0
    x = noise(1500, 8) * [9, 9, 9, 1, 1, 1, 1, 1]
    x[:, 5] += 8 * group
    x = x @ np.linalg.qr(noise(300, 8))[0].T
    steps = RandomProjection(40, random_state=0), BCM(random_state=0), LogisticRegression()
    assert make_pipeline(*steps).fit(x[:1000], group[:1000]).score(x[1000:], group[1000:]) > 0.98


@pytest.mark.parametrize("estimator", [RandomProjection(3), BCM(max_passes=3)], ids=str)
@pytest.mark.parametrize("wrap", [da.from_array, np.ma.masked_invalid, np.asarray])
def test_missing_values_are_refused(estimator, wrap):
    x = noise(40, 5)
    x[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        np.asarray(estimator.fit_transform(wrap(x)))
