"""`ensketch project`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ensketch.cli.audit import audit_facts, audit_status
from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Switch
from ensketch.cli.opening import OPENING, PROJECTING, Opening, Projecting

if TYPE_CHECKING:
    from ensketch.sketch import Sketch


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
    from ensketch.projecting import entry

    with computing.session():
        ensemble = opening.open(source)
        sketch = entry.project(ensemble, store=out, overwrite=overwrite, **asdict(projecting))
    computing.show(sketch_facts(sketch), repr(sketch))
    return audit_status(sketch.audit, sketch.recipe["eps"])


def sketch_facts(sketch: "Sketch") -> dict[str, Any]:
    names = "n_samples", "n_features", "k", "kind", "exact", "seed", "eps"
    return {name: getattr(sketch, name) for name in names} | {
        "store": sketch.store and str(sketch.store.place),
        **sketch.facts["findings"],
        "audit": audit_facts(sketch.audit),
    }
