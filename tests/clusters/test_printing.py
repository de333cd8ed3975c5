"""A run ends well whatever becomes of what it prints."""

import os
import subprocess
import sys

import numpy as np

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}


def run(folder, **streams):
    np.save(folder / "x.npy", np.random.default_rng(0).random((30, 200)))
    words = ["run", "x.npy", "--k=16", "--out=x.zarr", "--analyses=none", "--no-report"]
    command = [sys.executable, "-m", "ensketch.cli", *words]
    done = subprocess.run(command, cwd=folder, env=os.environ | ASCII, **streams)
    assert done.returncode == 0, done.stderr
    assert (folder / "x.zarr/zarr.json").exists()
    return done


def test_symbols_are_spelled_out_in_an_ascii_locale(tmp_path):
    done = run(tmp_path, capture_output=True)
    assert "30 x 16" in (done.stdout + done.stderr).decode("ascii")


def test_a_pipe_that_nobody_reads(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        run(tmp_path, stdout=pipe, stderr=pipe)
