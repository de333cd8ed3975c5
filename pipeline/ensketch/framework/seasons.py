"""The seasons of samples, and whether their cycle was left in the data."""

from collections.abc import Iterable

import xarray as xr

from ensketch.sketch.model import Sketch

CYCLE_REMOVERS = {"month", "dayofyear", "harmonics", "ensemble-mean"}


def keeps_cycle(time_step: tuple[float, str] | None, anomaly: Iterable[str]) -> bool:
    """Whether steps of this length resolve a seasonal cycle that these anomalies leave in."""
    _, units = time_step or (0, "")
    return units in ("hours", "days", "months") and CYCLE_REMOVERS.isdisjoint(anomaly)


def dates_of(sketch: Sketch) -> xr.DataArray | None:
    """The samples' dates; for forecasts, those for which they are valid."""
    coords = sorted(sketch.coords.items(), key=lambda item: item[0] != "valid_time")
    found = (xr.DataArray(each) for _, each in coords)
    return next((each for each in found if hasattr(getattr(each, "dt", None), "month")), None)
