"""Each analysis has the modules that `Analysis` loads by name, where mypy cannot see them."""

from typing import get_type_hints

import pytest
import xarray as xr

import ensketch as es
from ensketch.analyses import catalogue
from ensketch.engine.memory import Need
from ensketch.framework.admission import Shape
from ensketch.framework.job import Job

each_analysis = pytest.mark.parametrize("analysis", catalogue(), ids=lambda each: each.name)


@each_analysis
def test_the_work_fits_the_protocol(analysis):
    work = analysis.work()
    for function, first, returned in (work.need, Shape, Need), (work.compute, Job, xr.Dataset):
        takes, options, gives = get_type_hints(function).values()
        assert issubclass(first, takes)
        assert issubclass(analysis.options, options)
        assert gives is returned


@each_analysis
def test_the_figure_is_drawn_by_the_public_function(analysis, monkeypatch):
    module = analysis.options.__module__.replace(".options", ".figure")
    plots = [name for name in es.__all__ if name.startswith("plot_")]
    (name,) = (name for name in plots if getattr(es, name).__module__ == module)

    def plot(result):
        return f"a figure of {result}"

    plot.__module__ = module
    monkeypatch.setattr(f"{module}.{name}", plot)
    assert analysis.figure("this") == "a figure of this"
