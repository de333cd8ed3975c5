"""`ensketch append`."""

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Repeatable
from ensketch.cli.opening import subsets
from ensketch.cli.project import sketch_facts, sketch_status


def append(
    store: str,
    source: list[str],
    /,
    *,
    members: str | None = None,
    sel: Repeatable = None,
    computing: Computing = DEFAULTS,
) -> int:
    """Add new members or later times to a sketch. The same command resumes, or adds nothing.

    Example: `ensketch append tas.zarr 'new/tas_*.nc'`

    Parameters
    ----------
    store
        The sketch, which becomes the longer one.
    source
        The new files, globs, folders or URLs. They are opened with the sketch's options.
    members
        A regular expression that finds the member in a new file's path, or "file".
    sel
        A subset in place of the sketch's own, as time=2021:. May be repeated.
    """
    from ensketch.projection import appending

    with computing.session():
        sketch = appending.append(store, source, members=members, sel=subsets(sel))
    facts = sketch_facts(sketch) if sketch.audited else {"n_samples": sketch.n_samples}
    computing.show(facts | {"outdated": sketch.outdated}, repr(sketch))
    return sketch_status(sketch) if sketch.audited else 0
