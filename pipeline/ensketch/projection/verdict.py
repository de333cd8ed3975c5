"""What an audit's numbers say."""

import xarray as xr

from ensketch.sketch.violations import broken_eps


def percent(share: float) -> str:
    """Three digits, and no exponent for large errors."""
    return f"{100 * share:,.0f}%" if share >= 1 else f"{100 * share:.3g}%"


def exit_status(audit: xr.Dataset, requested: float | None) -> int:
    """A command's status: 3 if a pair lies outside the ε that was asked for."""
    return 3 if broken_eps(audit, requested) else 0
