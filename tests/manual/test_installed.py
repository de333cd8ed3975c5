"""Fresh environments, which get their dependencies from the package index."""

import inspect
import json
import re
import subprocess
import sys
from zipfile import ZipFile

import pytest

import ensketch as es

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def users_folder(tmp_path_factory):
    """Both installs run the demo here, so the second finds the first one's files."""
    folder = tmp_path_factory.mktemp("user")
    for name in ("pipeline", "storage", "cluster_configs"):
        (folder / f"{name}.py").write_text(
            "raise SystemExit('the user\\'s own module was imported')"
        )
    return folder


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, root)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_files_that_are_not_modules(wheel):
    assert set(ZipFile(wheel).namelist()) >= {
        "ensketch/__init__.pyi",
        "ensketch/py.typed",
        "ensketch/figures/coasts.txt",
        "ensketch/reporting/page.html",
        "ensketch_clusters/presets/slurm.yaml",
    }


def test_mypy_shows_a_user_the_real_signatures(wheel, tmp_path):
    pytest.importorskip("mypy", reason="mypy is in the lint extra")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", wheel)
    names = [name for name in es.__all__ if inspect.isfunction(getattr(es, name))]
    lines = [f"reveal_type(es.{name})" for name in names]
    mistakes = ['es.project("tas.nc", k="8")', 'es.eof("tas.zarr", nmodes=3)']
    (tmp_path / "user.py").write_text("\n".join(["import ensketch as es", *lines, *mistakes]))
    command = ["-m", "mypy", "--python-executable", tmp_path / "env/bin/python", "user.py"]
    said = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True
    ).stdout

    shown = dict(zip(names, re.findall('Revealed type is "(.*)"', said), strict=True))
    for name, signature in shown.items():
        keywords = inspect.signature(getattr(es, name)).parameters
        assert set(re.findall(r"(\w+): ", signature)) >= set(keywords), name
    assert re.search(r"\beps: float \| None =.* -> [\w.]+\.Sketch$", shown["project"])
    assert re.search(r"\bn_modes: int =.* -> xarray[\w.]+Dataset$", shown["eof"])
    assert re.findall(r"error: .*\[(.*)\]", said) == ["arg-type", "call-arg"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_runs_through_to_the_report(origin, root, wheel, users_folder, tmp_path):
    if origin == "wheel":
        package = wheel
    elif (root / ".git").exists():
        package = f"git+{root.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", package)

    # With -m, the working folder comes first on Python's path.
    command = ["ensketch"] if origin == "wheel" else ["python", "-m", "ensketch.cli"]
    (users_folder / "ensketch-demo/demo.report.html").unlink(missing_ok=True)
    printed = subprocess.check_output(
        [tmp_path / "env/bin" / command[0], *command[1:], "demo", "--json"], cwd=users_folder
    )
    facts = json.loads(printed)
    assert facts["regimes"]["n_regimes"] == 3
    assert (users_folder / facts["report"]).read_text().count("<img") == 3
