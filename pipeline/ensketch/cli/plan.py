"""`ensketch plan`."""

from dataclasses import asdict

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.opening import OPENING, PROJECTING, Opening, Projecting


def plan(
    source: list[str],
    /,
    *,
    projecting: Projecting = PROJECTING,
    opening: Opening = OPENING,
    computing: Computing = DEFAULTS,
) -> None:
    """Show how the source is read, and what projecting it would cost. Makes no pass.

    Example: `ensketch plan 'tas_*.nc' --eps 0.1 --memory 4GB`

    Parameters
    ----------
    source
        Files, globs, folders or URLs.
    """
    from ensketch.projection import plan as planning

    with computing.session():
        made = planning.plan(opening.open(source), **asdict(projecting))
    computing.show(made.to_dict(), repr(made))
