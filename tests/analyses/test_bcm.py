import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import ensketch as es
from ensketch.engine import rows
from ensketch.kernels.planted import planted

SIGMAS = {
    "linear": lambda a: a,
    "tanh": lambda a: 5 * np.tanh(a / 5),
    "relu": lambda a: a * (a > 0),
}
SHARES = np.array([0.5, 0.3, 0.2])
INPUTS = np.array([[1.0, 0.2, 0.1], [0.3, 1.1, 0.0], [0.1, 0.4, 0.9]])
DRAWS = np.repeat(INPUTS, [5, 3, 2], axis=0)


def responses(x, weights, eta, sigma):
    c = x.astype("f8") @ weights
    others = c @ (1 - np.eye(weights.shape[1]))
    return SIGMAS[sigma](c - eta * others)


def risks(x, weights, eta, sigma):
    c = responses(x, weights, eta, sigma)
    return (c**2).mean(axis=0) ** 2 / 4 - (c**3).mean(axis=0) / 3


def skewed(n=300, q=5, count=3):
    rng = np.random.default_rng(0)
    return rng.exponential(size=(n, q)) - 0.8, rng.standard_normal((q, count))


@pytest.mark.parametrize("eta", [0.0, 0.2])
def test_selective_neurons_are_fixed_points(eta):
    inhibition = (1 + eta) * np.eye(3) - eta
    weights = np.linalg.inv(INPUTS) / SHARES @ np.linalg.inv(inhibition)
    found = es.bcm_statistics(DRAWS, weights, eta)
    np.testing.assert_allclose(found["gradient"], 0, atol=1e-10)
    np.testing.assert_allclose(found["theta"], 1 / SHARES, rtol=1e-12)
    np.testing.assert_allclose(found["risk"], -1 / (12 * SHARES**2), rtol=1e-12)


@pytest.mark.parametrize("optimizer", ["lbfgs", "gradient"])
@pytest.mark.parametrize("eta", [0.0, 0.2])
def test_raw_neurons_learn_to_answer_one_input(optimizer, eta):
    result = es.bcm(
        DRAWS, 3, eta=eta, raw=True, optimizer=optimizer, tolerance=1e-10, max_passes=5000
    )
    answers = responses(INPUTS, result["weights"].values, eta, "linear")
    chosen = answers.argmax(axis=0)
    assert result["converged"]
    np.testing.assert_allclose(answers, np.eye(3)[:, chosen] / SHARES[chosen], atol=1e-8)
    np.testing.assert_allclose(result["risk"], -1 / (12 * SHARES[chosen] ** 2), atol=1e-8)
    first = [list(chosen).index(each) for each in chosen]
    assert result["repeats"].values.tolist() == [-1 if i == n else i for n, i in enumerate(first)]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_the_stochastic_rule_becomes_orthogonal_to_one_of_two_inputs(batch_size):
    pair = np.array([[1.0, 0.3], [0.2, 1.0]])
    x = np.tile(pair, (100, 1))
    result = es.bcm(x, 1, raw=True, optimizer="stochastic", batch_size=batch_size)
    assert result["converged"]
    np.testing.assert_allclose(np.sort(pair @ result["weights"].values[:, 0]), [0, 2], atol=0.1)


def test_the_best_linear_risk_along_a_direction_is_set_by_its_skewness():
    x = skewed(q=1)[0]
    gamma = (x**3).mean() / (x**2).mean() ** 1.5
    assert es.bcm(x, 1, raw=True)["risk"].item() == pytest.approx(-(gamma**4) / 12, abs=1e-8)


@pytest.mark.parametrize("sigma", SIGMAS)
def test_gradient_matches_finite_differences(sigma):
    x, weights = skewed()
    steps = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    rises = [risks(x, weights + h, 0.3, sigma) - risks(x, weights - h, 0.3, sigma) for h in steps]
    expected = np.sum(rises, axis=1).reshape(weights.shape) / 2e-6
    found = es.bcm_statistics(x, weights, 0.3, sigma)["gradient"]
    np.testing.assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max())


def check_statistics(given_x, x, weights, sigma="tanh"):
    found, c = es.bcm_statistics(given_x, weights, 0.1, sigma), responses(x, weights, 0.1, sigma)
    np.testing.assert_allclose(found["theta"], (c**2).mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(found["third_moment"], (c**3).mean(axis=0), rtol=1e-11)
    np.testing.assert_allclose(found["risk"], risks(x, weights, 0.1, sigma), rtol=1e-11)
    whole = es.bcm_statistics(x, weights, 0.1, sigma)["gradient"]
    np.testing.assert_allclose(found["gradient"], whole, rtol=1e-10)


@given(st.integers(10, 300), st.integers(1, 5), st.sampled_from(list(SIGMAS)))
def test_statistics_ignore_chunking(height, width, sigma):
    x, weights = skewed()
    x = x.astype("f4")
    check_statistics(da.from_array(x, (height, width)), x, weights, sigma)


@pytest.mark.parametrize("chunks", [(70, 5), (300, 2), (64, 3)])
def test_statistics_on_worker_processes(client, tmp_path, chunks):
    x, weights = skewed()
    stored = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks)
    lazy = da.from_zarr(stored)
    for form in (da.from_array(x, chunks), stored, tmp_path / "x.zarr", lazy, xr.DataArray(lazy)):
        check_statistics(form, x, weights)
    check_statistics(2 * lazy[5:], 2 * x[5:], weights)


