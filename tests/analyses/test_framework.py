"""What every analysis gets from its declaration and from the one runner."""

import json

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.cli.app import main

VALUES = np.random.default_rng(0).standard_normal((60, 12)) + 5 * np.sin(
    np.arange(60)[:, None] + np.arange(12)
)
QUICK = {
    "audit": {"pairs": 20},
    "eof": {"n_modes": 2},
    "mssa": {"window": 10, "n_modes": 2, "surrogates": 0},
    "correlation_dimension": {"theiler": 0},
    "bcm": {"n_neurons": 1, "max_passes": 5},
    "regimes": {"n_regimes": 2, "method": "bcm"},
}


@pytest.fixture
def store(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    es.project(tmp_path / "x.npy", k=8, audit=False, store=tmp_path / "s.zarr")
    return str(tmp_path / "s.zarr")


@pytest.mark.parametrize("name", QUICK)
def test_a_result_is_saved_with_its_options_unless_that_is_declined(store, name):
    getattr(es, name)(store, **QUICK[name], save=False)
    assert es.open_sketch(store).results == []
    getattr(es, name)(store, **QUICK[name])
    recorded = json.loads(es.open_sketch(store).load(name).attrs["options"])
    assert QUICK[name].items() <= recorded.items()


@pytest.mark.parametrize("name", QUICK)
def test_users_dimensions_may_have_any_name_of_a_result(name):
    def analyse(sample, cell):
        coords = {sample: np.arange(60) + 100, cell: np.arange(12) + 200}
        data = es.open_ensemble(xr.DataArray(VALUES, coords, name="u"), sample_dims=sample)
        return getattr(es, name)(es.project(data, k=8, audit=False), **QUICK[name])

    plain = analyse("row_number", "cell_number")
    ours = {*plain.dims, *plain.variables} - {"row_number", "cell_number", "sample"}
    ours = sorted(ours | {"component", "term"})
    for sample, cell in zip(ours, np.roll(ours, 1).tolist(), strict=True):
        result = analyse(sample, cell)
        for key, each in plain.data_vars.items():
            np.testing.assert_array_equal(result[key], each, err_msg=f"{sample}, {cell}")
        kept = [each.values.flat[0] for each in result.coords.values() if each.size]
        assert (100 in kept, 200 in kept) == ("row_number" in plain, "cell_number" in plain)


@pytest.mark.parametrize("name", ["order", "projection", "eof", "field_0", "a/b", ".ensketch"])
def test_samples_may_have_any_name_of_the_store(tmp_path, name):
    data = xr.DataArray(VALUES, {name: np.arange(60) + 100}, (name, "component"), "u")
    es.project(es.open_ensemble(data, sample_dims=name), k=8, store=tmp_path)
    modes = es.eof(tmp_path, 2, source=data, refine=False)
    (labels,) = (
        es.open_sketch(tmp_path).load("eof")["scores"].isel(mode=0, drop=True).coords.values()
    )
    np.testing.assert_array_equal(labels, data[name])
    assert es.eof_reconstruction(modes)["u"].shape == VALUES.shape


@pytest.mark.parametrize(
    "words",
    [
        "eof --no-refine --tolerance 0.1",
        "mssa --surrogates 0 --level 0.1",
        "bcm --batch-size 4",
        "bcm --raw --n-axes 4",
        "regimes --no-patterns --source x.npy",
        "regimes --n-regimes 2 --max-regimes 3",
        "report --workers 2",
        "eof --scheduler file.json --workers 2",
        "run --out o.zarr --analyses eof --option mssa.window=5",
        "run --out o.zarr --report a.html --no-report",
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(store, capsys, words):
    command, *flags = words.split()
    assert main([command, store, *flags]) == 2
    last = [flag for flag in flags if flag.startswith("--")][-1]
    assert (flags[-1] if last == "--option" else last) in capsys.readouterr().err


def test_verbose_tells_what_was_chosen_and_only_when_asked(store, capsys):
    assert main(["eof", store, "--verbose"]) == 0
    assert "eof of a sketch of 60 × 8" in capsys.readouterr().err
    assert main(["eof", store]) == 0
    assert "ensketch." not in capsys.readouterr().err


def test_no_coordinate_is_stored_under_the_name_of_a_result():
    from ensketch.analyses import catalogue
    from ensketch.ensemble.names import storable

    names = {each.name: None for each in catalogue()}
    assert not names.keys() & storable(names).keys()
