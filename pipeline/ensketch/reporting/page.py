"""The report: verdicts, figures and the recipe, in one file that needs nothing else."""

import os
import re
from base64 import b64encode
from html import escape
from importlib.metadata import version
from pathlib import Path, PosixPath
from urllib.parse import quote

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from ensketch.ensemble.table import abridged
from ensketch.framework.wording import counted
from ensketch.projection.verdict import percent
from ensketch.reporting.leftovers import Shares, warnings
from ensketch.reporting.recipe import Calls
from ensketch.reporting.scripts import as_commands, as_python
from ensketch.reporting.sections import Section, Sections
from ensketch.sketch.format import open_sketch
from ensketch.sketch.model import Sketch
from ensketch.sketch.violations import broken_eps
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location, redact

_MARK = b'<meta name="generator" content="ensketch">'
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z\d])")
_SIZES = re.compile(r"\(((?:[^()]+ \d+ × )*[^()]+ \d+)\)(?=, weights )")


class Link(PosixPath):
    """A path that a notebook shows as a link."""

    def _repr_html_(self) -> str:
        # Jupyter serves files by their place from the notebook's folder.
        address = quote(os.fsencode(os.path.relpath(self)))
        return f'<a href="{address}" target="_blank">{escape(str(self))}</a>'


def report(
    sketch: Sketch | str | os.PathLike[str], path: str | os.PathLike[str] = "report.html"
) -> Path:
    """Write one self-contained HTML page of the results that a sketch holds, and return its path.

    Parameters
    ----------
    sketch
        A Sketch or the path of one. Run the analyses first: the report runs none.
    path
        The page. An earlier report there is replaced; any other file is refused.

    Returns
    -------
    pathlib.Path
        A notebook shows it as a link.

    Examples
    --------
    >>> es.report(es.project(es.lorenz63(50, d=400), k=64), "lorenz.html").name
    'lorenz.html'
    """
    page = checked_page(path)
    if isinstance(sketch, str | os.PathLike):
        sketch = open_sketch(sketch)
    if not isinstance(sketch, Sketch):
        raise InputError(f"A report needs a sketch or its path, not {type(sketch).__name__}.")
    write_page(page, Sections(sketch))
    return Link(page) if os.name == "posix" else page


def write_page(page: Path, made: Sections) -> None:
    """`report`, for a caller that may have made some of the sections already."""
    # A file name may hold bytes that are no text.
    Location.of(checked_page(page)).write(_render(made).encode(errors="replace"))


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


def _render(made: Sections) -> str:
    sketch, left, found = made.sketch, made.shares(), made.all()
    results = [(each.topic, each.result) for each in found]
    sections = [_section(each, each.png) for each in found if each.png is not None]
    # The check of distances comes after the findings.
    sections.sort(key=lambda each: (not each["finding"], not each["found"]))
    calls = Calls.of(sketch, results)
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
        warnings=warnings(sketch, left),
        facts=_facts(sketch, left),
        dropped=_dropped(sketch),
        held=_held(sketch, sketch.audit if sketch.audited else None),
        sections=sections,
        python=as_python(calls),
        commands=as_commands(calls),
        blanks=calls.blanks,
        partial=any(each.in_run and "options" not in result.attrs for each, result in results),
        store=redact(str(sketch.store.place)) if sketch.store else "",
        version=version("ensketch"),
    )


def _section(section: Section, png: bytes) -> dict[str, object]:
    topic, result = section.topic, section.result
    sentences = _SENTENCE_END.split(result.attrs["summary"])
    first = 1 + ("shorter_sketch" in result.attrs)  # a sentence that says so precedes the answer
    return {
        "topic": topic,
        "finding": topic.in_run,
        "found": topic.found(result),
        "answer": " ".join(sentences[:first]),
        "rest": " ".join(sentences[first:]),
        "png": b64encode(png).decode(),
    }


def _read(sketch: Sketch) -> str:
    start = f"{counted(sketch.n_samples, 'sample')} of {counted(sketch.n_features, 'value')}"
    start += " each" * (sketch.n_samples > 1)
    if sketch.exact:
        return f"{start}, kept exact."
    ratio = sketch.n_features / sketch.k
    smaller = f" ({ratio:.3g} times smaller)" * (ratio > 1)
    return f"{start}, projected to {sketch.k:,}{smaller}. This compressed copy is the sketch."


def _facts(sketch: Sketch, left: Shares) -> list[tuple[str, str]]:
    """The ensemble's table, without dimensions of length one, and always with its anomaly."""

    def longer(sizes: re.Match[str]) -> str:
        kept = [each for each in sizes[1].split(" × ") if not each.endswith(" 1")]
        return f"({' × '.join(kept) or 'one value'})"

    rows = [
        (label, _SIZES.sub(longer, text) if label == "variable" else text)
        for label, text in sketch.facts.description
        if not (label == "members" and text.startswith("1: "))
    ]
    if not sketch.recipe.options.anomaly:
        none = "none; the analyses remove the mean, but not a cycle or trend"
        rows.append(("anomaly", "; ".join(filter(None, [none, left.in_words()]))))
    return rows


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
    broken = audit is not None and (broken_eps(audit, sketch.recipe.eps) or broken_eps(audit, None))
    if audit is None or (sketch.exact and not broken):
        text = "The data was kept exact." if sketch.exact else "Run ensketch audit to find out."
        return {"answer": "Yes." if sketch.exact else "Not checked.", "text": text, "tone": ""}
    answer, tone = "Yes.", "good"
    if broken:
        answer, tone = "No.", "bad"
    elif not audit.attrs["eps_requested"]:
        answer, tone = f"They changed by up to {percent(float(audit['max_error']))}.", ""
    return {"answer": answer, "text": audit.attrs["summary"], "tone": tone}
