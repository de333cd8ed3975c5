"""`ensketch report`."""

from ensketch.cli import collector
from ensketch.cli.computing import Computing
from ensketch.cli.flags import Switch


def report(store: str, /, *, out: str = "report.html", json: Switch = False) -> None:
    """Write the results that a sketch holds as one self-contained HTML page.

    Example: `ensketch report tas.zarr --out tas.html`

    Parameters
    ----------
    store
        The sketch. Run the analyses first: the report runs none.
    out
        The page. An earlier report there is replaced; any other file is refused.
    json
        Print one JSON object on stdout.
    """
    from ensketch.reporting import page

    collector.resume()
    written = page.report(store, out)
    Computing(json=json).show({"report": str(written)}, f"Report: {written}")
