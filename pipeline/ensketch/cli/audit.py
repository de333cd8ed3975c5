"""`ensketch audit`."""

from typing import TYPE_CHECKING, Any

from ensketch.cli.computing import DEFAULTS, Computing
from ensketch.cli.flags import Words

if TYPE_CHECKING:
    import xarray as xr


def audit(
    store: str,
    /,
    *,
    pairs: str = "100000",
    eps: float | None = None,
    seed: int = 0,
    source: Words = None,
    computing: Computing = DEFAULTS,
) -> int:
    """Check a sketch's distances against its source, in one pass.

    Example: `ensketch audit tas.zarr --pairs all`

    Parameters
    ----------
    store
        The sketch.
    pairs
        How many pairs to check, or "all".
    eps
        The tolerance. Default: the sketch's own.
    seed
        Chooses the pairs.
    source
        Where the data is, if it has moved.
    """
    from ensketch.analyses.audit import audit as check
    from ensketch.stored import open_sketch

    count = int(pairs) if pairs.replace("_", "").isdecimal() else pairs
    with computing.session():
        result = check(open_sketch(store), count, eps=eps, seed=seed, source=source)
    computing.show(audit_facts(result), result.attrs["summary"])
    return audit_status(result)


def audit_facts(result: "xr.Dataset") -> dict[str, Any]:
    numbers = {str(name): each.item() for name, each in result.data_vars.items() if not each.dims}
    return numbers | {"summary": result.attrs["summary"]}


def audit_status(result: "xr.Dataset", requested: float | None = None) -> int:
    from ensketch.projecting.verdict import broken_eps

    return 3 if broken_eps(result, requested) else 0
