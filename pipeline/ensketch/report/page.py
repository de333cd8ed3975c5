"""The report: verdicts, figures and the recipe, in one file that needs nothing else."""

import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from ensketch.ensemble.options import choice_text
from ensketch.ensemble.table import abridged
from ensketch.projecting.verdict import broken_eps, percent
from ensketch.report.audit import plot_audit
from ensketch.report.bcm import plot_bcm
from ensketch.report.dimension import plot_dimension
from ensketch.report.eof import plot_eof
from ensketch.report.mssa import plot_mssa
from ensketch.report.regimes import plot_regimes
from ensketch.sketch import Sketch
from ensketch.stored import open_sketch
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location, redact

_MARK = b'<meta name="generator" content="ensketch">'
_MOST_FILES = 200
_SETTINGS = "refined window surrogates level theiler eta sigma optimizer alpha held_out seed"


@dataclass(frozen=True)
class _Topic:
    title: str
    plot: Callable[[xr.Dataset], Any]
    guide: str
    """How to read the figure."""


_TOPICS = {
    "audit": _Topic(
        "Distances",
        plot_audit,
        "How the projection changed the squared distance of each audited pair of samples. "
        "The shaded band is the tolerance ε; the curve is theory for a Gaussian random matrix.",
    ),
    "eof": _Topic(
        "EOFs",
        plot_eof,
        "A map is the anomaly that goes with one standard deviation of its score. Modes whose "
        "error bars reach a neighbour may be mixtures of one another.",
    ),
    "mssa": _Topic(
        "Oscillations",
        plot_mssa,
        "An oscillation is a pair of modes with one period. It counts only if the pair stands "
        "above the band, which shows what red noise gives at each rank.",
    ),
    "correlation_dimension": _Topic(
        "Attractor dimension",
        plot_dimension,
        "A dimension can be read only where the local slope stays level over a range of radii.",
    ),
    "bcm": _Topic(
        "BCM neurons",
        plot_bcm,
        "Neurons seek directions in which the samples fall into groups. Noise can be fitted too, "
        "so compare the held-out index with the Gaussian one.",
    ),
    "regimes": _Topic(
        "Regimes",
        plot_regimes,
        "Regimes show as a valley in a neuron's responses. Each p-value comes from samples that "
        "the neuron was not trained on. Groups from k-means may overlap, and are compared with "
        "noise of the same spectrum instead.",
    ),
}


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
    present, results, figures = sketch.results, {}, []
    for name, topic in _TOPICS.items():
        if name not in present:
            continue
        result = sketch.load(name)
        if not (name == "audit" and sketch.exact):
            png = b64encode(topic.plot(result).png()).decode()
            figures.append({"name": name, "topic": topic, "summary": result.summary, "png": png})
        results[name] = result.drop_dims("sample", errors="ignore")  # one long record at a time
    files = [redact(file) for file in sketch.recipe["files"]]
    pages = Environment(
        loader=PackageLoader("ensketch.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return pages.get_template("page.html").render(
        subject=", ".join(
            each.attrs.get("long_name", f"Variable {each.name}") for each in sketch.fields
        ),
        read=_read(sketch),
        facts=sketch.facts["description"],
        dropped=_dropped(sketch),
        held=_held(sketch, results.get("audit")),
        figures=figures,
        found=[each for each in figures if each["name"] != "audit"],
        recipe=_recipe(sketch, results),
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
    found = sketch.facts["findings"]
    told = [f"{text}." for text in sketch.missing_cells()]
    if count := found["n_empty_samples"]:
        names = abridged(found["empty_samples"])
        told.insert(0, f"Samples dropped for being empty: {count:,} ({names}).")
    described = dict(sketch.facts["description"])
    for label, lead in (("lone samples", "Samples"), ("skipped", "Files skipped")):
        told += [f"{lead}: {described[label]}."] if label in described else []
    return told or ["Nothing."]


def _held(sketch: Sketch, audit: xr.Dataset | None) -> dict[str, str]:
    if audit is None:
        text = "The data was kept exact." if sketch.exact else "Run ensketch audit to find out."
        return {"answer": "Yes." if sketch.exact else "Not checked.", "text": text, "tone": ""}
    answer, tone = "Yes.", "good"
    if broken_eps(audit, sketch.recipe["eps"]) or broken_eps(audit, None):
        answer, tone = "No.", "bad"
    elif not audit.attrs["eps_requested"]:
        answer, tone = f"They changed by up to {percent(float(audit['max_error']))}.", ""
    return {"answer": answer, "text": audit.attrs["summary"], "tone": tone}


def _recipe(sketch: Sketch, results: Mapping[str, xr.Dataset]) -> dict[str, str]:
    recipe, options = sketch.recipe, dict(sketch.recipe["options"])
    options["sel"] = {dim: choice_text(each) for dim, each in options["sel"].items()}
    options["base_period"] = options["base_period"] and choice_text(options["base_period"])
    options["weights"] = [each.weighting for each in sketch.fields]
    calls = {
        "open_ensemble": {key: value for key, value in options.items() if value},
        "project": {key: recipe[key] for key in ("eps", "k", "kind", "seed")},
    }
    for name, result in results.items():
        counts = {f"n_{dim}s": result.sizes.get(dim) for dim in ("mode", "neuron")}
        calls[name] = counts | {key: result.attrs.get(key) for key in _SETTINGS.split()}
    rows = {
        name: ", ".join(f"{key}={value!r}" for key, value in call.items() if value is not None)
        for name, call in calls.items()
    }
    rows["store"] = str(sketch.store.place) if sketch.store else ""
    return {name: redact(text) for name, text in rows.items() if text}
