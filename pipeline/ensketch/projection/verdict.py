"""What an audit's numbers say."""

import xarray as xr


def percent(share: float) -> str:
    """Three digits, and no exponent for large errors."""
    return f"{100 * share:,.0f}%" if share >= 1 else f"{100 * share:.3g}%"


def broken_eps(audit: xr.Dataset, requested: float | None) -> float | None:
    """The ε that was asked for and that an audited pair exceeds, if there is one.

    `requested` is the projection's own. An audit may have been given another.
    """
    asked = requested or (float(audit["eps"]) if audit.attrs["eps_requested"] else None)
    largest = max(float(audit["max_error"]), audit.attrs.get("known_error", 0))
    return asked if asked and largest > asked else None


def hides(later: xr.Dataset, earlier: xr.Dataset, requested: float | None) -> bool:
    """Whether saving the later audit would lose a violation that the earlier one found."""
    broken = broken_eps(earlier, requested)
    if float(later["max_error"]) < float(earlier["max_error"]) * (1 - 1e-6):
        return bool(broken or earlier["violations"])
    unbroken = broken and not broken_eps(later, requested)
    return bool(unbroken or (earlier["violations"] and not later["violations"]))


def exit_status(audit: xr.Dataset, requested: float | None) -> int:
    """A command's status: 3 if a pair lies outside the ε that was asked for."""
    return 3 if broken_eps(audit, requested) else 0
