"""Whether an audit found a violation, which a later one must not hide."""

import xarray as xr


def largest_error(audit: xr.Dataset) -> float:
    """Its own, or an earlier audit's that it tells of."""
    return max(float(audit["max_error"]), float(audit.attrs.get("known_error", 0)))


def broken_eps(audit: xr.Dataset, requested: float | None) -> float | None:
    """The ε that was asked for and that an audited pair exceeds, if there is one.

    `requested` is the projection's own. An audit may have been given another.
    """
    asked = requested or (float(audit["eps"]) if audit.attrs["eps_requested"] else None)
    return asked if asked and largest_error(audit) > asked else None


def hides(later: xr.Dataset, earlier: xr.Dataset, requested: float | None) -> bool:
    """Whether saving the later audit would lose a violation that the earlier one found."""
    broken = broken_eps(earlier, requested)
    if largest_error(later) < largest_error(earlier) * (1 - 1e-6):
        return bool(broken or earlier["violations"])
    unbroken = broken and not broken_eps(later, requested)
    return bool(unbroken or (earlier["violations"] and not later["violations"]))
