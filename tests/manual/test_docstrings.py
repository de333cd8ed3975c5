"""The docstrings of the public names. Examples run in an empty folder, given `es` and `np`."""

import doctest
import inspect
import re

import numpy as np
import pytest

import ensketch as es
import ensketch.sklearn

PUBLIC = {name: getattr(es, name) for name in es.__all__} | {"sklearn": ensketch.sklearn}
GIVEN = {"es": es, "np": np}
EXAMPLES = [
    docstring
    for name, public in PUBLIC.items()
    if not isinstance(public, str)
    for docstring in doctest.DocTestFinder().find(public, name, globs=GIVEN | {name: public})
    if docstring.examples
]


@pytest.mark.parametrize("docstring", EXAMPLES, ids=lambda docstring: docstring.name)
def test_the_examples_print_what_they_show(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(None, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(docstring, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(PUBLIC[name])])
def test_a_public_function_documents_its_parameters_its_result_and_an_example(name):
    _, *parts = re.split(r"^(\w[\w ]*)\n---+\n", inspect.getdoc(PUBLIC[name]), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert set(sections) >= {"Parameters", "Returns", "Examples"}
    headings = re.findall(r"^\*{0,2}\w[\w, ]*", sections["Parameters"], re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(headings)))
    assert described == set(inspect.signature(PUBLIC[name]).parameters)
    assert re.search(rf"^(>>>|\.\.\.) .*\b{name}\(", sections["Examples"], re.MULTILINE)
