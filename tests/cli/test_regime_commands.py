import json

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from ensketch.cli.app import main
from ensketch.kernels.planted import planted


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regimes")
    values = planted((4, 1), members=1, steps=3000, grid=(40,), modes=5, separation=12).values
    np.save(folder / "x.npy", values[0])
    es.project(folder / "x.npy", k=32, store=folder / "s.zarr", audit=False)
    return str(folder / "s.zarr")


def test_regimes_prints_and_saves(store, capsys):
    assert main(["regimes", store, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["verdict"], facts["n_regimes"], facts["supported"]) == ("regimes", 2, True)
    assert facts["share"] == pytest.approx([0.8, 0.2], abs=0.06)
    assert xr.open_zarr(store, group="regimes", consolidated=False)["patterns"].shape == (2, 40)
    assert main(["regimes", store, "--n-regimes", "3", "--no-patterns"]) == 0
    assert "do not support n_regimes=3" in capsys.readouterr().out


def test_the_method_is_a_flag(store, capsys):
    assert main(["regimes", store, "--method", "kmeans", "--max-regimes", "2", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["method"], facts["n_groups"], len(facts["p_surrogates"])) == ("kmeans", [2], 1)


def test_bcm_prints_and_saves(store, capsys):
    flags = ["bcm", store, "--n-neurons", "2", "--eta", "0.1"]
    assert main([*flags, "--n-axes", "8", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["converged"] is True
    assert facts["theta"] == pytest.approx(es.open_sketch(store).load("bcm")["theta"].values)
    assert main([*flags, "--raw", "--max-passes", "5"]) == 0
    assert "no samples were held out" in capsys.readouterr().out


def test_singular_inhibition_is_a_bad_call(store, capsys):
    assert main(["bcm", store, "--n-neurons", "3", "--eta", "0.5"]) == 2
    assert "singular" in capsys.readouterr().err
