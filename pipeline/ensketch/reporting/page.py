"""The report: verdicts, figures and the recipe, in one file that needs nothing else."""

import json
import os
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import cast

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from ensketch.analyses import catalogue
from ensketch.ensemble.options import choice_text
from ensketch.ensemble.table import abridged
from ensketch.figures.sheet import Sheet
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import Options, declared
from ensketch.projection.verdict import percent
from ensketch.sketch.format import open_sketch
from ensketch.sketch.model import Sketch
from ensketch.sketch.violations import broken_eps
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location, redact

_MARK = b'<meta name="generator" content="ensketch">'
_MOST_FILES = 200


def report(
    sketch: Sketch | str | os.PathLike[str], path: str | os.PathLike[str] = "report.html"
) -> Path:
    """Write one self-contained HTML page of the results that a sketch holds, and return its path.

    Parameters
    ----------
    sketch
        A Sketch or the path of one. Run the analyses first: the report computes nothing.
    path
        The page. An earlier report there is replaced; any other file is refused.
    """
    page = checked_page(path)
    if isinstance(sketch, str | os.PathLike):
        sketch = open_sketch(sketch)
    if not isinstance(sketch, Sketch):
        raise InputError(f"A report needs a sketch or its path, not {type(sketch).__name__}.")
    # A file name may hold bytes that are no text.
    Location.of(page).write(_render(sketch).encode(errors="replace"))
    return page


def checked_page(path: str | os.PathLike[str]) -> Path:
    page = Path(path).expanduser()
    if not page.parent.is_dir() or (page.exists() and not page.is_file()):
        raise InputError(f"The report must be a file in a folder that exists, not {path}.")
    if page.exists() and page.stat().st_size:
        with page.open("rb") as earlier:
            if _MARK not in earlier.read(500):
                raise InputError(
                    f"{page} holds something that is not a report; choose another path."
                )
    return page


def _render(sketch: Sketch) -> str:
    present, calls, figures = sketch.results, {}, []
    for topic in (each for each in catalogue() if each.name in present):
        name, result = topic.name, sketch.load(topic.name)
        calls[name] = _options(topic, result)
        if topic.in_run or not sketch.exact:  # exact distances need no figure
            png = b64encode(cast(Sheet, topic.figure(result)).png()).decode()
            figures.append({"name": name, "topic": topic, "summary": result.summary, "png": png})
    files = [redact(file) for file in sketch.recipe.files]
    pages = Environment(
        loader=PackageLoader("ensketch.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return pages.get_template("page.html").render(
        subject=", ".join(
            each.attrs.get("long_name", f"Variable {each.name}") for each in sketch.fields
        ),
        read=_read(sketch),
        facts=sketch.facts.description,
        dropped=_dropped(sketch),
        held=_held(sketch, sketch.audit if sketch.audited else None),
        figures=figures,
        recipe=_recipe(sketch, calls),
        files=files[:_MOST_FILES],
        n_files=len(files),
        version=version("ensketch"),
    )


def _read(sketch: Sketch) -> str:
    start = f"{sketch.n_samples:,} samples of {sketch.n_features:,} values each"
    if sketch.exact:
        return f"{start}, kept exact."
    ratio = sketch.n_features / sketch.k
    return f"{start}, projected to {sketch.k:,}" + (
        f": {ratio:.3g} times smaller." if ratio > 1 else "."
    )


def _dropped(sketch: Sketch) -> list[str]:
    found = sketch.facts.findings
    told = [f"{text}." for text in found.missing_cells()]
    if count := found.n_empty_samples:
        names = abridged(found.empty_samples)
        told.insert(0, f"Samples dropped for being empty: {count:,} ({names}).")
    described = dict(sketch.facts.description)
    for label, lead in (("lone samples", "Samples"), ("skipped", "Files skipped")):
        told += [f"{lead}: {described[label]}."] if label in described else []
    return told or ["Nothing."]


def _held(sketch: Sketch, audit: xr.Dataset | None) -> dict[str, str]:
    if audit is None:
        text = "The data was kept exact." if sketch.exact else "Run ensketch audit to find out."
        return {"answer": "Yes." if sketch.exact else "Not checked.", "text": text, "tone": ""}
    answer, tone = "Yes.", "good"
    if broken_eps(audit, sketch.recipe.eps) or broken_eps(audit, None):
        answer, tone = "No.", "bad"
    elif not audit.attrs["eps_requested"]:
        answer, tone = f"They changed by up to {percent(float(audit['max_error']))}.", ""
    return {"answer": answer, "text": audit.attrs["summary"], "tone": tone}


def _options(analysis: Analysis[Options], result: xr.Dataset) -> Mapping[str, object]:
    """A result of store format 1 records only some of its options, each as an attribute."""
    names = [each.name for each in declared(analysis.options)[1:]]
    recorded = {name: result.attrs[name] for name in names if name in result.attrs}
    return recorded | dict(json.loads(result.attrs.get("options", "{}")))


def _recipe(sketch: Sketch, analyses: Mapping[str, Mapping[str, object]]) -> dict[str, str]:
    recipe, options = sketch.recipe, asdict(sketch.recipe.options)
    options["sel"] = {dim: choice_text(each) for dim, each in options["sel"].items()}
    options["base_period"] = options["base_period"] and choice_text(options["base_period"])
    options["weights"] = [each.weighting for each in sketch.fields]
    calls: dict[str, Mapping[str, object]] = {
        "open_ensemble": {key: value for key, value in options.items() if value},
        "project": {key: getattr(recipe, key) for key in ("eps", "k", "kind", "seed")},
    }
    rows = {
        name: ", ".join(f"{key}={value!r}" for key, value in call.items() if value is not None)
        for name, call in (calls | dict(analyses)).items()
    }
    rows["store"] = str(sketch.store.place) if sketch.store else ""
    return {name: redact(text) for name, text in rows.items() if text}
