import json

import numpy as np
import pytest

import ensketch as es
from ensketch.cli.app import main


@pytest.fixture
def store(tmp_path):
    """A noisy wave of period 9.3 that travels round a ring."""
    turn = (
        np.linspace(0, 2 * np.pi, 60, endpoint=False) - 2 * np.pi * np.arange(500)[:, None] / 9.31
    )
    np.save(tmp_path / "x.npy", np.cos(turn) + 1e-3 * np.random.default_rng(0).random((500, 60)))
    es.project(tmp_path / "x.npy", k=20, store=tmp_path / "s.zarr")
    return str(tmp_path / "s.zarr")


def facts(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_eof(store, tmp_path, capsys):
    found = facts(capsys, "eof", store, "--n-modes", "2")
    assert found["explained_variance_ratio"] == pytest.approx([0.5, 0.5], abs=0.01)
    (tmp_path / "x.npy").rename(tmp_path / "y.npy")
    assert "sketch alone" in facts(capsys, "eof", store)["summary"]
    assert main(["eof", store, "--no-refine", "--source", str(tmp_path / "y.npy")]) == 0
    assert "North" in capsys.readouterr().out
    assert "components" in es.open_sketch(store).load("eof")


def test_mssa(store, capsys):
    options = ["--window", "20", "--n-modes", "3", "--surrogates", "19"]
    assert facts(capsys, "mssa", store, *options)["oscillation_period"] == pytest.approx(
        [9.31], 1e-3
    )
    assert main(["mssa", store, *options]) == 0
    assert "9.31 steps" in capsys.readouterr().out


def test_dimension(store, tmp_path, capsys):
    np.save(tmp_path / "lorenz.npy", es.lorenz63(2000))
    found = facts(capsys, "dimension", str(tmp_path / "lorenz.npy"))
    assert found["dimension"] == pytest.approx(2.05, abs=0.1)
    assert facts(capsys, "dimension", store, "--theiler", "490")["dimension"] is None


@pytest.mark.parametrize("call", ["eof --n-modes 0", "mssa --window 501", "dimension --theiler -1"])
def test_bad_calls_exit_with_2(store, capsys, call):
    command, *flags = call.split()
    assert main([command, store, *flags]) == 2
    assert len(capsys.readouterr().err.strip().splitlines()) == 1
