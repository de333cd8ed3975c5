"""docs/architecture.md against the code."""

import re
import tomllib

import pytest


@pytest.fixture(scope="module")
def page(root):
    return (root / "docs/architecture.md").read_text()


def test_its_layers_are_those_of_the_import_contract(page, root):
    contracts = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = (each["layers"] for each in contracts["contracts"] if each["type"] == "layers")
    rows = page.split("| Layer |")[1].split("\n\n")[0].splitlines()[2:]
    shown = [set(re.findall(r"`(\w+)", row.split("|")[1])) for row in rows]
    assert shown == [set(re.findall(r"\w+", layer)) for layer in layers]


def test_the_modules_that_it_names_exist(page, root):
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", page)
    assert paths
    assert [path for path in paths if not (root / "pipeline/ensketch" / path).exists()] == []
