import json
import re
import subprocess
import sys

import pytest

from ensketch.cli.app import main
from ensketch.cli.commands import COMMANDS


def test_the_demo_finds_regimes_that_eofs_miss(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["k"] < facts["n_features"] / 3
    assert facts["audit"]["violations"] == 0
    assert facts["eof"]["adjusted_rand_index"] < 0.05
    assert facts["regimes"]["adjusted_rand_index"] > 0.95
    assert facts["regimes"]["n_regimes"] == facts["planted_regimes"]
    assert (tmp_path / facts["report"]).read_text().count("<img") == 3


@pytest.mark.parametrize("name", ["", "demo_r3.nc", "demo.report.html", "demo.zarr"])
def test_the_demo_overwrites_nothing_that_is_not_its_own(tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    assert main(["demo", "--out", str(tmp_path / "out")]) == 2
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example(command, capsys):
    assert main([command, "--help"]) == 0
    assert re.search(rf"Example:\s+`?ensketch {command}", capsys.readouterr().out)


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from ensketch.cli.app import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    main([*words, "--help"])
assert not {{"numpy", "dask", "xarray", "matplotlib", "fsspec"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
