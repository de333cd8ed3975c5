"""`ensketch report`."""

from ensketch.cli import collector
from ensketch.cli.computing import DEFAULTS, Computing


def report(store: str, /, *, out: str = "report.html", computing: Computing = DEFAULTS) -> None:
    """Write the results that a sketch holds as one self-contained HTML page.

    Example: `ensketch report tas.zarr --out tas.html`

    Parameters
    ----------
    store
        The sketch. Run the analyses first: the report computes nothing.
    out
        The page. An earlier report there is replaced; any other file is refused.
    """
    from ensketch.report import page

    collector.resume()
    written = page.report(store, out)
    computing.show({"report": str(written)}, f"Report: {written}")
