"""Each page's `python` and `sh` blocks run in order, in a folder with tas_*.nc and tas.zarr."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import xarray as xr

import ensketch as es
from climate import member_files, temperatures
from ensketch.cli.app import main
from ensketch.cli.commands import COMMANDS, app
from ensketch.kernels.planted import planted

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# The README's lines that install the package or run these very tests: .ci/run does both.
RUN_BY_CI = re.compile(r"^.*(\b(pip|pipx|uv|uvx|pytest)\b|\.ci/run).*$", re.MULTILINE)
MAKES_THE_SKETCH = re.compile(r"(--out |store=\")tas\.zarr")


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    data = temperatures(3, 600, (12, 24), start="1951")
    data += planted((0.6, 0.4), members=3, steps=600, grid=(12, 24), modes=20, separation=16).values
    member_files(data, folder)
    (folder / "new").mkdir()
    member_files(data[:1].assign_coords(member=["r4"]) + np.float32(0.5), folder / "new")
    return folder


@pytest.fixture
def scratch(members, tmp_path, monkeypatch):
    shutil.copytree(members, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def make_sketch():
    es.project(es.open_ensemble("tas_*.nc", anomaly="month"), k=128, store="tas.zarr")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, scratch):
    text = page.read_text()
    blocks = [match for match in BLOCK.finditer(text) if match[2] in ("python", "sh")]
    if not blocks:
        pytest.skip("the page has nothing to run")
    if not any(MAKES_THE_SKETCH.search(block[3]) for block in blocks):
        make_sketch()
    names = {"__name__": "__main__"}
    for block in blocks:
        code = "\n" * text.count("\n", 0, block.start(3)) + dedent(block[3])  # keeps line numbers
        if block[2] == "python":
            exec(compile(code, page, "exec"), names)
        else:
            code = RUN_BY_CI.sub("", code) if page.name == "README.md" else code
            subprocess.run(["bash", "-euo", "pipefail", "-c", code, page.name], check=True)


@pytest.mark.slow
def test_the_example_in_each_help_runs(scratch):
    make_sketch()
    for path in Path().glob("tas_*.nc"):  # another variable, for `regress`
        rain = xr.load_dataset(path).rename(tas="pr")
        rain.to_netcdf(path.name.replace("tas", "pr"))
    # `demo` has tests of its own, and `append` comes last because it adds a member without rain.
    for command in [*sorted(COMMANDS.keys() - {"demo", "append"}), "append"]:
        example = re.search("Example: `ensketch (.*)`", app[command].default_command.__doc__)[1]
        assert main(shlex.split(example.replace("submit", "submit --dry-run"))) == 0, example


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere_and_no_block_escapes_by_its_language(page):
    text = page.read_text()
    assert {match[2] for match in BLOCK.finditer(text)} <= {
        "python",
        "sh",
        "text",
        "toml",
        "yaml",
        "json",
    }
    for link in re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", text)):
        assert (page.parent / link).exists(), link
