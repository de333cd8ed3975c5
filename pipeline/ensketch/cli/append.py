"""`ensketch append`."""

from typing import Literal

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Repeatable, Switch
from ensketch.cli.opening import subsets
from ensketch.cli.project import sketch_facts, sketch_status


def append(
    store: str,
    source: list[str],
    /,
    *,
    members: str | None = None,
    sel: Repeatable = None,
    remap: Switch = False,
    units: Repeatable = None,
    duplicates: Literal["agree", "first", "last"] = "agree",
    sparse: Switch = False,
    fill_value: Repeatable = None,
    valid_range: Literal["apply", "ignore"] | None = None,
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
    remap
        Remap the new files conservatively to the sketch's cells.
    units
        The sketch's units, to convert the new files: K, or for several variables tas=K,pr=mm/day.
    duplicates
        Which of two values for one new time step to keep.
    sparse
        Absent chunks hold the fill value on purpose.
    fill_value
        A further stored number that stands for no value; or none, if what looks like one is real.
    valid_range
        What to do with the range that the new files declare, where the data contradicts it.
    """
    from ensketch.projection import appending

    with computing.session():
        sketch = appending.append(
            store,
            source,
            members=members,
            sel=subsets(sel),
            remap=remap,
            units=",".join(units or []) or None,
            duplicates=duplicates,
            sparse=sparse,
            fill_value=fill_value,
            valid_range=valid_range,
        )
    facts = sketch_facts(sketch) if sketch.audited else {"n_samples": sketch.n_samples}
    computing.show(facts | {"outdated": sketch.outdated}, repr(sketch))
    return sketch_status(sketch) if sketch.audited else 0
