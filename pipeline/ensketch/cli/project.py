"""`ensketch project`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Switch
from ensketch.cli.opening import OPENING, PROJECTING, Opening, Projecting
from ensketch.framework.analysis import Table

if TYPE_CHECKING:
    from ensketch.sketch.model import Sketch


def project(
    source: list[str],
    /,
    *,
    out: str,
    overwrite: Switch = False,
    projecting: Projecting = PROJECTING,
    opening: Opening = OPENING,
    computing: Computing = DEFAULTS,
) -> int:
    """Project an ensemble to a sketch, and audit it. The same command resumes or repairs.

    Example: `ensketch project 'tas_*.nc' --out monthly.zarr --anomaly month --eps 0.1`

    Parameters
    ----------
    source
        Files, globs, folders or URLs.
    out
        The Zarr store to write.
    overwrite
        Replace a sketch that was made in another way.
    """
    from ensketch.projection import api as entry

    with computing.session():
        ensemble = opening.open(source)
        sketch = entry.project(ensemble, store=out, overwrite=overwrite, **asdict(projecting))
    computing.show(sketch_facts(sketch), repr(sketch))
    return sketch_status(sketch)


def sketch_status(sketch: "Sketch") -> int:
    from ensketch.projection.verdict import exit_status

    return exit_status(sketch.audit, sketch.recipe.eps)


def sketch_facts(sketch: "Sketch") -> dict[str, Any]:
    from ensketch.framework.printing import facts_of

    names = "n_samples", "n_features", "k", "kind", "exact", "seed", "eps"
    return {name: getattr(sketch, name) for name in names} | {
        "store": sketch.store and str(sketch.store.place),
        **sketch.facts.findings.to_dict(),
        "audit": facts_of(sketch.audit, Table()),
    }
