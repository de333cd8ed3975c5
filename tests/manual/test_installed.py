"""Fresh environments, which get their dependencies from the package index."""

import json
import subprocess
import sys

import pytest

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


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_runs_through_to_the_report(origin, root, users_folder, tmp_path):
    if origin == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, root)
        (package,) = tmp_path.glob("*.whl")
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