def test_statistics_split_into_many_tasks(monkeypatch, tmp_path):
    monkeypatch.setattr(rows, "_TASK_BYTES", 1000)
    monkeypatch.setattr(rows, "_READ_BYTES", 400)
    monkeypatch.setattr(rows, "_SLAB_VALUES", 1)
    x, weights = skewed()
    check_statistics(zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(7, 2)), x, weights)
    check_statistics(da.from_array(x, (300, 1)), x, weights)


def test_an_absent_chunk_is_refused_unless_the_data_is_sparse(tmp_path):
    x, weights = skewed()
    x[:100] = 0
    stored = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(100, 5))
    with pytest.raises((es.InputError, OSError), match="absent"):
        es.bcm_statistics(stored, weights)
    found = es.bcm_statistics(stored, weights, sparse=True)
    np.testing.assert_allclose(found["risk"], risks(x, weights, 0, "linear"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eta": 0.5}, "singular"),
        ({"eta": -1}, "eta must"),
        ({"sigma": "cubic"}, "sigma must"),
        ({"weights": np.ones((4, 3))}, "5 × N"),
        ({"weights": np.full((5, 3), np.nan)}, "finite"),
        ({"x": np.full((9, 5), np.nan)}, "missing"),
        ({"x": np.ones((0, 5))}, "n × q"),
        ({"x": np.ones(5)}, "n × q"),
    ],
)
def test_bad_statistics_calls(change, message):
    x, weights = skewed()
    with pytest.raises(es.InputError, match=message):
        es.bcm_statistics(**{"x": x, "weights": weights} | change)


@pytest.mark.parametrize(
    "options",
    [
        {"eta": 0.5},
        {"n_neurons": 0},
        {"optimizer": "adam"},
        {"rate": 0},
        {"initial": np.ones((2, 2))},
    ],
)
def test_bad_training_calls(options):
    with pytest.raises(es.InputError):
        es.bcm(skewed()[0], **options)


def test_fitted_noise_shows_as_noise():
    result = es.bcm(np.random.default_rng(0).standard_normal((2000, 100)))
    assert result["training_index"].min() > 0.4 > np.abs(result["held_out_index"]).max()
    assert result["p_value"].min() > 0.05
    assert result.attrs["summary"].startswith("No lopsided direction was found")


@pytest.fixture(scope="module")
def rare():
    truth = planted((0.85, 0.15), members=10, steps=300, grid=(6, 8), modes=6, separation=12)
    return truth, xr.DataArray(truth.values + 280, dims=("member", "time", "y", "x"))


@pytest.mark.parametrize("optimizer", ["lbfgs", "gradient", "stochastic"])
def test_every_optimizer_finds_a_rare_regime(rare, optimizer, monkeypatch):
    # Only the risk of all neurons together must fall, so a repeat has to stay in the history.
    monkeypatch.setattr("ensketch.analyses.bcm.work._ALIKE", np.inf)
    truth, data = rare
    result = es.bcm(data, 2, eta=0.1, n_axes=8, optimizer=optimizer)
    best = result.isel(neuron=result["held_out_index"].argmax("neuron"))
    assert result["converged"] and best["p_value"] < 0.01
    assert np.corrcoef(best["response"], truth.labels.ravel())[0, 1] > 0.9
    assert (np.diff(result["history"].sum("neuron")) < 1e-9).all()
    standard = (best["response"] - best["response"].mean()) / best["response"].std()
    expected = np.tensordot(standard, truth.values.reshape(3000, 6, 8), 1) / 3000
    np.testing.assert_allclose(best["patterns"], expected, atol=1e-4)


def test_running_out_of_passes_is_said(rare):
    result = es.bcm(rare[1], max_passes=3)
    assert not result["converged"] and result.sizes["step"] == 3
    assert "did not converge" in result.attrs["summary"]


def test_a_stored_result_applies_to_new_samples(rare, tmp_path):
    sketch = es.project(rare[1], k=32, store=tmp_path / "s.zarr", audit=False)
    es.bcm(sketch, eta=0.1, bias=True)
    result = es.open_sketch(tmp_path / "s.zarr").load("bcm")
    again = es.apply_bcm(result, rare[1].isel(member=[0], time=slice(5)), sketch=sketch)
    np.testing.assert_allclose(again, result["response"][:5], atol=1e-2)
    trained = result["response"].values[~result["held_out"].values]
    risk = (trained**2).mean(axis=0) ** 2 / 4 - (trained**3).mean(axis=0) / 3
    np.testing.assert_allclose(result["history"][-1], risk, rtol=1e-3)
    with pytest.raises(es.InputError, match="32 components"):
        es.apply_bcm(result, np.ones((4, 48)))
    with pytest.raises(es.InputError, match="sketch="):
        es.apply_bcm(result, rare[1])


