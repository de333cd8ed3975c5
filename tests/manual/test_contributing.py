"""The analysis that CONTRIBUTING.md teaches, added to a copy of the package."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import ensketch as es


@pytest.mark.slow
def test_one_folder_and_two_lines_give_a_function_a_command_and_a_report(root, tmp_path):
    package = shutil.copytree(root / "pipeline/ensketch", tmp_path / "ensketch")
    (package / "analyses/lengths").mkdir()
    page = (root / "CONTRIBUTING.md").read_text()
    for path, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        with (package / path).open("a") as file:
            file.write(code)
    with (package / "analyses/__init__.py").open("a") as file:
        file.write('_PACKAGES += ("lengths",)\n')
    x = np.random.default_rng(0).normal(size=(30, 8))
    xr.Dataset({"x": (("time", "cell"), x)}).to_netcdf(tmp_path / "x.nc")

    def python(*arguments):  # the working folder, and so the copy, comes first on its path
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    run = "run x.nc --out x.zarr --analyses lengths --option lengths.n=2"
    python("-m", "ensketch.cli", *run.split())
    longest = np.sort(np.linalg.norm(x, axis=1))[::-1]
    np.testing.assert_allclose(
        es.open_sketch(tmp_path / "x.zarr").load("lengths")["length"], longest[:2]
    )
    assert "Longest samples" in (tmp_path / "x.report.html").read_text()
    assert f"{longest[6]:.3g}" in python("-m", "ensketch.cli", "lengths", "x.zarr", "--n", "7")

    for folder in ("docs", "tests/manual"):
        shutil.copytree(root / folder, tmp_path / folder)
    tests = ["tests/manual/test_docstrings.py", "tests/manual/test_reference.py"]
    passed = python("-m", "pytest", "-v", *tests, "-k", "lengths or every_public_name")
    assert "[lengths] PASSED" in passed
