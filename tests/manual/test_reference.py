"""The reference is made from the code, so these tests name no analysis."""

import inspect
import re
import runpy
import subprocess
import sys
from html import unescape
from operator import attrgetter

import numpy as np
import pytest

import ensketch as es
from ensketch.cli.commands import COMMANDS, app


def flags_of(command):
    arguments = app[command].assemble_argument_collection()
    return [each.name for each in arguments if each.name.startswith("--") and not each.children]


def test_the_reference_gets_every_public_name_and_flag(root, monkeypatch):
    for command in COMMANDS:  # generating changes them
        monkeypatch.setattr(app[command], "help", app[command].help)
    filled = runpy.run_path(str(root / "docs/generated.py"))["filled"]
    page = filled((root / "docs/reference.md").read_text())
    for name in es.__all__:
        assert re.search(rf":: ensketch\.{name}\b", page) or f"`es.{name}`" in page
    for command in COMMANDS:
        section = page.split(f"\n### ensketch {command}\n")[1].split("\n### ")[0]
        assert f"Example: `ensketch {command}" in section
        for flag in flags_of(command):
            assert re.search(rf"^\* `[^`]*{flag}[ ,`]", section, re.MULTILINE), flag


def test_the_attributes_in_the_reference_exist(root):
    ensemble = es.open_ensemble(np.random.default_rng(0).normal(size=(20, 200)))
    made = {"Ensemble": ensemble, "Plan": es.plan(ensemble), "Sketch": es.project(ensemble, k=16)}
    table = (root / "docs/reference.md").read_text().split("| Object |")[1].split("\n\n")[0]
    for row in table.splitlines()[2:]:
        _, kind, names, *_ = row.split("|")
        if kind.strip():
            owner = made.pop(kind.strip(" `"))
        attrgetter(*re.findall(r"`([\w.]+)", names))(owner)
    assert not made


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_shows_every_keyword(root, tmp_path):
    pytest.importorskip("sphinx", reason="the site needs the docs extra")
    build = [sys.executable, "-m", "sphinx", "-W", "-q", "-c", "docs", ".", tmp_path]
    subprocess.run(build, cwd=root, check=True)
    assert 'href="docs/reference.html"' in (tmp_path / "index.html").read_text()
    page = (tmp_path / "docs/reference.html").read_text()
    for name in es.__all__:
        if inspect.isfunction(function := getattr(es, name)):
            heading = page.split(f'id="ensketch.{name}">')[1].split("</dt>")[0]
            words = re.findall(r"\w+", unescape(re.sub("<[^>]*>", "", heading)))
            assert set(inspect.signature(function).parameters) <= set(words), name
    for command in COMMANDS:
        assert f'<section id="ensketch-{command}">' in page