def test_a_small_sketch_needs_no_scheduler_per_pass(rare):
    sketch, calls = es.project(rare[1], k=32, audit=False), []

    def counting(graph, keys, **options):
        calls.append(keys)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=counting):
        result = es.bcm(sketch, patterns=False)
    assert len(calls) <= 1 < 10 < result.sizes["step"]


@pytest.fixture
def in_blocks(rare, out_of_core):
    """A stored sketch in three blocks that are not held in memory, and its result in memory."""
    expected = es.bcm(es.project(rare[1], k=32, audit=False), 1, n_axes=8, tolerance=1e-4)
    return out_of_core.sketch(rare[1], 1000, k=32), expected


def test_training_out_of_core_gives_the_same_neuron(in_blocks, out_of_core):
    sketch, expected = in_blocks
    found = es.bcm(sketch, 1, n_axes=8, tolerance=1e-4)
    np.testing.assert_allclose(found["response"], expected["response"], atol=1e-2)
    stochastic = es.bcm(
        sketch, 1, n_axes=8, optimizer="stochastic", initial=found["input_weights"] / 2
    )
    np.testing.assert_allclose(stochastic["risk"], expected["risk"], rtol=0.05)
    assert out_of_core.ran("bcm-moments", "bcm-rule", "bcm-responses")


def test_training_on_worker_processes(in_blocks, out_of_core, client):
    sketch, expected = in_blocks
    found = es.bcm(sketch, 1, n_axes=8, tolerance=1e-4)
    np.testing.assert_allclose(found["response"], expected["response"], atol=1e-2)
    assert out_of_core.ran("bcm-moments", "bcm-responses")


@pytest.mark.parametrize("eta", [0.0, 0.1])
def test_neurons_that_end_up_alike_are_left_out(eta):
    x = np.random.default_rng(0).exponential(size=(2000, 2))  # two optima for five neurons
    result = es.bcm(x, 5, eta=eta, holdout=False)
    assert result.sizes["neuron"] == result["patterns"].shape[0] == 2
    assert "repeats: 3 of the 5" in result.attrs["summary"]
    assert sorted(np.corrcoef(result["response"].T, x.T)[:2, 2:].argmax(axis=1)) == [0, 1]
    centred, weights = x - result["centre"].values, result["weights"].values
    arguments = centred, weights, result.attrs["eta"], "tanh"
    np.testing.assert_allclose(result["response"], responses(*arguments), atol=1e-6)
    np.testing.assert_allclose(result["history"][-1], risks(*arguments), rtol=1e-6)
    np.testing.assert_allclose(es.apply_bcm(result, x), result["response"], atol=1e-6)
    assert es.bcm(x, 5, eta=eta, raw=True, max_passes=50).sizes["neuron"] == 5


def test_stone_sample_size():
    assert es.stone_sample_size(8, 2, 0.01) == 10**6
    n = es.stone_sample_size(3, 1, 0.07)
    assert n ** (-2 / 5) <= 0.07 < (n - 1) ** (-2 / 5)
    assert es.stone_sample_size(55_296, 2, 0.01) == np.inf
    for arguments in ((0, 2, 0.1), (8, -1, 0.1), (8, 2, 1.5)):
        with pytest.raises(es.InputError):
            es.stone_sample_size(*arguments)


def test_masked_and_ragged_input_get_one_sentence():
    x = np.ma.masked_array(np.arange(12.0).reshape(6, 2), False)
    whole = es.bcm_statistics(da.from_array(x, 3), [1, 0])
    assert whole["theta"].item() == pytest.approx((x[:, 0] ** 2).mean())
    with pytest.raises(es.InputError, match="missing"):
        es.bcm_statistics(da.ma.masked_equal(da.from_array(x.data, 3), 7), [1, 0])
    for arguments in ((x, [[1, 2], [1]]), ([[1, 2], [1]], [1, 0])):
        with pytest.raises(es.InputError, match="rows of one length"):
            es.bcm_statistics(*arguments)


def test_a_lopsided_eof_is_found_among_few_samples():
    found = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, group = rng.standard_normal((600, 60)) * np.linspace(1, 0.3, 60), rng.random(600) < 0.3
        x[:, 0] += 8 * group
        responses = es.bcm(x, independent=True, seed=seed, patterns=False)["response"].values
        found += abs(np.corrcoef(group, responses.T)[0, 1:]).max() > 0.6
    assert found >= 8
