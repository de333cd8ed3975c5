"""`ensketch run`."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

from ensketch.cli import collector
from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Repeatable, Switch
from ensketch.cli.opening import OPENING, PROJECTING, Opening, Projecting
from ensketch.cli.project import sketch_facts, sketch_status
from ensketch.cli.run_file import as_toml
from ensketch.cli.run_steps import run_steps, steps_of
from ensketch.cli.run_tuning import reuse_freed_memory
from ensketch_storage.errors import InputError


def run(
    source: list[str],
    /,
    *,
    out: str,
    config: str | None = None,
    analyses: Repeatable = None,
    option: Repeatable = None,
    report: str | None = None,
    no_report: Switch = False,
    overwrite: Switch = False,
    projecting: Projecting = PROJECTING,
    opening: Opening = OPENING,
    computing: Computing = DEFAULTS,
) -> int:
    """Project, analyse and report. The same command again does only what is still missing.

    Example: `ensketch run 'tas_*.nc' --out all.zarr --anomaly month --analyses eof,mssa`

    Parameters
    ----------
    source
        Files, globs, folders or URLs.
    out
        The Zarr store to write. It keeps this run's settings as run.toml.
    config
        A TOML file whose keys are these flags, and `source`. Flags win over it.
    analyses
        The commands of some analyses, or none. Default: the usual ones that suit the data.
    option
        A flag of one analysis, as in eof.n-modes=5. May be repeated.
    report
        The page to write. Default: beside the store, ending in .report.html.
    no_report
        Write no page.
    overwrite
        Replace a sketch that was made in another way.
    """
    from ensketch.ensemble.options import CELLS, grid_name
    from ensketch.projection import api as entry
    from ensketch.reporting.leftovers import warnings
    from ensketch.reporting.sections import Sections
    from ensketch_storage.location import Location, redact

    if report and no_report:
        raise InputError("--report names a page and --no-report asks for none: give only one.")
    steps = steps_of(analyses, option)
    page = None if no_report else _page(report, out)
    own_process = collector.is_paused()
    with computing.session():
        if own_process:
            reuse_freed_memory()
        ensemble = opening.open(source)
        sketch = entry.project(ensemble, store=out, overwrite=overwrite, **asdict(projecting))
        assert sketch.store
        with sketch.store.claimed():
            settings = {
                "source": [str(Location.of(name)) for name in source],
                **asdict(opening),
                **asdict(projecting),
                "analyses": analyses,
            }
            if grid_name(opening.grid) == CELLS:  # a file, to be found from any folder
                settings["grid"] = str(Location.of(str(opening.grid)))
            text = as_toml(
                settings | {"weights": redact(opening.weights)}, {s.name: s.flags for s in steps}
            )
            if not sketch.store.keep_settings(text):
                print("run.toml in the store may be yours, so it stays as it is.", file=sys.stderr)
            with Sections(replace(sketch, recent={})) as sections:
                done, failures = run_steps(steps, sketch, sections if page else None)
                if page:
                    from ensketch.reporting.page import write_page

                    write_page(page, sections)
                left = sections.shares()

    facts = sketch_facts(sketch) | {name: each["facts"] for name, each in done.items()}
    facts["warnings"] = [" ".join(each) for each in warnings(sketch, left)]
    texts = [repr(sketch), *(f"Warning: {text}" for text in facts["warnings"])]
    texts += [f"{name}\n{each['text']}" for name, each in done.items()]
    texts += [f"Report: {page}"] * bool(page)
    computing.show(facts | {"report": page and str(page)}, "\n\n".join(texts))
    if failures:
        raise InputError(" ".join(failures))
    for name, each in done.items():
        if reason := each["facts"].get("not_saved"):
            raise OSError(f"{name} was not saved: {reason}.")
    return sketch_status(sketch)


def _page(report: str | None, out: str) -> Path:
    """A page for a remote store goes to the working folder."""
    from ensketch.reporting.page import checked_page
    from ensketch_storage.location import Location

    store = Location.of(out)
    beside = Path(store.path if store.local else store.name)
    name = f"{beside.name.removesuffix('.zarr')}.report.html"
    if not (report or beside.parent.exists()):  # the store will make the folder
        return beside.parent / name
    return checked_page(report or beside.parent / name)
